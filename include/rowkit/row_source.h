#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "rowkit/tensor.h"

namespace rowkit {

/// An [N, D] table whose rows are kept elsewhere, in shards of consecutive rows. An operator checks
/// its ids, removes the repeats, and fetches only the rows that it reads.
class RowSource {
 public:
  virtual ~RowSource() = default;

  /// The table with no rows: [0, D], of its dtype.
  virtual const Tensor& form() const = 0;
  /// Shard i has the rows from edges[i] up to edges[i + 1]. The first is 0, and the last N.
  virtual const std::vector<int64_t>& edges() const = 0;
  /// Fills `out`, which is [rows.size(), D], contiguous, on the CPU and not empty. Shard i is asked
  /// for rows[starts[i]] up to rows[starts[i + 1]], which count from its own first row. Any number
  /// of threads may call this at once.
  virtual void fetch(std::span<const int64_t> rows, std::span<const int64_t> starts,
                     const Tensor& out) const = 0;

  int64_t height() const { return edges().back(); }
  int64_t width() const { return form().shape()[1]; }
  DType dtype() const { return form().dtype(); }
};

}  // namespace rowkit

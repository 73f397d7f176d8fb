#pragma once

#include <cstdint>
#include <span>

#include "rowkit/tensor.h"

namespace rowkit {

/// An [N, D] table whose rows are kept elsewhere, in shards of consecutive rows. An operator checks
/// its ids, removes the repeats, and fetches only the rows that it reads.
class RowSource {
 public:
  virtual ~RowSource() = default;

  /// The table with no rows: [0, D], of its dtype.
  virtual const Tensor& form() const = 0;
  /// Shard i has the rows from bounds[i] up to bounds[i + 1]. The first is 0, and the last N.
  virtual std::span<const int64_t> bounds() const = 0;
  /// Fills `out`, which is [rows.size(), D], contiguous and on the CPU. The first counts[0] of
  /// `rows` are in shard 0, and so on; each counts from the start of its shard. Any number of
  /// threads may call this at once.
  virtual void fetch(std::span<const int64_t> rows, std::span<const int64_t> counts,
                     const Tensor& out) const = 0;

  int64_t height() const { return bounds().back(); }
  int64_t width() const { return form().shape()[1]; }
  DType dtype() const { return form().dtype(); }
};

}  // namespace rowkit

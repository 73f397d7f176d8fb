// The first step of a sum over the innermost axes: the total of each row. Long rows are cut into
// chunks, each with a total of its own, so that no chain of additions is long.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "backends/cpu/blocks.h"
#include "backends/cpu/simd/sum.h"

namespace rowkit::cpu {

class RowTotals {
 public:
  /// None unless the sweep has rows that are long, or that are all it sums.
  static std::optional<RowTotals> of(const Sweep& sweep);

  int64_t count() const { return count_; }
  /// Whether nothing is left to add after them.
  bool are_results() const;
  /// What is left to do: the sweep, with totals in place of its inputs. They are in row-major
  /// order.
  Sweep rest(std::byte* totals, DType dtype) const;
  /// Also writes the second product, if the sweep has one.
  void write(std::byte* totals, DType dtype) const;

 private:
  RowTotals(const Sweep& sweep, int first_summed);

  /// For rows whose terms lie along memory, or are packed so that they do.
  void write_along(std::byte* totals, DType dtype) const;
  /// For neighbouring rows whose terms lie side by side. It declines any others.
  bool write_across(std::byte* totals, DType dtype) const;

  /// Which total is a block's first.
  int64_t first_of(const Blocking& blocking, const Block& block) const;

  const Sweep& sweep_;
  SumKernels kernels_;
  /// The extents of a chunk; 1 outside the rows.
  Extents chunk_;
  /// Along each axis, how many totals there are from one chunk to the next.
  Extents steps_;
  int64_t count_ = 1;
};

}  // namespace rowkit::cpu

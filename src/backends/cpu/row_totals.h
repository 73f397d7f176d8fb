// The first step of a long sum: the total of each "row", which here is the terms along one summed
// axis, along the innermost few, or all of them if they are few. Long rows are cut into chunks,
// each with a total of its own.
//
// The extents alone choose the rows and the order within them. That order can be followed along a
// row, or across many rows at once, so memory is read as it lies whatever the strides are.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "backends/cpu/blocks.h"
#include "backends/cpu/simd/sum.h"

namespace rowkit::cpu {

class RowTotals {
 public:
  /// None if the sweep has no rows that are worth it.
  static std::optional<RowTotals> of(const Sweep& sweep);

  int64_t count() const;
  /// What is left to do: the sweep, with these totals in place of its inputs.
  Sweep rest(std::byte* totals, DType dtype) const;
  /// Also writes the second product, if the sweep has one.
  void write(std::byte* totals, DType dtype) const;

 private:
  /// The rows span the summed axes among [first, end).
  RowTotals(const Sweep& sweep, int first, int end, int64_t longest_chunk, bool is_short = false);

  void write_along(std::byte* totals, DType dtype) const;
  void write_across(std::byte* totals, DType dtype) const;
  /// Along each axis, how many totals there are from one chunk to the next.
  Extents steps() const;
  /// Which total is a block's first.
  int64_t first_of(const Blocking& blocking, const Block& block) const;

  /// Its axes are in the order in which they are walked, which is that of the totals: outer ones,
  /// the rows' own, and those of a strip of rows that lie side by side.
  Sweep sweep_;
  /// For each axis, which it was in the given sweep.
  PerDimension<int, 2 * kMaxRank> origins_;
  int first_of_strip_ = 0;
  /// Whether a row is so short that it is added in one chain, which is always done across.
  bool is_short_;
  /// 1 outside the rows.
  Extents chunk_;
  SumKernels kernels_;
};

}  // namespace rowkit::cpu

// Kernels for the steps of a reduction. "Sums" are arrays in the compute dtype.
#pragma once

#include <cstddef>
#include <cstdint>

#include "backends/cpu/simd/kernels.h"
#include "rowkit/dtype.h"

namespace rowkit::cpu {

inline constexpr int64_t kWidestInterleave = 4;
/// Also bounds the rows in a block, and so the length of a chain of additions.
inline constexpr int64_t kNarrowestColumns = 16;

/// No chain of additions along a row covers more vectors than this, which bounds the rounding
/// error.
inline constexpr int64_t kChainVectors = 128;

/// Rows that lie side by side: term i of the first is at `offsets[i]`, and that of each other row
/// one element further. With no offsets, term i of all rows directly follows term i - 1.
struct RowsAcross {
  const std::byte* data;
  const int64_t* offsets;
  /// How much further on the rows are that will follow, for prefetching.
  int64_t ahead;
};

struct SumKernels {
  /// In a vector of sums.
  int64_t lanes;
  /// sums = x * y, or sums += x * y, with y left out if it is null.
  using Accumulate = void (*)(std::byte* sums, Run x, Run y, int64_t count);
  Accumulate start;
  Accumulate add;
  /// Sums the middle dimension of [outer, middle, inner] into `to`. Both are padded, and `from` is
  /// overwritten.
  void (*fold)(std::byte* to, std::byte* from, int64_t outer, int64_t middle, int64_t inner);
  /// `start` and then `fold` of [rows, width, 1] in one pass; quicker above kWidestInterleave.
  void (*row_sums)(std::byte* sums, Run x, Run y, int64_t rows, int64_t width);
  /// The same bits, for a width of at most kChainVectors vectors. It needs room in `sums` for
  /// `lanes` times the rows, rounded up to whole vectors.
  using Across = void (*)(std::byte* sums, RowsAcross x, RowsAcross y, int64_t rows, int64_t width);
  Across row_sums_across;
  /// As `row_sums` for [outer, middle, inner], with an inner of kNarrowestColumns or more.
  void (*column_sums)(std::byte* sums, Run x, Run y, int64_t outer, int64_t middle, int64_t inner);
  /// The bits of `column_sums`, for columns that are given as rows side by side.
  Across short_sums_across;
  /// Rounds sums to the dtype. `out` may be exactly `sums`.
  void (*round)(std::byte* out, const std::byte* sums, int64_t count);
};
SumKernels sum_kernels(DType dtype);

/// Leaves the total of `count` contiguous rows of sums in the first, adding them in a fixed tree.
inline void add_rows_in_tree(DType dtype, std::byte* rows, int64_t count, int64_t width) {
  const SumKernels::Accumulate add = sum_kernels(compute_dtype(dtype)).add;
  while (count > 1) {
    const int64_t moved = count / 2;
    count -= moved;
    add(rows, rows + count * width * size_of(compute_dtype(dtype)), {}, moved * width);
  }
}

}  // namespace rowkit::cpu

// Kernels for element-wise add and mul on contiguous runs.
#pragma once

#include <cstddef>
#include <cstdint>

#include "backends/cpu/simd/kernels.h"
#include "core/sweep.h"

namespace rowkit::cpu {

enum class SecondOperand : uint8_t {
  run,
  /// One value in the operands' dtype.
  element,
  /// One value in the compute dtype.
  number,
};
/// `out` may be exactly `x` or `y`.
using Binary = void (*)(std::byte* out, Run x, Run y, int64_t count, Stores stores);
Binary binary_kernel(MapOp op, DType dtype, SecondOperand second);

/// Contiguous rows with gaps between them. The strides are in bytes.
struct BinaryRows {
  int64_t count;
  int64_t width;
  int64_t out_stride;
  int64_t x_stride;
  int64_t y_stride;
  /// How much further on the result is that will follow, for prefetching.
  int64_t out_ahead;
};
/// The same for each row. y has a run or an element for each, or is one number.
using RowsBinary = void (*)(std::byte* out, Run x, Run y, const BinaryRows& rows);
/// Null for rows so short that it is quicker to pack them into runs.
RowsBinary rows_kernel(MapOp op, DType dtype, SecondOperand second, int64_t width);

}  // namespace rowkit::cpu

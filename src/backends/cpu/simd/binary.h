// Kernels for element-wise add and mul on contiguous runs.
#pragma once

#include <cstddef>
#include <cstdint>

#include "backends/cpu/simd/move.h"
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

/// The same for `rows.count` rows of `rows.bytes`, with one element of y for each, `from_stride`
/// apart.
using ColumnBinary = void (*)(std::byte* out, const std::byte* x, const std::byte* y,
                              const Pieces& rows);
/// Null for rows so short that a run of y, spelled out, is quicker.
ColumnBinary column_kernel(MapOp op, DType dtype, int64_t width);

}  // namespace rowkit::cpu

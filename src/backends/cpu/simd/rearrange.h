// Kernels that put strided elements in order, a vector at a time.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "backends/cpu/simd/move.h"

namespace rowkit::cpu {

/// Packs pieces of one element end to end. Null for a stride that vectors are no quicker at.
MovePieces element_packer(int64_t element_bytes, int64_t from_stride);

/// Where the contiguous rows of a matrix start, and those of its transpose. Element i of row j of
/// the one becomes element j of row i of the other.
struct Crossing {
  std::span<const int64_t> from_rows;
  std::span<const int64_t> to_rows;
};
using Transpose = void (*)(std::byte* to, Run from, const Crossing& crossing);
/// Null if the matrix is too narrow for vectors.
Transpose transposer(int64_t element_bytes, const Crossing& crossing);

}  // namespace rowkit::cpu

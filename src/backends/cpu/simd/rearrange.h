// Kernels that put strided elements in order, a vector at a time.
#pragma once

#include <array>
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

/// A run of pieces, each of which is the same choice of bytes from its own short window of the
/// source. The last piece may be cut short.
struct Picks {
  static constexpr int64_t kMostBytes = 256;
  /// For each byte of a piece, where it is in the window.
  std::array<uint8_t, kMostBytes> places;
  int64_t piece_bytes;
  /// From one window to the next. The gaps between them are read too.
  int64_t from_stride;
  int64_t to_bytes;
  /// From the source's first byte to its last.
  int64_t from_bytes;
};
struct Picker {
  /// The most that a window, or a gap between the source's elements, may be.
  int64_t window_bytes;
  void (*pick)(std::byte* to, Run from, const Picks& picks);
};
/// For picks of whole, aligned groups of `unit_bytes`.
Picker picker(int64_t unit_bytes);

}  // namespace rowkit::cpu

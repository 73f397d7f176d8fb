// Kernels that move bits: strided pieces, streamed runs, and rows named by ids.
#pragma once

#include <cstddef>
#include <cstdint>

#include "backends/cpu/simd/kernels.h"
#include "rowkit/dtype.h"

namespace rowkit::cpu {

/// `count` runs of `bytes` bytes each, at any strides and alignment.
struct Pieces {
  int64_t count;
  int64_t bytes;
  int64_t to_stride;
  int64_t from_stride;
};
using MovePieces = void (*)(std::byte* to, Run from, const Pieces& pieces);

MovePieces piece_copier(int64_t bytes);
/// Fills each piece with copies of the one element at its source.
MovePieces piece_filler(int64_t element_bytes, int64_t bytes);

void stream_copy(std::byte* to, Run from, int64_t bytes);
void stream_zeros(std::byte* to, int64_t bytes);

/// Contiguous rows of a table, named by ids, and a strided batch that holds one for each id.
struct IndexedRows {
  std::byte* table;
  int64_t table_stride;
  std::byte* batch;
  int64_t batch_stride;
  int64_t row_bytes;
  const void* ids;
  int64_t count;
  /// How many ids there are from `ids` on, `count` or more: the rest are read only to prefetch.
  int64_t visible;
  /// How many rows ahead to prefetch; 0 for none.
  int64_t distance;
  /// Gathering gives zeros for this id, unless it is negative.
  int64_t padding;
};
using MoveRows = void (*)(const IndexedRows& rows);

/// To stream, the rows of the batch must be whole, aligned cache lines.
MoveRows row_gatherer(int64_t row_bytes, DType id_dtype, Stores stores);
/// Its ids are int64.
MoveRows row_scatterer(int64_t row_bytes);

/// Whether all of `count` contiguous ids are within [0, height) or, if it is not negative,
/// `padding`.
bool ids_in_range(const void* ids, DType id_dtype, int64_t count, int64_t height, int64_t padding);

}  // namespace rowkit::cpu

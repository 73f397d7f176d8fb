#pragma once

#include <cstddef>
#include <cstdint>

#include "backends/cpu/simd/move.h"
#include "core/backend.h"
#include "core/layout.h"

namespace rowkit::cpu {

/// Part of a list of ids, and how many there are from its start on, for prefetching.
struct IdRange {
  const void* ids;
  int64_t count;
  int64_t visible;
};

/// Copies rows of an [N, D] table at any strides to and from a batch with contiguous rows.
class TableRows {
 public:
  explicit TableRows(const Tensor& table, DType id_dtype = DType::int64,
                     int64_t padding = kNoPadding, Stores stores = Stores::cached);

  int64_t row_bytes() const { return rows_.row_bytes; }
  bool has_contiguous_rows() const { return gather_ != nullptr; }

  void gather(const IdRange& range, std::byte* batch, int64_t batch_stride) const;
  /// The ids are int64, and the batch is contiguous.
  void scatter(const IdRange& range, const std::byte* batch) const;

 private:
  IndexedRows describe(const IdRange& range, std::byte* batch, int64_t batch_stride) const;

  IndexedRows rows_;
  DType id_dtype_;
  /// One row, an element at a time, from the table to the batch.
  Pieces elements_;
  MoveRows gather_ = nullptr;
  MoveRows scatter_ = nullptr;
  MovePieces gather_elements_ = nullptr;
  MovePieces scatter_elements_ = nullptr;
};

/// Whether a copy with contiguous rows costs less than reaching `count` of the table's own.
inline bool is_worth_copying(const Tensor& table, int64_t count) {
  return !has_contiguous_rows(table) && table.shape()[0] <= 2 * count;
}

/// Id i of a contiguous int32 or int64 array.
inline int64_t id_at(const void* ids, DType dtype, int64_t i) {
  return dtype == DType::int32 ? static_cast<const int32_t*>(ids)[i]
                               : static_cast<const int64_t*>(ids)[i];
}

}  // namespace rowkit::cpu

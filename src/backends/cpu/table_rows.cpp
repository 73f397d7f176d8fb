#include "backends/cpu/table_rows.h"

#include <cstring>
#include <utility>

#include "backends/cpu/simd/rearrange.h"
#include "backends/cpu/tuning.h"
#include "core/layout.h"

namespace rowkit::cpu {

TableRows::TableRows(const Tensor& table, DType id_dtype, int64_t padding, Stores stores)
    : rows_{}, id_dtype_(id_dtype) {
  const int64_t element = size_of(table.dtype());
  elements_ = {table.shape()[1], element, element, table.strides()[1]};
  rows_.table = table.data();
  rows_.table_stride = table.strides()[0];
  rows_.row_bytes = elements_.count * element;
  rows_.distance = prefetch_distance(rows_.row_bytes, table.bytes());
  rows_.padding = padding;
  if (rowkit::has_contiguous_rows(table)) {
    gather_ = row_gatherer(rows_.row_bytes, id_dtype, stores);
    scatter_ = row_scatterer(rows_.row_bytes);
  } else {
    scatter_elements_ = piece_copier(element);
    const MovePieces pack = element_packer(element, elements_.from_stride);
    gather_elements_ = pack != nullptr ? pack : scatter_elements_;
  }
}

IndexedRows TableRows::describe(const IdRange& range, std::byte* batch,
                                int64_t batch_stride) const {
  IndexedRows rows = rows_;
  rows.batch = batch;
  rows.batch_stride = batch_stride;
  rows.ids = range.ids;
  rows.count = range.count;
  rows.visible = range.visible;
  return rows;
}

void TableRows::gather(const IdRange& range, std::byte* batch, int64_t batch_stride) const {
  if (has_contiguous_rows()) return gather_(describe(range, batch, batch_stride));
  for (int64_t i = 0; i < range.count; ++i) {
    const int64_t id = id_at(range.ids, id_dtype_, i);
    if (id == rows_.padding) {
      std::memset(batch + i * batch_stride, 0, static_cast<size_t>(row_bytes()));
    } else {
      gather_elements_(batch + i * batch_stride, rows_.table + id * rows_.table_stride, elements_);
    }
  }
}

void TableRows::scatter(const IdRange& range, const std::byte* batch) const {
  if (has_contiguous_rows())
    return scatter_(describe(range, const_cast<std::byte*>(batch), row_bytes()));
  Pieces back = elements_;
  std::swap(back.to_stride, back.from_stride);
  for (int64_t i = 0; i < range.count; ++i) {
    const int64_t id = id_at(range.ids, DType::int64, i);
    scatter_elements_(rows_.table + id * rows_.table_stride, batch + i * row_bytes(), back);
  }
}

}  // namespace rowkit::cpu

// Tables and lists of ids, as kernels see them.
#pragma once

#include "backends/cuda/packs.cuh"

namespace rowkit::cuda {

/// Contiguous int32 or int64.
struct Integers {
  const void* data;
  bool wide;

  static Integers of(const Tensor& list) { return {list.data(), list.dtype() == DType::int64}; }

  ROWKIT_DEVICE int64_t operator[](int64_t i) const {
    return wide ? static_cast<const int64_t*>(data)[i] : static_cast<const int32_t*>(data)[i];
  }
};

ROWKIT_DEVICE bool is_within(IdBounds bounds, int64_t id) {
  return static_cast<uint64_t>(id) < static_cast<uint64_t>(bounds.height);
}

ROWKIT_DEVICE bool is_bad(IdBounds bounds, int64_t id) {
  return !is_within(bounds, id) && (id != bounds.padding || id == kNoPadding);
}

/// Every kernel asks this before it follows an id, whether or not the id has been checked.
ROWKIT_DEVICE bool names_row(IdBounds bounds, int64_t id) {
  return is_within(bounds, id) && id != bounds.padding;
}

struct Matrix {
  std::byte* data;
  int64_t row_stride;
  int64_t step;

  static Matrix of(const Tensor& rows) {
    return {rows.data(), rows.strides()[0], rows.strides()[1]};
  }

  ROWKIT_DEVICE std::byte* at(int64_t row, int64_t column) const {
    return data + row * row_stride + column * step;
  }
};

}  // namespace rowkit::cuda

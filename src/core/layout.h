// Arithmetic on shapes and strides.
#pragma once

#include <cstdint>
#include <optional>

#include "rowkit/tensor.h"

namespace rowkit {

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t multiple) { return ceil_div(a, multiple) * multiple; }

/// Whether no dimension is negative, and the bytes of a row-major array of this shape, leaving out
/// dimensions of 0, can be counted in 63 bits.
bool is_addressable(const Dims& shape, DType dtype);

Dims row_major_strides(const Dims& shape, DType dtype);

/// Whether the last dimension has no gaps.
inline bool has_contiguous_rows(const Tensor& tensor) {
  return tensor.shape().back() == 1 || tensor.strides().back() == size_of(tensor.dtype());
}

/// A [..., D] tensor seen as [n, D] with contiguous rows, if its strides allow that.
std::optional<Tensor> view_as_rows(const Tensor& tensor);

struct AddressRange {
  intptr_t begin;
  intptr_t end;
};

/// From the lowest byte of a tensor that is not empty to just past its highest.
AddressRange address_range(const Tensor& tensor);

/// Whether a byte belongs to both. Strides too tangled to decide quickly count as overlapping.
bool overlaps(const Tensor& a, const Tensor& b);

/// Whether a byte belongs to two of the tensor's elements, with the same proviso.
bool overlaps_itself(const Tensor& tensor);

/// Whether the two have the same elements at the same addresses.
bool is_same_view(const Tensor& a, const Tensor& b);

}  // namespace rowkit

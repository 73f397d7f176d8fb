#include "core/layout.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <numeric>

namespace rowkit {
namespace {

/// Decides whether the sum of stride * k, each k within its own range, can land in an interval.
/// That is NP-hard in general, and a few steps for the layouts that slicing and transposing make.
class StrideEquation {
 public:
  void add(int64_t stride, int64_t first, int64_t last) {
    if (stride == 0) return;
    offset_ += stride * (stride > 0 ? first : last);
    const Term term{std::abs(stride), last - first};
    auto* same = std::ranges::find(terms_, term.stride, &Term::stride);
    if (same != terms_.end()) {
      same->most += term.most;
    } else {
      terms_.push_back(term);
    }
  }

  bool may_reach(int64_t low, int64_t high) {
    std::ranges::make_heap(terms_, std::greater{}, &Term::stride);
    std::ranges::sort_heap(terms_, std::greater{}, &Term::stride);
    for (int i = terms_.size() - 1; i >= 0; --i) {
      reach_[i] = reach_[i + 1] + terms_[i].stride * terms_[i].most;
      divisor_[i] = std::gcd(divisor_[i + 1], terms_[i].stride);
    }
    return search(0, low - offset_, high - offset_);
  }

 private:
  struct Term {
    int64_t stride;
    int64_t most;
  };
  static constexpr int kMaxTerms = 2 * kMaxRank;

  bool search(int i, int64_t low, int64_t high) {
    if (high < 0 || low > reach_[i]) return false;
    if (low <= 0 || --steps_left_ < 0) return true;
    if (high / divisor_[i] * divisor_[i] < low) return false;
    const auto [stride, most] = terms_[i];
    const int64_t first = ceil_div(std::max<int64_t>(low - reach_[i + 1], 0), stride);
    for (int64_t k = std::min(most, high / stride); k >= first; --k) {
      if (search(i + 1, low - k * stride, high - k * stride)) return true;
    }
    return false;
  }

  PerDimension<Term, kMaxTerms> terms_;
  /// Of the terms from i on: their greatest sum, and what every sum is a multiple of.
  std::array<int64_t, kMaxTerms + 1> reach_{};
  std::array<int64_t, kMaxTerms + 1> divisor_{};
  int64_t offset_ = 0;
  int64_t steps_left_ = 1'000'000;
};

}  // namespace

AddressRange address_range(const Tensor& tensor) {
  const auto address = reinterpret_cast<intptr_t>(tensor.data());
  AddressRange range{address, address + size_of(tensor.dtype())};
  for (int i = 0; i < tensor.rank(); ++i) {
    const int64_t reach = tensor.strides()[i] * (tensor.shape()[i] - 1);
    (reach < 0 ? range.begin : range.end) += reach;
  }
  return range;
}

bool is_addressable(const Dims& shape, DType dtype) {
  int64_t bytes = size_of(dtype);
  return std::ranges::none_of(shape, [&](int64_t extent) {
    return extent < 0 || __builtin_mul_overflow(bytes, std::max<int64_t>(extent, 1), &bytes);
  });
}

Dims row_major_strides(const Dims& shape, DType dtype) {
  Dims strides = shape;
  int64_t stride = size_of(dtype);
  for (int i = shape.size() - 1; i >= 0; --i) {
    strides[i] = stride;
    stride *= std::max<int64_t>(shape[i], 1);
  }
  return strides;
}

std::optional<Tensor> view_as_rows(const Tensor& tensor) {
  const int64_t element = size_of(tensor.dtype());
  const int64_t width = tensor.shape().back();
  bool regular = has_contiguous_rows(tensor);
  int64_t count = 1;
  int64_t row_stride = width * element;
  for (int i = tensor.rank() - 2; i >= 0; --i) {
    if (tensor.shape()[i] == 1) continue;
    if (count == 1) row_stride = tensor.strides()[i];
    regular = regular && tensor.strides()[i] == row_stride * count;
    count *= tensor.shape()[i];
  }
  if (!regular && tensor.size() > 0) return std::nullopt;
  return tensor.view({count, width}, {row_stride, element});
}

bool overlaps(const Tensor& a, const Tensor& b) {
  if (a.size() == 0 || b.size() == 0 || a.device() != b.device()) return false;
  const AddressRange a_range = address_range(a);
  const AddressRange b_range = address_range(b);
  if (a_range.end <= b_range.begin || b_range.end <= a_range.begin) return false;

  StrideEquation distance;
  for (int i = 0; i < a.rank(); ++i) distance.add(a.strides()[i], 0, a.shape()[i] - 1);
  for (int i = 0; i < b.rank(); ++i) distance.add(-b.strides()[i], 0, b.shape()[i] - 1);
  const int64_t gap = reinterpret_cast<intptr_t>(b.data()) - reinterpret_cast<intptr_t>(a.data());
  return distance.may_reach(gap - size_of(a.dtype()) + 1, gap + size_of(b.dtype()) - 1);
}

bool overlaps_itself(const Tensor& tensor) {
  if (tensor.is_contiguous()) return false;
  const int64_t slack = size_of(tensor.dtype()) - 1;
  // Two different indices first differ in some dimension i, and then in any way at all.
  for (int i = 0; i < tensor.rank(); ++i) {
    if (tensor.shape()[i] == 1) continue;
    StrideEquation distance;
    distance.add(tensor.strides()[i], 1, tensor.shape()[i] - 1);
    for (int j = i + 1; j < tensor.rank(); ++j) {
      distance.add(tensor.strides()[j], 1 - tensor.shape()[j], tensor.shape()[j] - 1);
    }
    if (distance.may_reach(-slack, slack)) return true;
  }
  return false;
}

bool is_same_view(const Tensor& a, const Tensor& b) {
  if (a.data() != b.data() || a.dtype() != b.dtype() || a.shape() != b.shape()) return false;
  for (int i = 0; i < a.rank(); ++i) {
    if (a.shape()[i] != 1 && a.strides()[i] != b.strides()[i]) return false;
  }
  return true;
}

}  // namespace rowkit

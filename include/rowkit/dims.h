#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>

#include "rowkit/error.h"

namespace rowkit {

inline constexpr int kMaxRank = 8;

/// One entry for each dimension, held inline so that a small call allocates nothing for its shapes.
template <class T, int Capacity>
class PerDimension {
 public:
  using value_type = T;

  // Not defaulted: value-initialisation would then clear every unused entry.
  PerDimension() {}  // NOLINT(modernize-use-equals-default)
  PerDimension(std::initializer_list<T> items) : PerDimension(std::span(items)) {}
  explicit PerDimension(std::span<const T> items) {
    for (const T& item : items) push_back(item);
  }

  static PerDimension filled(int count, const T& item) {
    PerDimension result;
    for (int i = 0; i < count; ++i) result.push_back(item);
    return result;
  }

  void push_back(const T& item) {
    if (size_ == Capacity) refuse_growth();
    items_[size_++] = item;
  }
  void truncate(int size) { size_ = std::min(size, size_); }

  int size() const { return size_; }
  bool empty() const { return size_ == 0; }
  T& operator[](int i) { return items_[i]; }
  const T& operator[](int i) const { return items_[i]; }
  T& back() { return items_[size_ - 1]; }
  const T& back() const { return items_[size_ - 1]; }
  T* begin() { return items_.data(); }
  T* end() { return items_.data() + size_; }
  const T* begin() const { return items_.data(); }
  const T* end() const { return items_.data() + size_; }

  friend bool operator==(const PerDimension& a, const PerDimension& b) {
    return std::equal(a.begin(), a.end(), b.begin(), b.end(), [](T x, T y) { return x == y; });
  }

 private:
  [[noreturn, gnu::cold, gnu::noinline]] static void refuse_growth() {
    throw ValueError("a rank above " + std::to_string(Capacity) + " is not supported");
  }

  std::array<T, Capacity> items_;
  int size_ = 0;
};

/// A shape, strides, axes or repeat counts.
using Dims = PerDimension<int64_t, kMaxRank>;

}  // namespace rowkit

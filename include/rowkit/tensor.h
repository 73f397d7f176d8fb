#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "rowkit/device.h"
#include "rowkit/dims.h"
#include "rowkit/dtype.h"

namespace rowkit {

struct BorrowOptions {
  /// In bytes, of any sign or alignment. Row-major when left out.
  std::optional<Dims> strides{};
  Device device{};
  /// Held for as long as any tensor views the memory. Without one, the caller keeps it alive.
  std::shared_ptr<void> owner{};
};

/// A strided view of memory that it owns or borrows. Copies of a Tensor share that memory, and
/// `const` applies to the view, not to the elements.
class Tensor {
 public:
  /// No elements: float32 of shape (0).
  Tensor() = default;

  static Tensor empty(const Dims& shape, DType dtype, Device device = {});
  static Tensor zeros(const Dims& shape, DType dtype, Device device = {});

  static Tensor borrow(void* data, DType dtype, const Dims& shape, BorrowOptions options = {});
  /// The result is read-only: no operator will write to it.
  static Tensor borrow(const void* data, DType dtype, const Dims& shape,
                       BorrowOptions options = {});

  /// A CPU tensor that holds a copy of `values`, in row-major order; one-dimensional by default.
  template <class T>
  static Tensor from(const std::vector<T>& values, const std::optional<Dims>& shape = {}) {
    const Dims flat{static_cast<int64_t>(values.size())};
    return borrow(values.data(), dtype_of<T>(), flat).reshape(shape.value_or(flat)).clone();
  }

  /// The elements in row-major order, from any device. `T` must match the dtype.
  template <class T>
  std::vector<T> to_vector() const {
    std::vector<T> values(static_cast<size_t>(size()));
    borrow(values.data(), dtype_of<T>(), shape_).copy_from(*this);
    return values;
  }

  DType dtype() const { return dtype_; }
  Device device() const { return device_; }
  int rank() const { return shape_.size(); }
  const Dims& shape() const { return shape_; }
  /// In bytes.
  const Dims& strides() const { return strides_; }
  int64_t size() const { return size_; }
  int64_t bytes() const { return size_ * size_of(dtype_); }
  bool writable() const { return writable_; }
  bool is_contiguous() const;
  const std::shared_ptr<void>& owner() const { return owner_; }

  /// The first element. Only the back end of `device()` may follow this pointer.
  template <class T = std::byte>
  T* data() const {
    return static_cast<T*>(data_);
  }

  /// The same memory under another layout, which the caller keeps within bounds.
  Tensor view(const Dims& shape, const Dims& strides, int64_t byte_offset = 0) const;
  Tensor read_only() const;
  /// A view if this tensor is contiguous, else a copy.
  Tensor reshape(const Dims& shape) const;
  /// This tensor if it is row-major with aligned elements, else a copy that is.
  Tensor contiguous() const;
  /// A row-major copy.
  Tensor clone() const;
  /// This tensor if it is on `device`, else a copy there.
  Tensor to(Device device) const;
  /// Overwrites the elements with those of `source`: same shape and dtype, any device.
  void copy_from(const Tensor& source) const;

 private:
  Tensor(void* data, DType dtype, const Dims& shape, Device device);

  void* data_ = nullptr;
  std::shared_ptr<void> owner_;
  int64_t size_ = 0;
  Dims shape_{0};
  Dims strides_{0};
  Device device_;
  DType dtype_ = DType::float32;
  bool writable_ = true;
};

}  // namespace rowkit

#include "rowkit/tensor.h"

#include <utility>

#include "core/backend.h"
#include "core/layout.h"
#include "core/memory.h"
#include "core/message.h"

namespace rowkit {
namespace {

int64_t checked_size(const Dims& shape, DType dtype) {
  if (!is_addressable(shape, dtype)) {
    fail<ValueError>("Tensor: shape ", shape, " is negative or too large to address");
  }
  int64_t size = 1;
  for (const int64_t extent : shape) size *= extent;
  return size;
}

void check_strides(const Dims& shape, const Dims& strides) {
  if (strides.size() != shape.size()) {
    fail<ValueError>("Tensor: expected a stride for each dimension of ", shape, ", got ", strides);
  }
}

void copy_on_device(const Tensor& to, const Tensor& from) {
  Sweep sweep(to.dtype());
  sweep.data = {to.data(), from.data()};
  for (int i = 0; i < to.rank(); ++i) {
    sweep.append({to.shape()[i], {to.strides()[i], from.strides()[i]}});
  }
  simplify(sweep.axes);
  backend_of(to.device()).map(current_stream(to.device()), MapOp::copy, sweep);
}

/// Both are contiguous, and one is on the host.
void transfer(const Tensor& to, const Tensor& from) {
  const auto bytes = static_cast<size_t>(to.bytes());
  if (to.device().is_cpu()) {
    const Device device = from.device();
    backend_of(device).download(current_stream(device), to.data(), from.data(), bytes);
  } else {
    const Device device = to.device();
    backend_of(device).upload(current_stream(device), to.data(), from.data(), bytes);
  }
}

}  // namespace

Tensor::Tensor(void* data, DType dtype, const Dims& shape, Device device)
    : data_(data),
      size_(checked_size(shape, dtype)),
      shape_(shape),
      strides_(row_major_strides(shape, dtype)),
      device_(device),
      dtype_(dtype) {}

Tensor Tensor::empty(const Dims& shape, DType dtype, Device device) {
  Tensor tensor(nullptr, dtype, shape, device);
  tensor.owner_ = allocate(device, tensor.bytes());
  tensor.data_ = tensor.owner_.get();
  return tensor;
}

Tensor Tensor::zeros(const Dims& shape, DType dtype, Device device) {
  Tensor tensor(nullptr, dtype, shape, device);
  tensor.owner_ = allocate_zeros(device, tensor.bytes());
  tensor.data_ = tensor.owner_.get();
  return tensor;
}

Tensor Tensor::borrow(void* data, DType dtype, const Dims& shape, BorrowOptions options) {
  Tensor tensor(data, dtype, shape, options.device);
  if (data == nullptr && tensor.size_ > 0) {
    fail<ValueError>("Tensor: the data of an array of shape ", shape, " is null");
  }
  if (options.strides) {
    check_strides(shape, *options.strides);
    tensor.strides_ = *options.strides;
  }
  tensor.owner_ = std::move(options.owner);
  return tensor;
}

Tensor Tensor::borrow(const void* data, DType dtype, const Dims& shape, BorrowOptions options) {
  Tensor tensor = borrow(const_cast<void*>(data), dtype, shape, std::move(options));
  tensor.writable_ = false;
  return tensor;
}

bool Tensor::is_contiguous() const {
  int64_t stride = size_of(dtype_);
  for (int i = rank() - 1; i >= 0; --i) {
    if (shape_[i] != 1 && strides_[i] != stride) return size_ == 0;
    stride *= shape_[i];
  }
  return true;
}

Tensor Tensor::view(const Dims& shape, const Dims& strides, int64_t byte_offset) const {
  check_strides(shape, strides);
  Tensor tensor = *this;
  tensor.size_ = checked_size(shape, dtype_);
  tensor.data_ = data() + byte_offset;
  tensor.shape_ = shape;
  tensor.strides_ = strides;
  return tensor;
}

Tensor Tensor::read_only() const {
  Tensor tensor = *this;
  tensor.writable_ = false;
  return tensor;
}

Tensor Tensor::reshape(const Dims& shape) const {
  if (checked_size(shape, dtype_) != size_) {
    fail<ValueError>("reshape: cannot give shape ", shape, " to an array of shape ", shape_);
  }
  const Dims strides = row_major_strides(shape, dtype_);
  return is_contiguous() ? view(shape, strides) : clone().view(shape, strides);
}

Tensor Tensor::contiguous() const {
  const bool aligned = (reinterpret_cast<intptr_t>(data_) & (size_of(dtype_) - 1)) == 0;
  return aligned && is_contiguous() ? *this : clone();
}

Tensor Tensor::clone() const {
  Tensor copy = empty(shape_, dtype_, device_);
  if (size_ > 0) copy_on_device(copy, *this);
  return copy;
}

Tensor Tensor::to(Device device) const {
  if (device == device_) return *this;
  if (!device.is_cpu() && !device_.is_cpu()) return to({}).to(device);
  Tensor copy = empty(shape_, dtype_, device);
  if (size_ > 0) transfer(copy, contiguous());
  return copy;
}

void Tensor::copy_from(const Tensor& source) const {
  if (source.dtype_ != dtype_) {
    fail<TypeError>("copy_from: expected ", dtype_, ", got ", source.dtype_);
  }
  if (source.shape_ != shape_) {
    fail<ValueError>("copy_from: expected shape ", shape_, ", got ", source.shape_);
  }
  if (size_ == 0) return;
  if (!writable_ || overlaps_itself(*this)) {
    fail<ValueError>("copy_from: the destination is read-only, or its elements overlap");
  }
  copy_on_device(*this, overlaps(*this, source) ? source.clone() : source.to(device_));
}

}  // namespace rowkit

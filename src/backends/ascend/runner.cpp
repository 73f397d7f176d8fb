#include "backends/ascend/runner.h"

#include "core/memory.h"
#include "core/message.h"

namespace rowkit::ascend {

template <class T>
T* Runner::own(T* descriptor, const std::string& creator, const Function<int(const T*)>& destroy) {
  if (descriptor == nullptr) cann_.fail(creator, "null");
  descriptors_.push_back(std::shared_ptr<const T>(descriptor, destroy.call));
  return descriptor;
}

AclTensor* Runner::describe(const Tensor& tensor) {
  // CANN wants an aligned address, and the rest as an offset in elements.
  constexpr intptr_t kAlignment = 32;
  const int64_t element = size_of(tensor.dtype());
  const int64_t excess = reinterpret_cast<intptr_t>(tensor.data()) % kAlignment;
  const int64_t offset = excess / element;
  Dims strides = tensor.strides();
  int64_t storage = offset + 1;
  for (int i = 0; i < tensor.rank(); ++i) {
    strides[i] /= element;
    storage += strides[i] * (tensor.shape()[i] - 1);
  }
  return own(cann_.create_tensor.call(tensor.shape().begin(), static_cast<uint64_t>(tensor.rank()),
                                      describe(tensor.dtype()), strides.begin(), offset, kFormatND,
                                      &storage, 1, tensor.data() - excess),
             cann_.create_tensor.name, cann_.destroy_tensor);
}

AclScalar* Runner::describe(One one) {
  float real = 1;
  int64_t whole = 1;
  return own(is_float(one.dtype) ? cann_.create_scalar.call(&real, AclType::float32)
                                 : cann_.create_scalar.call(&whole, AclType::int64),
             cann_.create_scalar.name, cann_.destroy_scalar);
}

AclIntArray* Runner::describe(const Dims& values) {
  return own(cann_.create_array.call(values.begin(), static_cast<uint64_t>(values.size())),
             cann_.create_array.name, cann_.destroy_array);
}

AclType Runner::describe(DType dtype) {
  switch (dtype) {
    case DType::boolean:
      return AclType::int8;
    case DType::int32:
      return AclType::int32;
    case DType::int64:
      return AclType::int64;
    case DType::float16:
      return AclType::float16;
    case DType::bfloat16:
      return AclType::bfloat16;
    case DType::float32:
      return AclType::float32;
    case DType::float64:
      break;
  }
  fail<DeviceError>("the ascend back end has no ", dtype);
}

std::shared_ptr<void> Runner::workspace_for(AclExecutor* executor, uint64_t bytes) const {
  try {
    return bytes == 0 ? nullptr : allocate(stream_.device, static_cast<int64_t>(bytes));
  } catch (...) {
    // An executor that is never launched can be destroyed only once it has been made repeatable.
    if (cann_.take_executor.call(executor) == 0) cann_.destroy_executor.call(executor);
    throw;
  }
}

}  // namespace rowkit::ascend

// What arrays.cpp needs from the two protocols: NumPy's C API, and DLPack.
#pragma once

#include <functional>

#include "arrays.h"

namespace rowkit::python {

void import_numpy();
bool is_numpy_array(nb::handle object);
bool is_numpy_scalar(nb::handle object);
/// numpy.asarray; not valid, with no error set, if that fails.
nb::object as_numpy_array(nb::handle object);
nb::object numpy_dtype(DType dtype);

/// Null if the object is not a DeviceArray.
const Framework* device_framework_of(nb::handle object);

/// The device that a DLPack device type and index stand for.
using Locate = std::function<Device(int, int32_t)>;
/// The memory of `producer`, through `__dlpack__`. The tensor keeps it alive.
Tensor import_dlpack(const Argument& argument, nb::handle producer, const Locate& locate = {});
/// DLPack's code for a device that it has no name for. Both torch_npu and rowkit export it.
inline constexpr int kExtensionDevice = 12;
int dlpack_device_type(Device device);
/// An object with `__dlpack__` that shares the tensor's memory.
nb::object dlpack_producer(const Tensor& tensor);

/// Null if the object's type does not speak DLPack.
const Framework* dlpack_framework_of(nb::handle object);

/// The shape and strides of an array that is being imported. Checks the rank.
template <class Extent>
Dims dims_from(const Argument& argument, const Extent* values, int rank, int64_t scale = 1) {
  if (rank > kMaxRank)
    argument.fail<ValueError>("has rank ", rank, ", expected at most ", kMaxRank);
  Dims dims;
  for (int i = 0; i < rank; ++i) dims.push_back(values[i] * scale);
  return dims;
}

template <class Name>
[[noreturn]] void refuse_dtype(const Argument& argument, const Name& name) {
  argument.fail<TypeError>("is ", name, ", a dtype that rowkit does not take; it has ",
                           joined(kDTypes));
}

}  // namespace rowkit::python

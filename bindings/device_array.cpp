// rowkit's own array type, for memory on a device, and the ways in and out of it.
#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>

#include <charconv>

#include "bindings.h"
#include "containers.h"
#include "core/backend.h"
#include "frameworks.h"

namespace rowkit::python {
namespace {

constexpr int kAscendDevice = 21;

struct DeviceArray {
  /// Owns its memory.
  Tensor tensor;
};

/// In place of the stream and allocator of whichever framework this thread last served.
void use_own_stream(Device device) {
  if (!device.is_cpu()) set_caller({{device}});
}

class DeviceArrays final : public Framework {
 public:
  Tensor view(const Argument& argument) const override {
    const Tensor& tensor = nb::cast<const DeviceArray&>(argument.object).tensor;
    use_own_stream(tensor.device());
    return tensor;
  }
  nb::object wrap(const Tensor& tensor) const override {
    return tensor.device().is_cpu() ? numpy_framework().wrap(tensor)
                                    : nb::cast(DeviceArray{tensor});
  }
};

const DeviceArrays device_arrays;

/// "cpu", "ascend" or "ascend:1". The index is `fallback` if the name has none.
Device to_device_name(const Argument& argument, int32_t fallback = 0) {
  const std::string name = to_name(argument);
  const size_t colon = name.find(':');
  int32_t index = fallback;
  bool valid = true;
  if (colon != std::string::npos) {
    const char* end = name.data() + name.size();
    const auto parsed = std::from_chars(name.data() + colon + 1, end, index);
    valid = parsed.ec == std::errc{} && parsed.ptr == end && index >= 0;
  }
  for (int i = 0; valid && i <= static_cast<int>(DeviceKind::custom); ++i) {
    const auto kind = static_cast<DeviceKind>(i);
    if (name.substr(0, colon) == name_of(kind)) return {kind, index};
  }
  argument.fail<ValueError>("is '", name, "', expected a name such as 'cpu' or 'ascend:0'");
}

/// Returns `work()` without the interpreter lock, and puts `op` on an error from the device.
template <class Work>
Tensor run_on_device(std::string_view op, const Work& work) {
  try {
    return run_released(kUnbounded, work);
  } catch (const DeviceError& error) {
    fail<DeviceError>(op, ": ", error.what());
  } catch (const MemoryError& error) {
    fail<MemoryError>(op, ": ", error.what());
  }
}

nb::object to_device(nb::handle array, nb::handle device) {
  constexpr std::string_view kOp = "to_device";
  const Device target = to_device_name({kOp, "device", device});
  if (const auto* sparse = instance_of<PySparseRows>(array)) {
    return array.type()(to_device(array.attr("rows"), device), to_device(sparse->values, device),
                        sparse->keys.height());
  }
  if (const auto* ragged = instance_of<PyRagged>(array)) {
    return nb::cast(PyRagged{to_device(ragged->values, device), ragged->lod});
  }
  const Array given = to_array({kOp, "array", array});
  if (given.tensor.device() == target) return given.object;
  if (given.tensor.device().is_cpu()) use_own_stream(target);
  return device_arrays.wrap(run_on_device(kOp, [&] { return given.tensor.to(target); }));
}

Device imported_device(const Argument& array, int type, int32_t index, const Argument& device) {
  std::optional<Device> known;
  if (type == nb::device::cuda::value) known = {DeviceKind::cuda, index};
  if (type == kAscendDevice) known = {DeviceKind::ascend, index};
  if (!known && type != kExtensionDevice) {
    array.fail<ValueError>("is on DLPack device type ", type, ", expected an accelerator's (2, ",
                           kExtensionDevice, " or ", kAscendDevice, ")");
  }
  if (device.object.is_none()) {
    if (known) return *known;
    device.fail<ValueError>("is needed, as DLPack's type ", type, " does not say which it is");
  }
  const Device named = to_device_name(device, index);
  const bool agrees =
      known ? named == *known
            : !named.is_cpu() && dlpack_device_type(named) == type && named.index == index;
  if (!agrees) {
    device.fail<ValueError>("is ", named, ", but the array is on device ", index,
                            " of DLPack type ", type);
  }
  return named;
}

/// The same memory, which goes back to its framework only once rowkit's work on it is done. The
/// framework would else reuse it on a stream of its own.
Tensor held_until_idle(const Tensor& lent) {
  const std::shared_ptr<void> owner(lent.data(), [lent](void*) {
    try {
      // Not `synchronize`, which would lose a deferred error here.
      backend_of(lent.device()).synchronize({lent.device()});
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a failed device runs nothing more
    }
  });
  const Tensor tensor = Tensor::borrow(lent.data<void>(), lent.dtype(), lent.shape(),
                                       {lent.strides(), lent.device(), owner});
  return lent.writable() ? tensor : tensor.read_only();
}

nb::object from_dlpack(nb::handle array, nb::handle device) {
  constexpr std::string_view kOp = "from_dlpack";
  const Argument argument{kOp, "array", array};
  if (!nb::hasattr(array, "__dlpack__")) argument.fail_type("a DLPack producer");
  const Tensor lent = import_dlpack(argument, array, [&](int type, int32_t index) {
    return imported_device(argument, type, index, {kOp, "device", device});
  });
  return device_arrays.wrap(held_until_idle(lent));
}

/// Waits for the device, after which the memory is ready on any stream that the consumer names.
nb::object export_dlpack(nb::handle self, nb::handle /*stream*/, nb::handle max_version,
                         nb::handle dl_device, nb::handle copy) {
  const Tensor own = device_arrays.view({"__dlpack__", "self", self});
  const bool copies = copy.is(Py_True);
  const Tensor tensor = run_on_device("__dlpack__", [&] {
    Tensor result = copies ? own.clone() : own;
    synchronize(own.device());
    return result;
  });
  if (!tensor.writable()) {
    throw nb::buffer_error("__dlpack__: the array is read-only; pass copy=True");
  }
  return dlpack_producer(tensor).attr("__dlpack__")(nb::arg("max_version") = max_version,
                                                    nb::arg("dl_device") = dl_device);
}

nb::tuple shape_of(const DeviceArray& self) {
  nb::list shape;
  for (const int64_t extent : self.tensor.shape()) shape.append(extent);
  return nb::tuple(shape);
}

}  // namespace

const Framework* device_framework_of(nb::handle object) {
  return nb::isinstance<DeviceArray>(object) ? &device_arrays : nullptr;
}

void bind_device_arrays(nb::module_& module) {
  nb::class_<DeviceArray>(module, "DeviceArray", "An array in a device's memory; see to_device.")
      .def_prop_ro("shape", shape_of)
      .def_prop_ro("ndim", [](const DeviceArray& self) { return self.tensor.rank(); })
      .def_prop_ro("dtype",
                   [](const DeviceArray& self) { return numpy_dtype(self.tensor.dtype()); })
      .def_prop_ro("device", [](const DeviceArray& self) { return message(self.tensor.device()); })
      .def("__dlpack__", export_dlpack, nb::kw_only(), optional("stream"), optional("max_version"),
           optional("dl_device"), optional("copy"))
      .def("__dlpack_device__",
           [](const DeviceArray& self) {
             return nb::make_tuple(dlpack_device_type(self.tensor.device()),
                                   self.tensor.device().index);
           })
      // Without this, NumPy would make an array that holds one object.
      .def("__array__",
           [](const DeviceArray& self, const nb::args&, const nb::kwargs&) {
             fail<TypeError>("the array is on ", self.tensor.device(),
                             "; copy it with rowkit.to_device(array, 'cpu')");
           })
      .def("__repr__", [](const DeviceArray& self) {
        return message("<DeviceArray: ", self.tensor.shape(), " ", self.tensor.dtype(), " on ",
                       self.tensor.device(), ">");
      });

  module.def("to_device", to_device, any("array"), any("device"),
             "A copy on `device`: a DeviceArray, or on 'cpu' a NumPy array. An array that is there "
             "already is returned itself. Also takes a SparseRows or a Ragged.");
  module.def("from_dlpack", from_dlpack, any("array"), optional("device"),
             "A DeviceArray that shares the memory of another framework's array, whose own work on "
             "it must have finished. `device` names the back end where DLPack does not.");
}

}  // namespace rowkit::python

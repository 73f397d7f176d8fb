// Arrays of PyTorch, Paddle and every other DLPack producer.
#include <nanobind/ndarray.h>

#include <memory>
#include <unordered_map>

#include "frameworks.h"

namespace rowkit::python {
namespace {

using DLTensor = nb::dlpack::dltensor;
using Code = nb::dlpack::dtype_code;

// The parts of DLPack 1.3's binary interface that nanobind does not declare.

struct ManagedTensor {
  uint32_t major = 1;
  uint32_t minor = 0;
  void* context = nullptr;
  void (*deleter)(ManagedTensor*) = nullptr;
  uint64_t flags = 0;
  DLTensor tensor;
};

struct ExchangeTable {
  uint32_t major;
  uint32_t minor;
  const void* previous;
  int (*allocate)(DLTensor* like, ManagedTensor** out, void* context,
                  void (*on_error)(void* context, const char* kind, const char* text));
  int (*export_owned)(void* object, ManagedTensor** out);
  int (*import_owned)(ManagedTensor* tensor, void** out_object);
  /// May be null.
  int (*export_borrowed)(void* object, DLTensor* out);
  int (*current_stream)(int32_t device_type, int32_t index, void** out);
};

nb::dlpack::dtype dlpack_dtype(DType dtype) {
  Code code = is_float(dtype) ? Code::Float : Code::Int;
  if (dtype == DType::bfloat16) code = Code::Bfloat;
  if (dtype == DType::boolean) code = Code::Bool;
  return {static_cast<uint8_t>(code), static_cast<uint8_t>(8 * size_of(dtype)), 1};
}

DType dtype_from(const Argument& argument, nb::dlpack::dtype given) {
  for (const DType dtype : kDTypes) {
    if (dlpack_dtype(dtype) == given) return dtype;
  }
  const nb::object name = nb::getattr(argument.object, "dtype", nb::none());
  refuse_dtype(argument, name.is_none() ? message("DLPack type ", int{given.code}, " of ",
                                                  int{given.bits}, " bits")
                                        : text_of(name));
}

Device device_from(const Argument& argument, nb::dlpack::device device) {
  switch (device.device_type) {
    case nb::device::cpu::value:
    case nb::device::cuda_host::value:
      return {};
    case nb::device::cuda::value:
      return {DeviceKind::cuda, device.device_id};
    default:
      argument.fail<DeviceError>(
          "is on DLPack device type ", device.device_type,
          ", for which rowkit has no back end; for Ascend or Kunlun memory, see from_dlpack");
  }
}

Tensor tensor_from(const Argument& argument, const DLTensor& dl, Device device,
                   std::shared_ptr<void> owner = {}) {
  const DType dtype = dtype_from(argument, dl.dtype);
  const Dims shape = dims_from(argument, dl.shape, dl.ndim);
  BorrowOptions options{.device = device, .owner = std::move(owner)};
  if (dl.strides != nullptr)
    options.strides = dims_from(argument, dl.strides, dl.ndim, size_of(dtype));
  if (dl.data == nullptr && std::ranges::find(shape, 0) == shape.end()) {
    argument.fail<TypeError>("has no memory of its own, expected a plain dense array");
  }
  return Tensor::borrow(static_cast<std::byte*>(dl.data) + dl.byte_offset, dtype, shape,
                        std::move(options));
}

std::shared_ptr<ManagedTensor> owned(ManagedTensor* managed) {
  return {managed, [](ManagedTensor* held) {
            if (held->deleter != nullptr) held->deleter(held);
          }};
}

/// A tensor on its way to another framework, which frees it through the deleter.
struct Exported {
  explicit Exported(const Tensor& source)
      : owner(source.owner()), shape(source.shape()), strides(source.strides()) {
    for (int64_t& stride : strides) stride /= size_of(source.dtype());
    managed.context = this;
    managed.deleter = [](ManagedTensor* self) { delete static_cast<Exported*>(self->context); };
    managed.tensor.data = source.data();
    managed.tensor.device = {dlpack_device_type(source.device()), source.device().index};
    managed.tensor.ndim = source.rank();
    managed.tensor.dtype = dlpack_dtype(source.dtype());
    managed.tensor.shape = shape.begin();
    managed.tensor.strides = strides.begin();
  }

  std::shared_ptr<void> owner;
  Dims shape;
  Dims strides;
  ManagedTensor managed;
};

/// Any producer, through `__dlpack__`.
class Producer : public Framework {
 public:
  /// Results are NumPy arrays if the producer's library has no `from_dlpack`.
  explicit Producer(nb::handle sample) {
    const nb::object library = nb::hasattr(sample, "__array_namespace__")
                                   ? sample.attr("__array_namespace__")()
                                   : package_of(sample.type());
    from_dlpack_ = nb::getattr(library, "from_dlpack", nb::none());
    for (const nb::handle base : sample.type().attr("__mro__")) {
      const nb::object package = package_of(base);
      const std::string_view name = package.is_none() ? "" : PyModule_GetName(package.ptr());
      if (name == "torch") {
        bump_version_ = package.attr("autograd").attr("graph").attr("increment_version");
        bumps_many_ = true;
        is_lazily_negated_ = package.attr("Tensor").attr("is_neg");
      } else if (name == "paddle") {
        bump_version_ = package.attr("Tensor").attr("_bump_inplace_version");
      }
    }
  }

  Tensor view(const Argument& argument) const final {
    if (is_lazily_negated_.is_valid() && is_lazily_negated_(argument.object).is(Py_True)) {
      argument.fail<ValueError>("is a lazily negated view; call resolve_neg() on it");
    }
    Tensor tensor = view_memory(argument);
    if (!tensor.device().is_cpu()) set_caller(caller_on(tensor.device()));
    return tensor;
  }

  nb::object wrap(const Tensor& tensor) const override {
    if (!from_dlpack_.is_none()) return from_dlpack_(dlpack_producer(tensor));
    if (tensor.device().is_cpu()) return numpy_framework().wrap(tensor);
    fail<TypeError>("a result on ", tensor.device(), " needs a library that has from_dlpack");
  }

  void mark_written(std::span<const nb::handle> objects) const final {
    if (!bump_version_.is_valid()) return;
    nb::list all;
    for (const nb::handle object : objects) all.append(object);
    if (bumps_many_) {
      bump_version_(all);
    } else {
      for (const nb::handle object : objects) bump_version_(object);
    }
  }

 protected:
  /// `__dlpack__`, given no stream, makes an array ready for the default one.
  virtual Caller caller_on(Device device) const { return {{device}}; }

  virtual Tensor view_memory(const Argument& argument) const {
    // Autograd's tensors refuse to be exported while it tracks them.
    const nb::object plain =
        bump_version_.is_valid() ? argument.object.attr("detach")() : nb::borrow(argument.object);
    return import_dlpack(argument, plain);
  }

 private:
  /// The loaded top-level package that defines a type; None if there is none.
  static nb::object package_of(nb::handle type) {
    const std::string module = text_of(type.attr("__module__"));
    return nb::handle(PyImport_GetModuleDict())
        .attr("get")(module.substr(0, module.find('.')).c_str());
  }

  nb::object from_dlpack_;
  nb::object bump_version_;
  bool bumps_many_ = false;
  nb::object is_lazily_negated_;
};

/// A producer with the C exchange table, which takes a tenth of the time of `__dlpack__`.
class Exchanger final : public Producer, DeviceAllocator {
 public:
  Exchanger(nb::handle sample, const ExchangeTable& table) : Producer(sample), table_(table) {}

  nb::object wrap(const Tensor& tensor) const override {
    void* object = nullptr;
    if (table_.import_owned(&(new Exported(tensor))->managed, &object) != 0)
      throw nb::python_error();
    return nb::steal(static_cast<PyObject*>(object));
  }

 private:
  Caller caller_on(Device device) const override {
    void* stream = nullptr;
    if (table_.current_stream(dlpack_device_type(device), device.index, &stream) != 0) {
      throw nb::python_error();
    }
    return {{device, stream}, this};
  }

  /// Needs no interpreter lock. The framework allocates for its current stream, which is `stream`.
  std::shared_ptr<void> allocate(const Stream& stream, size_t bytes) const override {
    auto size = static_cast<int64_t>(bytes);
    DLTensor like;
    like.device = {dlpack_device_type(stream.device), stream.device.index};
    like.dtype = nb::dtype<uint8_t>();
    like.ndim = 1;
    like.shape = &size;
    ManagedTensor* managed = nullptr;
    std::string reason;
    const auto note = [](void* context, const char* /*kind*/, const char* text) {
      *static_cast<std::string*>(context) = text;
    };
    if (table_.allocate(&like, &managed, &reason, note) != 0) {
      fail<MemoryError>("cannot allocate ", bytes, " bytes on ", stream.device, ": ", reason);
    }
    return {owned(managed),
            static_cast<std::byte*>(managed->tensor.data) + managed->tensor.byte_offset};
  }

  Tensor view_memory(const Argument& argument) const override {
    if (table_.export_borrowed != nullptr) {
      DLTensor dl;
      if (table_.export_borrowed(argument.object.ptr(), &dl) != 0) refuse(argument);
      return tensor_from(argument, dl, device_from(argument, dl.device));
    }
    ManagedTensor* managed = nullptr;
    if (table_.export_owned(argument.object.ptr(), &managed) != 0) refuse(argument);
    const std::shared_ptr<ManagedTensor> owner = owned(managed);
    const Tensor tensor = tensor_from(argument, managed->tensor,
                                      device_from(argument, managed->tensor.device), owner);
    constexpr uint64_t kReadOnly = 1;
    return (managed->flags & kReadOnly) != 0 ? tensor.read_only() : tensor;
  }

  [[noreturn]] static void refuse(const Argument& argument) {
    const nb::python_error error;
    const std::string reason = text_of(error.value());
    argument.fail<TypeError>("is not a plain dense array: ", reason.substr(0, reason.find('\n')));
  }

  const ExchangeTable& table_;
};

const Framework* make_framework(nb::handle sample) {
  if (const Framework* own = device_framework_of(sample)) return own;
  const nb::object capsule = nb::getattr(sample.type(), "__dlpack_c_exchange_api__", nb::none());
  if (PyCapsule_IsValid(capsule.ptr(), "dlpack_exchange_api") != 0) {
    const auto* table = static_cast<const ExchangeTable*>(
        PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
    if (table->major == 1) return new Exchanger(sample, *table);
  }
  return new Producer(sample);
}

}  // namespace

int dlpack_device_type(Device device) {
  if (device.is_cpu()) return nb::device::cpu::value;
  return device.kind == DeviceKind::cuda ? nb::device::cuda::value : kExtensionDevice;
}

Tensor import_dlpack(const Argument& argument, nb::handle producer, const Locate& locate) {
  auto held = std::make_shared<nb::ndarray<nb::ro>>();
  nb::ndarray<> writable;
  const bool is_writable = nb::try_cast(producer, writable, false);
  if (is_writable) {
    *held = nb::ndarray<nb::ro>(writable);
  } else if (!nb::try_cast(producer, *held, false)) {
    argument.fail<TypeError>("could not be exported through DLPack");
  }
  const DLTensor dl{
      const_cast<void*>(held->data()),         {held->device_type(), held->device_id()},
      static_cast<int32_t>(held->ndim()),      held->dtype(),
      const_cast<int64_t*>(held->shape_ptr()), const_cast<int64_t*>(held->stride_ptr())};
  const Device device =
      locate ? locate(held->device_type(), held->device_id()) : device_from(argument, dl.device);
  const Tensor tensor = tensor_from(argument, dl, device, held);
  return is_writable ? tensor : tensor.read_only();
}

nb::object dlpack_producer(const Tensor& tensor) {
  auto* exported = new Exported(tensor);
  const nb::capsule owner(exported,
                          [](void* held) noexcept { delete static_cast<Exported*>(held); });
  const DLTensor& dl = exported->managed.tensor;
  return nb::cast(nb::ndarray<nb::array_api>(
      dl.data, static_cast<size_t>(dl.ndim), reinterpret_cast<const size_t*>(dl.shape), owner,
      dl.strides, dl.dtype, dl.device.device_type, dl.device.device_id));
}

const Framework* dlpack_framework_of(nb::handle object) {
  // Entries, and the types that key them, are kept for the life of the process.
  static auto& known = *new std::unordered_map<PyTypeObject*, const Framework*>;
  PyTypeObject* type = Py_TYPE(object.ptr());
  if (const auto found = known.find(type); found != known.end()) return found->second;
  if (!nb::hasattr(object.type(), "__dlpack__")) return nullptr;
  const Framework* framework = make_framework(object);
  Py_INCREF(type);
  return known[type] = framework;
}

}  // namespace rowkit::python

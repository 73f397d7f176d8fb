// NumPy arrays, through the C API: the buffer protocol and DLPack cost more than a small call does,
// and neither carries ml_dtypes' bfloat16.
#include "frameworks.h"

#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#include <numpy/arrayobject.h>

#include <memory>

namespace rowkit::python {
namespace {

std::optional<DType> dtype_from(PyArray_Descr* descr) {
  switch (descr->type_num) {
    case NPY_FLOAT:
      return DType::float32;
    case NPY_DOUBLE:
      return DType::float64;
    case NPY_HALF:
      return DType::float16;
    case NPY_INT:
      return DType::int32;
    case NPY_LONG:
    case NPY_LONGLONG:
      return DType::int64;
    case NPY_BOOL:
      return DType::boolean;
    default:
      if (std::string_view(descr->typeobj->tp_name) == "ml_dtypes.bfloat16") return DType::bfloat16;
      return std::nullopt;
  }
}

/// A new reference.
PyArray_Descr* descr_of(DType dtype) {
  static std::array<PyObject*, kDTypes.size()> known{};
  PyObject*& descr = known.at(static_cast<size_t>(dtype));
  if (descr == nullptr) {
    // Importing ml_dtypes is what teaches NumPy the name.
    if (dtype == DType::bfloat16) nb::module_::import_("ml_dtypes");
    descr = nb::module_::import_("numpy").attr("dtype")(name_of(dtype).data()).release().ptr();
  }
  return reinterpret_cast<PyArray_Descr*>(Py_NewRef(descr));
}

class NumPy final : public Framework {
 public:
  Tensor view(const Argument& argument) const override {
    auto* array = reinterpret_cast<PyArrayObject*>(argument.object.ptr());
    const std::optional<DType> dtype = dtype_from(PyArray_DESCR(array));
    if (!dtype) refuse_dtype(argument, text_of(argument.object.attr("dtype")));
    if (PyArray_ISBYTESWAPPED(array)) {
      argument.fail<TypeError>("is ", *dtype, " in swapped byte order, expected the native order");
    }
    if (!PyArray_CheckExact(array) && nb::hasattr(argument.object, "_mask")) {
      argument.fail<TypeError>("is a masked array, expected one whose every element counts");
    }
    const int rank = PyArray_NDIM(array);
    Tensor tensor =
        Tensor::borrow(PyArray_DATA(array), *dtype, dims_from(argument, PyArray_DIMS(array), rank),
                       {.strides = dims_from(argument, PyArray_STRIDES(array), rank)});
    if (!PyArray_ISWRITEABLE(array)) tensor = tensor.read_only();
    return tensor;
  }

  nb::object wrap(const Tensor& tensor) const override {
    using Owner = std::shared_ptr<void>;
    auto array = nb::steal(PyArray_NewFromDescr(
        &PyArray_Type, descr_of(tensor.dtype()), tensor.rank(), tensor.shape().begin(),
        tensor.is_contiguous() ? nullptr : tensor.strides().begin(), tensor.data(),
        tensor.writable() ? NPY_ARRAY_WRITEABLE : 0, nullptr));
    if (!array.is_valid()) throw nb::python_error();
    auto owner = std::make_unique<Owner>(tensor.owner());
    PyObject* base = PyCapsule_New(owner.get(), nullptr, [](PyObject* capsule) {
      delete static_cast<Owner*>(PyCapsule_GetPointer(capsule, nullptr));
    });
    if (base == nullptr) throw nb::python_error();
    std::ignore = owner.release();
    PyArray_SetBaseObject(reinterpret_cast<PyArrayObject*>(array.ptr()), base);
    return array;
  }
};

}  // namespace

void import_numpy() {
  if (PyArray_ImportNumPyAPI() < 0) throw nb::python_error();
}

const Framework& numpy_framework() {
  static const NumPy framework;
  return framework;
}

nb::object numpy_dtype(DType dtype) {
  return nb::steal(reinterpret_cast<PyObject*>(descr_of(dtype)));
}

bool is_numpy_array(nb::handle object) { return PyArray_Check(object.ptr()); }
bool is_numpy_scalar(nb::handle object) { return PyArray_IsScalar(object.ptr(), Generic); }

nb::object as_numpy_array(nb::handle object) {
  auto array = nb::steal(PyArray_FromAny(object.ptr(), nullptr, 0, 0, 0, nullptr));
  if (!array.is_valid()) PyErr_Clear();
  return array;
}

}  // namespace rowkit::python

#include "arrays.h"

#include "frameworks.h"

namespace rowkit::python {
namespace {

bool is_python_number(nb::handle object) {
  return PyFloat_Check(object.ptr()) || PyLong_Check(object.ptr());
}

Array from_numpy(const Argument& argument, nb::object array) {
  return {numpy_framework().view(argument.with(array)), &numpy_framework(), std::move(array)};
}

}  // namespace

const Framework* framework_of(nb::handle object) {
  if (is_numpy_array(object)) return &numpy_framework();
  return is_python_number(object) ? nullptr : dlpack_framework_of(object);
}

Array to_array(const Argument& argument) {
  if (const Framework* framework = framework_of(argument.object)) {
    return {framework->view(argument), framework, nb::borrow(argument.object)};
  }
  if (!is_numpy_scalar(argument.object)) argument.fail_type("an array");
  return from_numpy(argument, as_numpy_array(argument.object));
}

Array to_ids(const Argument& argument, Device device) {
  if (framework_of(argument.object) != nullptr) return to_array(argument);
  if (argument.object.is_none()) argument.fail_type("an array or a list of integers");
  nb::object array = as_numpy_array(argument.object);
  if (!array.is_valid()) argument.fail<ValueError>("is not a rectangular list of integers");
  // NumPy takes an empty list for floats.
  if (nb::cast<int64_t>(array.attr("size")) == 0) array = array.attr("astype")("int64");
  // It also turns to other dtypes for an integer that int64 cannot hold.
  if (PyList_Check(argument.object.ptr()) && text_of(array.attr("dtype").attr("kind")) != "i") {
    for (const nb::handle item : argument.object) {
      if (PyLong_Check(item.ptr())) to_integer(argument.with(item));
    }
  }
  Array ids = from_numpy(argument, std::move(array));
  if (!device.is_cpu()) ids.tensor = ids.tensor.to(device);
  return ids;
}

Tensor Array::owning() const {
  struct Held {
    std::shared_ptr<void> owner;
    nb::object object;
  };
  const std::shared_ptr<Held> held(new Held{tensor.owner(), object}, [](Held* last) {
    const nb::gil_scoped_acquire locked;
    delete last;
  });
  return Tensor::borrow(tensor.data<const void>(), tensor.dtype(), tensor.shape(),
                        {tensor.strides(), tensor.device(), held});
}

ArrayList::ArrayList(const Argument& argument) : objects(to_list(argument, "a list of arrays")) {
  tensors.reserve(objects.size());
  frameworks.reserve(objects.size());
  for (const nb::handle object : objects) {
    frameworks.push_back(framework_of(object));
    if (frameworks.back() == nullptr) argument.with(object).fail_type("an array");
    tensors.push_back(frameworks.back()->view(argument.with(object)));
  }
}

void ArrayList::mark_written() const {
  std::vector<nb::handle> alike;
  for (size_t i = 0; i < frameworks.size(); ++i) {
    alike.emplace_back(PyList_GET_ITEM(objects.ptr(), i));
    if (i + 1 < frameworks.size() && frameworks[i + 1] == frameworks[i]) continue;
    frameworks[i]->mark_written(alike);
    alike.clear();
  }
}

Output::Output(std::string_view op, nb::handle out) {
  if (out.is_none()) return;
  const Argument argument{op, "out", out};
  if (framework_of(out) == nullptr) argument.fail_type("an array");
  array_.emplace(to_array(argument));
}

nb::object Output::finish(const Tensor& result, const Framework& framework) const {
  if (!array_) return framework.wrap(result);
  array_->framework->mark_written(std::array<nb::handle, 1>{array_->object});
  return array_->object;
}

ArrayOrNumber::ArrayOrNumber(const Argument& argument, nb::handle other) {
  PyObject* object = argument.object.ptr();
  const bool is_array = framework_of(object) != nullptr;
  const bool is_scalar = !is_array && is_numpy_scalar(object);
  if (is_array || (is_scalar && framework_of(other) == nullptr)) {
    array_.emplace(to_array(argument));
  } else if (PyIndex_Check(object) != 0) {
    // An integer past 64 bits can still be a float's operand.
    int overflow = 0;
    number_ = int64_t{PyLong_AsLongLongAndOverflow(object, &overflow)};
    if (PyErr_Occurred() != nullptr) throw nb::python_error();
    if (overflow != 0) number_ = to_real(argument);
  } else if (PyFloat_Check(object) || (is_scalar && !nb::hasattr(object, "__complex__"))) {
    number_ = to_real(argument);
  } else {
    argument.fail_type("an array or a real number");
  }
}

}  // namespace rowkit::python

#include "rowkit/registry.h"

#include <nanobind/stl/string.h>

#include <utility>

#include "bindings.h"
#include "containers.h"
#include "core/layout.h"

namespace rowkit::python {
namespace {

bool is_list(nb::handle object) {
  return PyList_Check(object.ptr()) || PyTuple_Check(object.ptr());
}

template <class T>
std::vector<T> read_items(const Argument& argument, const nb::list& items,
                          T (*read)(const Argument&)) {
  std::vector<T> values;
  for (const nb::handle item : items) values.push_back(read(argument.with(item)));
  return values;
}

Attribute to_attribute(const Argument& argument) {
  const auto is_text = [](nb::handle object) { return nb::isinstance<nb::str>(object); };
  const auto is_whole = [](nb::handle object) { return PyIndex_Check(object.ptr()) != 0; };
  const nb::handle object = argument.object;
  if (object.is_none()) return {};
  if (PyBool_Check(object.ptr())) return object.is(Py_True);
  if (PyLong_Check(object.ptr())) return to_integer(argument);
  if (is_text(object)) return to_name(argument);
  if (PySequence_Size(object.ptr()) < 0) {
    PyErr_Clear();
    return is_whole(object) ? Attribute(to_integer(argument)) : Attribute(to_real(argument));
  }
  const nb::list items = to_list(argument, "a list");
  bool all_whole = true;
  for (const nb::handle item : items) all_whole = all_whole && is_whole(item);
  if (all_whole) return read_items(argument, items, to_integer);
  if (is_text(items[0])) return read_items(argument, items, to_name);
  return read_items(argument, items, to_real);
}

/// The arrays of one call: they stay alive, and the first one's framework makes the results.
class Exchange {
 public:
  Value read(const Argument& argument) {
    if (const auto* sparse = instance_of<PySparseRows>(argument.object)) {
      return sparse->keys.with_values(hold(argument.with(sparse->values)));
    }
    if (const auto* ragged = instance_of<PyRagged>(argument.object)) {
      return Ragged(hold(argument.with(ragged->values)), ragged->lod);
    }
    if (!is_list(argument.object)) return hold(argument);
    const nb::list items = to_list(argument, "a list");
    bool has_array = false;
    for (const nb::handle item : items) has_array = has_array || framework_of(item) != nullptr;
    if (!has_array && !items.empty()) {
      lists_.emplace_back(argument.name);
      return hold(argument);
    }
    std::vector<Tensor> tensors;
    for (const nb::handle item : items) tensors.push_back(hold(argument.with(item)));
    return tensors;
  }

  /// Puts the inputs that were lists of integers on the device of the arrays.
  void place_lists(Values& inputs) const {
    for (const Array& array : arrays_) {
      if (array.tensor.device().is_cpu()) continue;
      for (const std::string& slot : lists_) {
        auto& list = std::get<Tensor>(inputs.at(slot));
        list = list.to(array.tensor.device());
      }
      return;
    }
  }

  nb::object operator()(const Tensor& result) const {
    // The gradient of an operand that was not stretched is an input itself.
    for (const Array& input : arrays_) {
      if (is_same_view(input.tensor, result)) return input.object;
    }
    return framework().wrap(result);
  }
  nb::object operator()(const SparseRows& result) const {
    return nb::cast(PySparseRows::wrap(result, framework()));
  }
  nb::object operator()(const Ragged& result) const {
    return nb::cast(PyRagged{(*this)(result.values()), result.lod()});
  }
  nb::object operator()(const std::vector<Tensor>& results) const {
    nb::list list;
    for (const Tensor& result : results) list.append((*this)(result));
    return list;
  }

 private:
  const Tensor& hold(const Argument& argument) {
    if (first_ == nullptr) first_ = framework_of(argument.object);
    return arrays_.emplace_back(to_ids(argument)).tensor;
  }
  const Framework& framework() const { return first_ != nullptr ? *first_ : numpy_framework(); }

  std::vector<Array> arrays_;
  std::vector<std::string> lists_;
  const Framework* first_ = nullptr;
};

nb::dict py_run_op(nb::handle op, nb::handle inputs, nb::handle attributes, nb::handle outputs) {
  const std::string name = to_name({"run_op", "op", op});
  Exchange exchange;
  Values values;
  for_each_entry({name, "inputs", inputs}, [&](const Argument& input) {
    if (!input.object.is_none()) values.emplace(input.name, exchange.read(input));
  });
  exchange.place_lists(values);
  Attributes settings;
  if (!attributes.is_none()) {
    for_each_entry({name, "attributes", attributes}, [&](const Argument& attribute) {
      settings.emplace(attribute.name, to_attribute(attribute));
    });
  }
  std::optional<std::vector<std::string>> wanted;
  if (const Argument names{name, "outputs", outputs}; !outputs.is_none()) {
    if (nb::isinstance<nb::str>(outputs)) names.fail_type("a list of names");
    wanted = read_items(names, to_list(names, "a list of names"), to_name);
  }
  nb::dict results;
  for (const auto& [slot, value] :
       run_released(kUnbounded, [&] { return run_op(name, values, settings, wanted); })) {
    results[slot.c_str()] = std::visit(exchange, value);
  }
  return results;
}

nb::list py_kernels() {
  nb::list list;
  for (const auto& [op, device, dtype] : kernels()) {
    list.append(nb::make_tuple(op, message(device), message(dtype)));
  }
  return list;
}

}  // namespace

void bind_registry(nb::module_& module) {
  module.def("run_op", py_run_op, any("op"), any("inputs"), optional("attributes"),
             optional("outputs"),
             "Runs an operator by PaddlePaddle's names, and returns its outputs by slot.");
  module.def("kernels", py_kernels, "Each registered (operator, device kind, dtype).");
}

}  // namespace rowkit::python

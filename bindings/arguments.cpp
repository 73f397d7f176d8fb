#include "arguments.h"

namespace rowkit::python {

int64_t to_integer(const Argument& argument) {
  const auto index = nb::steal(PyNumber_Index(argument.object.ptr()));
  if (!index.is_valid()) {
    PyErr_Clear();
    argument.fail_type("an integer");
  }
  int overflow = 0;
  const int64_t value = PyLong_AsLongLongAndOverflow(index.ptr(), &overflow);
  if (overflow != 0)
    argument.fail<ValueError>("is ", text_of(index), ", which does not fit 64 bits");
  return value;
}

std::optional<int64_t> to_optional_integer(const Argument& argument) {
  return argument.object.is_none() ? std::nullopt : std::optional(to_integer(argument));
}

double to_real(const Argument& argument) {
  const double value = PyFloat_AsDouble(argument.object.ptr());
  if (value == -1 && PyErr_Occurred() != nullptr) {
    const bool too_large = PyErr_ExceptionMatches(PyExc_OverflowError) != 0;
    PyErr_Clear();
    if (too_large) argument.fail<ValueError>("is too large for a float");
    argument.fail_type("a number");
  }
  return value;
}

bool to_flag(const Argument& argument) {
  const int truth = PyObject_IsTrue(argument.object.ptr());
  if (truth < 0) {
    PyErr_Clear();
    argument.fail_type("True or False");
  }
  return truth != 0;
}

nb::list to_list(const Argument& argument, std::string_view expected) {
  PyObject* items = PySequence_List(argument.object.ptr());
  if (items == nullptr) {
    PyErr_Clear();
    argument.fail_type(expected);
  }
  return nb::steal<nb::list>(items);
}

Dims to_dims(const Argument& argument) {
  const Py_ssize_t length =
      PyLong_Check(argument.object.ptr()) ? -1 : PySequence_Size(argument.object.ptr());
  if (length < 0) {
    PyErr_Clear();
    return {to_integer(argument)};
  }
  if (length > kMaxRank) {
    argument.fail<ValueError>("has ", length, " entries, expected at most ", kMaxRank,
                              ", the highest rank");
  }
  Dims dims;
  for (const nb::handle item : to_list(argument, "integers")) {
    if (!PyLong_Check(item.ptr()) && PySequence_Size(item.ptr()) > 1) {
      argument.fail<ValueError>("has a rank above 1, expected a flat list of integers");
    }
    PyErr_Clear();
    dims.push_back(to_integer(argument.with(item)));
  }
  return dims;
}

std::string to_name(const Argument& argument) {
  if (!nb::isinstance<nb::str>(argument.object)) argument.fail_type("a string");
  return nb::borrow<nb::str>(argument.object).c_str();
}

size_t to_choice(const Argument& argument, std::initializer_list<std::string_view> choices) {
  const auto* found = nb::isinstance<nb::str>(argument.object)
                          ? std::ranges::find(choices, to_name(argument))
                          : choices.end();
  if (found == choices.end()) {
    argument.fail<ValueError>("is ", nb::repr(argument.object).c_str(), ", expected one of ",
                              joined(choices));
  }
  return static_cast<size_t>(found - choices.begin());
}

}  // namespace rowkit::python

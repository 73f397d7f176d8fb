// Reads plain Python arguments, with errors that name the operator and the argument.
#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "core/message.h"
#include "rowkit/dims.h"

namespace rowkit::python {

namespace nb = nanobind;

struct Argument {
  std::string_view op;
  std::string_view name;
  nb::handle object;

  template <class Exception, class... Parts>
  [[noreturn]] void fail(const Parts&... parts) const {
    rowkit::fail<Exception>(op, ": ", name, " ", parts...);
  }
  [[noreturn]] void fail_type(std::string_view expected) const {
    fail<TypeError>("is of type ", Py_TYPE(object.ptr())->tp_name, ", expected ", expected);
  }
  /// An item of this argument.
  Argument with(nb::handle item) const { return {op, name, item}; }
};

/// Python's str().
inline std::string text_of(nb::handle object) { return nb::str(object).c_str(); }

int64_t to_integer(const Argument& argument);
std::optional<int64_t> to_optional_integer(const Argument& argument);
double to_real(const Argument& argument);
bool to_flag(const Argument& argument);
/// The items of any iterable.
nb::list to_list(const Argument& argument, std::string_view expected);
/// An integer, or a sequence or array of them.
Dims to_dims(const Argument& argument);

std::string to_name(const Argument& argument);
/// The position of a string among `choices`.
size_t to_choice(const Argument& argument, std::initializer_list<std::string_view> choices);

/// Calls `read` with each entry of a mapping, as an argument named by its key.
template <class Read>
void for_each_entry(const Argument& mapping, const Read& read) {
  if (!nb::hasattr(mapping.object, "items")) mapping.fail_type("a dict");
  for (const nb::handle item : mapping.object.attr("items")()) {
    const std::string key = to_name(mapping.with(nb::object(item[0])));
    const nb::object value = item[1];
    read(Argument{mapping.op, key, value});
  }
}

/// A keyword or positional argument that may be None, which nanobind refuses by default with a
/// message that names nothing.
constexpr auto any(const char* name) { return nb::arg(name).none(); }
inline auto optional(const char* name) { return nb::arg(name) = nb::none(); }

}  // namespace rowkit::python

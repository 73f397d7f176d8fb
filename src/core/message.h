// Builds the text of errors.
#pragma once

#include <ostream>
#include <sstream>
#include <string>

#include "rowkit/device.h"
#include "rowkit/dims.h"
#include "rowkit/dtype.h"
#include "rowkit/error.h"

namespace rowkit {

/// The items of a range, with commas between them.
template <class Range>
std::string joined(const Range& items) {
  std::ostringstream text;
  const char* separator = "";
  for (const auto& item : items) {
    text << separator << item;
    separator = ", ";
  }
  return text.str();
}

inline std::ostream& operator<<(std::ostream& text, const Dims& dims) {
  return text << '(' << joined(dims) << ')';
}
inline std::ostream& operator<<(std::ostream& text, DType dtype) { return text << name_of(dtype); }
inline std::ostream& operator<<(std::ostream& text, DeviceKind kind) {
  return text << name_of(kind);
}
inline std::ostream& operator<<(std::ostream& text, Device device) {
  return text << to_string(device);
}

template <class... Parts>
std::string message(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

template <class Exception, class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(const Parts&... parts) {
  throw Exception(message(parts...));
}

}  // namespace rowkit

#pragma once

#include <charconv>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace rowkit {

/// Null unless all of the text is a number that a T can hold.
template <class T>
std::optional<T> parse_integer(std::string_view text) {
  T value{};
  const char* first = text.data();
  const char* last = first + text.size();
  const auto [end, error] = std::from_chars(first, last, value);
  return error == std::errc{} && end == last ? std::optional(value) : std::nullopt;
}

struct Endpoint {
  /// A name or an address, without brackets.
  std::string host;
  uint16_t port = 0;

  /// Null unless the text is "host:port", with an IPv6 address in brackets.
  static std::optional<Endpoint> parse(std::string_view text) {
    const size_t colon = text.rfind(':');
    if (colon == std::string_view::npos) return std::nullopt;
    std::string_view host = text.substr(0, colon);
    const bool bracketed = host.starts_with('[') && host.ends_with(']');
    if (bracketed) host = host.substr(1, host.size() - 2);
    const auto port = parse_integer<uint16_t>(text.substr(colon + 1));
    const size_t stray = host.find_first_of(bracketed ? "[]/, " : "[]/, :");
    if (!port || host.empty() || stray != std::string_view::npos) return std::nullopt;
    return Endpoint{std::string(host), *port};
  }

  std::string text() const {
    const bool bracketed = host.find(':') != std::string::npos;
    return (bracketed ? '[' + host + ']' : host) + ':' + std::to_string(port);
  }
};

}  // namespace rowkit

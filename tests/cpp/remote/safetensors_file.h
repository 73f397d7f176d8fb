#pragma once

#include <cstdint>
#include <string>

namespace rowkit::test {

inline std::string safetensors_file(const std::string& header, const std::string& data) {
  const uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + header + data;
}

}  // namespace rowkit::test

#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>

#include "rowkit/tensor.h"

namespace rowkit::remote {

struct NamedTable {
  std::string name;
  /// Read-only, and borrowed from the file's bytes.
  Tensor rows;
};

/// The two-dimensional float tensor of this name in a safetensors file, or else its only one. If
/// the file is malformed or has no such tensor, a ValueError gives the cause.
NamedTable find_table(std::span<const std::byte> file, const std::optional<std::string>& name);

}  // namespace rowkit::remote

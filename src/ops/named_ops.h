#pragma once

#include <optional>
#include <vector>

#include "ops/call.h"
#include "ops/node.h"
#include "rowkit/registry.h"

namespace rowkit {

/// An operator that every back end gets, for each dtype that it supports and the operator takes.
struct BuiltinOp {
  OpSchema schema;
  Takes takes;
  Kernel kernel;
  /// If set, and if it gives a key, that takes the place of the schema's `dispatch_on`.
  std::optional<KernelKey> (*pick_kernel)(const Node&) = nullptr;
};

std::vector<BuiltinOp> builtin_ops();

/// Whether PaddlePaddle attaches this attribute to nodes, and it cannot change a result.
bool is_inert_attribute(const std::string& name);

}  // namespace rowkit

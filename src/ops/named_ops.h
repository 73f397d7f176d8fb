#pragma once

#include <vector>

#include "ops/call.h"
#include "rowkit/registry.h"

namespace rowkit {

/// An operator that every back end gets, for each dtype that it supports and the operator takes.
struct BuiltinOp {
  OpSchema schema;
  Takes takes;
  Kernel kernel;
};

std::vector<BuiltinOp> builtin_ops();

/// Whether PaddlePaddle attaches this attribute to nodes, and it cannot change a result.
bool is_inert_attribute(const std::string& name);

}  // namespace rowkit

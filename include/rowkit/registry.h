// Operators by name, with PaddlePaddle's operator, slot and attribute names.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "rowkit/ragged.h"
#include "rowkit/sparse_rows.h"
#include "rowkit/tensor.h"

namespace rowkit {

using Value = std::variant<Tensor, SparseRows, Ragged, std::vector<Tensor>>;
using Values = std::map<std::string, Value>;

/// `std::monostate` leaves an attribute at its default.
using Attribute = std::variant<std::monostate, bool, int64_t, double, std::string,
                               std::vector<int64_t>, std::vector<double>, std::vector<std::string>>;
using Attributes = std::map<std::string, Attribute>;

/// One node of a graph, checked against its schema.
struct OpCall {
  const std::string& op;
  const Values& inputs;
  const Attributes& attributes;
  /// The outputs to compute.
  const std::vector<std::string>& outputs;
};

/// The names that an operator takes. `run_op` refuses any other before a kernel runs.
struct OpSchema {
  std::string name;
  std::vector<std::string> inputs{};
  std::vector<std::string> optional_inputs{};
  std::vector<std::string> attributes{};
  std::vector<std::string> outputs{};
  /// The first of these inputs that is present gives the device and dtype that pick the kernel.
  std::vector<std::string> dispatch_on{};
  /// If set, runs before a kernel is picked, and throws to refuse the call.
  std::function<void(const OpCall&)> check{};
};

using Kernel = std::function<Values(const OpCall&)>;

struct KernelKey {
  std::string op;
  DeviceKind device = DeviceKind::cpu;
  DType dtype = DType::float32;

  friend auto operator<=>(const KernelKey&, const KernelKey&) = default;
};

/// Each throws ValueError if the name or key is taken. A kernel's operator must be registered
/// first.
void register_op(OpSchema schema);
void register_kernel(const KernelKey& key, Kernel kernel);

/// Every registered kernel, in order.
std::vector<KernelKey> kernels();

/// Runs an operator, and returns `outputs` (by default, all that it has).
Values run_op(const std::string& op, const Values& inputs, const Attributes& attributes = {},
              const std::optional<std::vector<std::string>>& outputs = {});

}  // namespace rowkit

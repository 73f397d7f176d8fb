#include "rowkit/registry.h"

#include <algorithm>
#include <mutex>
#include <set>
#include <shared_mutex>
#include <utility>

#include "ops/named_ops.h"
#include "ops/naming_errors.h"
#include "ops/node.h"
#include "rowkit/remote.h"

namespace rowkit {
namespace {

bool contains(const std::vector<std::string>& names, const std::string& name) {
  return std::ranges::find(names, name) != names.end();
}

template <class Key, class Entry>
std::vector<Key> keys_of(const std::map<Key, Entry>& entries) {
  std::vector<Key> keys;
  keys.reserve(entries.size());
  for (const auto& [key, entry] : entries) keys.push_back(key);
  return keys;
}

/// Entries are never removed or replaced, so a reference to one outlives the lock.
class Registry {
 public:
  /// With the built-in kernels of every back end that has been loaded so far.
  static Registry& instance() {
    static Registry registry;
    for (const Backend* backend : loaded_backends()) registry.serve(*backend);
    return registry;
  }

  void add(OpSchema schema) {
    const std::unique_lock lock(mutex_);
    const std::string name = schema.name;
    if (!schemas_.insert({name, std::move(schema)}).second) {
      fail<ValueError>("register_op: ", name, " is already registered");
    }
  }

  void add(const KernelKey& key, Kernel kernel) {
    if (!kernel) fail<ValueError>("register_kernel: the kernel for ", key.op, " is empty");
    schema("register_kernel", key.op);
    const std::unique_lock lock(mutex_);
    if (!kernels_.insert({key, std::move(kernel)}).second) {
      fail<ValueError>("register_kernel: ", key.op, " already has a kernel for ", key.dtype, " on ",
                       key.device);
    }
  }

  const OpSchema& schema(std::string_view caller, const std::string& op) const {
    const std::shared_lock lock(mutex_);
    if (const auto found = schemas_.find(op); found != schemas_.end()) return found->second;

    fail<ValueError>(caller, ": there is no operator ", op, "; registered are ",
                     joined(keys_of(schemas_)));
  }

  const Kernel& kernel(const KernelKey& key) const {
    const std::shared_lock lock(mutex_);
    if (const auto found = kernels_.find(key); found != kernels_.end()) return found->second;
    std::vector<std::string> known;
    for (const auto& [other, kernel] : kernels_) {
      if (other.op == key.op) known.push_back(message(other.dtype, " on ", other.device));
    }
    fail<TypeError>(key.op, ": there is no kernel for ", key.dtype, " on ", key.device,
                    "; registered are ", known.empty() ? "none" : joined(known));
  }

  /// The kernel that a built-in operator picks for itself, if it does.
  std::optional<KernelKey> own_pick(const OpCall& call) const {
    for (const BuiltinOp& op : builtins_) {
      if (op.pick_kernel != nullptr && op.schema.name == call.op) return op.pick_kernel(call);
    }
    return std::nullopt;
  }

  std::vector<KernelKey> keys() const {
    const std::shared_lock lock(mutex_);
    return keys_of(kernels_);
  }

 private:
  Registry() {
    for (const BuiltinOp& op : builtins_) add(op.schema);
  }

  void serve(const Backend& backend) {
    if (const std::shared_lock lock(mutex_); served_.contains(backend.kind())) return;
    const std::unique_lock lock(mutex_);
    for (const BuiltinOp& op : builtins_) {
      for (const DType dtype : kDTypes) {
        if (!is_taken(op.takes, dtype) || !backend.supports(dtype)) continue;
        kernels_.try_emplace({op.schema.name, backend.kind(), dtype}, op.kernel);
      }
    }
    served_.insert(backend.kind());
  }

  std::vector<BuiltinOp> builtins_ = builtin_ops();
  mutable std::shared_mutex mutex_;
  std::map<std::string, OpSchema> schemas_;
  std::map<KernelKey, Kernel> kernels_;
  std::set<DeviceKind> served_;
};

void check_names(const OpSchema& schema, const OpCall& call) {
  const Node node(call);
  for (const auto& [slot, value] : call.inputs) {
    if (contains(schema.inputs, slot) || contains(schema.optional_inputs, slot)) continue;
    node.fail("there is no input ", slot, "; expected ", joined(schema.inputs),
              schema.optional_inputs.empty() ? "" : " and optionally ",
              joined(schema.optional_inputs));
  }
  for (const auto& [name, value] : call.attributes) {
    if (contains(schema.attributes, name) || is_inert_attribute(name)) continue;
    node.fail("there is no attribute ", name, "; expected among ", joined(schema.attributes));
  }
  for (const std::string& slot : call.outputs) {
    if (contains(schema.outputs, slot)) continue;
    node.fail("there is no output ", slot, "; expected among ", joined(schema.outputs));
  }
  if (schema.check) schema.check(call);
  for (const std::string& slot : schema.inputs) {
    if (!call.inputs.contains(slot)) node.fail("the input ", slot, " is missing");
  }
}

KernelKey key_for(const OpSchema& schema, const OpCall& call) {
  const Node node(call);
  for (const std::string& slot : schema.dispatch_on) {
    if (!call.inputs.contains(slot)) continue;
    const auto* sparse = node.input_if<SparseRows>(slot);
    const auto* list = node.input_if<std::vector<Tensor>>(slot);
    const Tensor& tensor = sparse != nullptr                   ? sparse->values()
                           : list != nullptr && !list->empty() ? list->front()
                                                               : node.tensor(slot);
    return {call.op, tensor.device().kind, tensor.dtype()};
  }
  node.fail("none of the inputs that pick a kernel is present: ", joined(schema.dispatch_on));
}

}  // namespace

void register_op(OpSchema schema) { Registry::instance().add(std::move(schema)); }

void register_kernel(const KernelKey& key, Kernel kernel) {
  Registry::instance().add(key, std::move(kernel));
}

std::vector<KernelKey> kernels() { return Registry::instance().keys(); }

Values run_op(const std::string& op, const Values& inputs, const Attributes& attributes,
              const std::optional<std::vector<std::string>>& outputs) {
  const Registry& registry = Registry::instance();
  const OpSchema& schema = registry.schema("run_op", op);
  const OpCall call{op, inputs, attributes, outputs ? *outputs : schema.outputs};
  check_names(schema, call);
  Values results =
      naming_errors<IndexError, TypeError, ValueError, MemoryError, DeviceError, RemoteError>(
          op, [&] {
            const std::optional<KernelKey> picked = registry.own_pick(call);
            return registry.kernel(picked ? *picked : key_for(schema, call))(call);
          });
  std::erase_if(results, [&](const auto& result) { return !contains(call.outputs, result.first); });
  return results;
}

}  // namespace rowkit

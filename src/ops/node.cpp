#include "ops/node.h"

#include <utility>

namespace rowkit {

bool Node::has(const std::string& slot) const {
  const auto* list = input_if<std::vector<Tensor>>(slot);
  return list != nullptr ? !list->empty() : call_.inputs.contains(slot);
}

const Tensor& Node::tensor(const std::string& slot) const {
  if (const auto* plain = input_if<Tensor>(slot)) return *plain;
  if (const auto* ragged = input_if<Ragged>(slot)) return ragged->values();
  const auto* list = input_if<std::vector<Tensor>>(slot);
  if (list != nullptr && list->size() == 1) return list->front();
  if (!call_.inputs.contains(slot)) fail("the input ", slot, " is missing");
  fail<TypeError>(slot, " is ", list != nullptr ? "a list" : "a SparseRows",
                  ", expected one array");
}

std::vector<int64_t> Node::counts(const std::string& slot) const {
  const auto* list = input_if<std::vector<Tensor>>(slot);
  std::vector<int64_t> counts;
  for (const Tensor& part : list != nullptr ? *list : std::vector{tensor(slot)}) {
    if (!is_integer(part.dtype()))
      fail<TypeError>(slot, " is ", part.dtype(), ", expected int32 or int64");
    const int64_t most = list != nullptr && list->size() > 1 ? 1 : kMaxRank;
    if (part.rank() > 1 || part.size() > most) {
      fail(slot, " has an array of shape ", part.shape(), ", expected a vector of at most ", most);
    }
    const auto append = [&](const auto& more) {
      counts.insert(counts.end(), more.begin(), more.end());
    };
    if (part.dtype() == DType::int32) append(part.to_vector<int32_t>());
    if (part.dtype() == DType::int64) append(part.to_vector<int64_t>());
  }
  return counts;
}

Value Node::with_lod_of(const std::string& slot, Tensor result) const {
  const auto* ragged = input_if<Ragged>(slot);
  if (ragged == nullptr || result.rank() == 0 || result.shape()[0] != ragged->values().shape()[0]) {
    return result;
  }
  return Ragged(std::move(result), ragged->lod());
}

const Attribute* Node::attribute(const std::string& name) const {
  const auto found = call_.attributes.find(name);
  const bool unset =
      found == call_.attributes.end() || std::holds_alternative<std::monostate>(found->second);
  return unset ? nullptr : &found->second;
}

int64_t Node::integer(const std::string& name, int64_t fallback) const {
  const Attribute* given = attribute(name);
  if (given == nullptr) return fallback;
  if (const auto* value = std::get_if<int64_t>(given)) return *value;
  fail("the attribute ", name, " is not an integer");
}

bool Node::flag(const std::string& name) const {
  const Attribute* given = attribute(name);
  if (given == nullptr) return false;
  if (const auto* value = std::get_if<bool>(given)) return *value;
  if (const auto* value = std::get_if<int64_t>(given)) return *value != 0;
  fail("the attribute ", name, " is not a boolean");
}

std::vector<int64_t> Node::integers(const std::string& name) const {
  const Attribute* given = attribute(name);
  if (given == nullptr) return {};
  if (const auto* values = std::get_if<std::vector<int64_t>>(given)) return *values;
  fail("the attribute ", name, " is not a list of integers");
}

std::vector<std::string> Node::strings(const std::string& name) const {
  const Attribute* given = attribute(name);
  if (given == nullptr) return {};
  if (const auto* values = std::get_if<std::vector<std::string>>(given)) return *values;
  // An empty list from Python has no element type.
  const auto* untyped = std::get_if<std::vector<int64_t>>(given);
  if (untyped != nullptr && untyped->empty()) return {};
  fail("the attribute ", name, " is not a list of strings");
}

}  // namespace rowkit

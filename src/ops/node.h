// Typed access to the inputs and attributes of a named operator's call.
#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "core/message.h"
#include "rowkit/registry.h"

namespace rowkit {

class Node {
 public:
  Node(const OpCall& call) : call_(call) {}

  const std::string& op() const { return call_.op; }

  template <class Exception = ValueError, class... Parts>
  [[noreturn]] void fail(const Parts&... parts) const {
    rowkit::fail<Exception>(call_.op, ": ", parts...);
  }

  bool wants(const std::string& output) const {
    return std::ranges::find(call_.outputs, output) != call_.outputs.end();
  }

  /// An empty list counts as absent, as in PaddlePaddle.
  bool has(const std::string& slot) const;

  /// Null if the input is absent, or is not a T.
  template <class T>
  const T* input_if(const std::string& slot) const {
    const auto found = call_.inputs.find(slot);
    return found == call_.inputs.end() ? nullptr : std::get_if<T>(&found->second);
  }

  /// A plain or ragged tensor, or a list of one.
  const Tensor& tensor(const std::string& slot) const;
  /// The integers in a vector or in a list of one-element tensors.
  std::vector<int64_t> counts(const std::string& slot) const;
  /// `result` with the input's lod, if it has one and their dimensions 0 are the same size.
  Value with_lod_of(const std::string& slot, Tensor result) const;

  int64_t integer(const std::string& name, int64_t fallback) const;
  bool flag(const std::string& name) const;
  std::vector<int64_t> integers(const std::string& name) const;
  std::vector<std::string> strings(const std::string& name) const;

 private:
  /// Null if the attribute is absent or unset.
  const Attribute* attribute(const std::string& name) const;

  const OpCall& call_;
};

}  // namespace rowkit

#pragma once

#include <memory>
#include <type_traits>
#include <vector>

#include "backends/ascend/cann.h"
#include "rowkit/tensor.h"

namespace rowkit::ascend {

/// The scalar 1, of a type that goes with this dtype.
struct One {
  DType dtype;
};

/// One call of an operator. It owns the descriptors, the executor and the workspace.
class Runner {
 public:
  Runner(const Cann& cann, const Stream& stream) : cann_(cann), stream_(stream) {}

  /// Takes rowkit's types where the operator has CANN's.
  template <class... Parameters, class... Arguments>
  void run(const Operator<Parameters...>& op, const Arguments&... arguments) {
    uint64_t bytes = 0;
    AclExecutor* executor = nullptr;
    cann_.call(op.plan, describe(arguments)..., &bytes, &executor);
    const std::shared_ptr<void> workspace = workspace_for(executor, bytes);
    cann_.call(op.launch, workspace.get(), bytes, executor, stream_.handle);
  }

 private:
  AclTensor* describe(const Tensor& tensor);
  AclScalar* describe(One one);
  AclIntArray* describe(const Dims& values);
  static AclType describe(DType dtype);
  template <class T>
    requires std::is_integral_v<T>
  static T describe(T value) {
    return value;
  }

  template <class T>
  T* own(T* descriptor, const std::string& creator, const Function<int(const T*)>& destroy);
  /// Destroys the executor if it throws. The buffer cache keeps a workspace for the stream's work.
  std::shared_ptr<void> workspace_for(AclExecutor* executor, uint64_t bytes) const;

  const Cann& cann_;
  Stream stream_;
  std::vector<std::shared_ptr<const void>> descriptors_;
};

}  // namespace rowkit::ascend

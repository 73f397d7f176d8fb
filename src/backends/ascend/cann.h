// The part of CANN's C interface that rowkit calls, found at run time so that no SDK is needed to
// build. This has run only against a fake of CANN.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace rowkit::ascend {

struct AclTensor;
struct AclScalar;
struct AclIntArray;
struct AclExecutor;

// NOLINTBEGIN(performance-enum-size): C enums, passed as int
enum class AclType : int {
  float32 = 0,
  float16 = 1,
  int8 = 2,
  int32 = 3,
  int64 = 9,
  bfloat16 = 27
};
enum class CopyKind : int { to_device = 1, to_host = 2 };
// NOLINTEND(performance-enum-size)

inline constexpr int kFormatND = 2;
inline constexpr int kHugePagesFirst = 0;
inline constexpr int kOptionDeterministic = 0;

inline constexpr int kAlreadyInitialised = 100002;
inline constexpr int kNoContext = 107002;
inline constexpr int kNoDevice = 207004;

/// CANN's libraries, from the loader's search path. They are never closed.
class Libraries {
 public:
  Libraries();
  void* find(const std::string& symbol) const;

 private:
  std::vector<void*> handles_;
};

template <class Signature>
struct Function {
  Function(const Libraries& libraries, std::string symbol)
      : name(std::move(symbol)), call(reinterpret_cast<Signature*>(libraries.find(name))) {}

  std::string name;
  Signature* call;
};

/// The two phases of an aclnn operator.
template <class... Parameters>
struct Operator {
  Operator(const Libraries& libraries, const std::string& name)
      : plan(libraries, name + "GetWorkspaceSize"), launch(libraries, name) {}

  Function<int(Parameters..., uint64_t*, AclExecutor**)> plan;
  Function<int(void*, uint64_t, AclExecutor*, void*)> launch;
};

/// Its constructor throws DeviceError if a library or a function is missing.
struct Cann {
  /// Throws the error that stands for a status, with CANN's own text.
  [[noreturn]] void fail(const std::string& function, const std::string& outcome,
                         int status = 0) const;
  void check(const std::string& function, int status) const;

  template <class Signature, class... Arguments>
  void call(const Function<Signature>& function, Arguments... arguments) const {
    check(function.name, function.call(arguments...));
  }

  /// As `call`, but returns false on the one status that is no error to the caller.
  template <class Signature, class... Arguments>
  bool call_unless(int expected, const Function<Signature>& function,
                   Arguments... arguments) const {
    const int status = function.call(arguments...);
    if (status != expected) {
      check(function.name, status);
      return true;
    }
    // Reading the text clears it, so that it is not blamed for a later failure.
    recent_error.call();
    return false;
  }

  using In = const AclTensor*;
  using Out = AclTensor*;

  Libraries from;

  Function<int(const char*)> init{from, "aclInit"};
  Function<const char*()> recent_error{from, "aclGetRecentErrMsg"};
  Function<const char*()> chip_name{from, "aclrtGetSocName"};
  Function<int(uint32_t*)> device_count{from, "aclrtGetDeviceCount"};
  Function<int(int32_t*)> get_device{from, "aclrtGetDevice"};
  Function<int(int32_t)> set_device{from, "aclrtSetDevice"};
  Function<int(int, int64_t)> set_option{from, "aclrtCtxSetSysParamOpt"};
  Function<int(void**, size_t, int)> allocate{from, "aclrtMalloc"};
  Function<int(void*)> release{from, "aclrtFree"};
  Function<int(void*, size_t, const void*, size_t, CopyKind)> transfer{from, "aclrtMemcpy"};
  Function<int(void**)> create_stream{from, "aclrtCreateStream"};
  Function<int(void*)> destroy_stream{from, "aclrtDestroyStream"};
  Function<int(void*)> wait_for_stream{from, "aclrtSynchronizeStream"};
  Function<int()> wait_for_device{from, "aclrtSynchronizeDevice"};

  Function<AclTensor*(const int64_t*, uint64_t, AclType, const int64_t*, int64_t, int,
                      const int64_t*, uint64_t, void*)>
      create_tensor{from, "aclCreateTensor"};
  Function<AclScalar*(void*, AclType)> create_scalar{from, "aclCreateScalar"};
  Function<AclIntArray*(const int64_t*, uint64_t)> create_array{from, "aclCreateIntArray"};
  Function<int(const AclTensor*)> destroy_tensor{from, "aclDestroyTensor"};
  Function<int(const AclScalar*)> destroy_scalar{from, "aclDestroyScalar"};
  Function<int(const AclIntArray*)> destroy_array{from, "aclDestroyIntArray"};
  Function<int(AclExecutor*)> take_executor{from, "aclSetAclOpExecutorRepeatable"};
  Function<int(AclExecutor*)> destroy_executor{from, "aclDestroyAclOpExecutor"};

  Operator<Out> zero{from, "aclnnInplaceZero"};
  Operator<Out, In> copy{from, "aclnnInplaceCopy"};
  Operator<In, AclType, Out> cast{from, "aclnnCast"};
  Operator<In, In, const AclScalar*, Out> add{from, "aclnnAdd"};
  Operator<In, In, Out> mul{from, "aclnnMul"};
  Operator<In, const AclIntArray*, bool, AclType, Out> sum{from, "aclnnReduceSum"};
  Operator<In, int64_t, In, Out> select{from, "aclnnIndexSelect"};
  Operator<In, In, uint64_t, uint64_t, bool, In> embedding_grad{from,
                                                                "aclnnEmbeddingDenseBackward"};
};

}  // namespace rowkit::ascend

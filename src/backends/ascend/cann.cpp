#include "backends/ascend/cann.h"

#include <dlfcn.h>

#include "core/message.h"

namespace rowkit::ascend {
namespace {

bool is_out_of_memory(int status) {
  constexpr int kHostAllocation = 200000;
  constexpr int kDeviceAllocation = 207001;
  constexpr int kDeviceFull = 207018;
  return status == kHostAllocation || status == kDeviceAllocation || status == kDeviceFull;
}

}  // namespace

Libraries::Libraries() {
  const auto open = [&](const char* name) {
    void* handle = dlopen(name, RTLD_LAZY | RTLD_LOCAL);
    if (handle != nullptr) handles_.push_back(handle);
    return handle != nullptr;
  };
  // CANN 9 splits libopapi.so.
  if (!open("libascendcl.so") || !open("libnnopbase.so") ||
      !(open("libopapi.so") || (open("libopapi_math.so") && open("libopapi_nn.so")))) {
    fail<DeviceError>(
        "the ascend back end needs Huawei's CANN on the library path, where CANN's "
        "set_env.sh puts it: ",
        dlerror());
  }
}

void* Libraries::find(const std::string& symbol) const {
  for (void* handle : handles_) {
    if (void* address = dlsym(handle, symbol.c_str())) return address;
  }
  fail<DeviceError>("the ascend back end needs CANN 8 or later, and this version has no ", symbol);
}

void Cann::fail(const std::string& function, const std::string& outcome, int status) const {
  const char* text = recent_error.call();
  const std::string what = message("ascend: ", function, " returned ", outcome, ": ",
                                   text != nullptr ? text : "CANN gave no reason");
  if (is_out_of_memory(status)) throw MemoryError(what);
  throw DeviceError(what);
}

void Cann::check(const std::string& function, int status) const {
  if (status != 0) fail(function, std::to_string(status), status);
}

}  // namespace rowkit::ascend

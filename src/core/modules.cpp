#include "core/modules.h"

#include <dlfcn.h>

#include "core/message.h"

namespace rowkit {
namespace {

/// Taken at load time, since a relative path would follow the working directory.
const std::filesystem::path library_folder = [] {
  Dl_info library{};
  dladdr(&library_folder, &library);
  return std::filesystem::absolute(library.dli_fname).parent_path();
}();

}  // namespace

std::filesystem::path own_module(std::string_view name) {
  return library_folder / message("librowkit_", name, ".so");
}

void* module_entry(std::string_view caller, const std::filesystem::path& module, const char* name) {
  // Never closed: tensors and exceptions may hold its code for as long as the process lives.
  void* library = dlopen(module.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) fail<DeviceError>(caller, ": ", dlerror());
  void* entry = dlsym(library, name);
  if (entry == nullptr) fail<DeviceError>(caller, ": ", module, " has no entry point named ", name);
  return entry;
}

}  // namespace rowkit

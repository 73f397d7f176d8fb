#include "rowkit/runtime.h"

#include <dlfcn.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "arguments.h"
#include "bindings.h"

namespace rowkit::python {
namespace {

// From PyTorch's stable C interface, 2.10 and later. Found at run time, so that rowkit is tied to
// no build of PyTorch.
int32_t (*torch_parallel_for)(int64_t, int64_t, int64_t, HostPool::Work, void*) = nullptr;
int32_t (*torch_get_num_threads)(uint32_t*) = nullptr;

constexpr HostPool kTorchPool{
    .size =
        [] {
          uint32_t count = 1;
          torch_get_num_threads(&count);
          return static_cast<int>(count);
        },
    .run = [](int64_t count, HostPool::Work work,
              void* context) { torch_parallel_for(0, count, 1, work, context); }};

template <class Function>
bool find_symbol(void* library, const char* name, Function*& function) {
  function = reinterpret_cast<Function*>(dlsym(library, name));
  return function != nullptr;
}

}  // namespace

void share_torch_threads() {
  static bool settled = false;
  static PyObject* const extension = PyUnicode_InternFromString("torch._C");
  if (settled) return;
  const nb::handle loaded = PyDict_GetItem(PyImport_GetModuleDict(), extension);
  if (!loaded.is_valid() || loaded.is_none()) return;
  settled = true;
  void* library = dlopen("libtorch_cpu.so", RTLD_NOW | RTLD_NOLOAD);
  if (library != nullptr && find_symbol(library, "torch_parallel_for", torch_parallel_for) &&
      find_symbol(library, "torch_get_num_threads", torch_get_num_threads)) {
    set_host_pool(&kTorchPool);
  }
}

void bind_runtime(nb::module_& module) {
  module.def(
      "set_num_threads",
      [](nb::handle count) { set_num_threads(to_integer({"set_num_threads", "count", count})); },
      any("count"), "Results do not depend on the count.");
  module.def(
      "get_num_threads",
      [] {
        share_torch_threads();
        return get_num_threads();
      },
      "The count that was set; else PyTorch's; else the usable CPUs, within OMP_NUM_THREADS.");
  module.def(
      "set_cache_limit",
      [](nb::handle bytes) { set_cache_limit(to_integer({"set_cache_limit", "nbytes", bytes})); },
      any("nbytes"), "Bounds the freed buffers that are kept for reuse.");
  module.def("cache_limit", cache_limit);
  module.def("cached_bytes", cached_bytes);
  module.def("empty_cache", empty_cache, "Gives back the freed buffers that are kept for reuse.");
  module.def("simd_targets", simd_targets,
             "The instruction sets that can be used here, best first.");
  module.def("simd_target", simd_target);
  module.def("set_simd_target", set_simd_target, nb::arg("name"));
  module.def(
      "synchronize", [] { run_released(kUnbounded, [] { synchronize(); }); },
      "Waits for every device in use, then raises a deferred error if there is one.");
  module.def("set_deferred_errors", set_deferred_errors, nb::arg("deferred"),
             "While set, no call on CUDA waits for its check of ids and offsets.");
  module.def("deferred_errors", deferred_errors);
  module.def("devices", [] {
    nb::list names;
    for (const Device device : devices()) names.append(to_string(device));
    return names;
  });
  module.def(
      "load_backend", [](const std::filesystem::path& path) { return message(load_backend(path)); },
      nb::arg("path"),
      "Loads a back-end module from an absolute path, and returns its kind of device.");
}

}  // namespace rowkit::python

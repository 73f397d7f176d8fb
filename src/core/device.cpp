// Which back ends are loaded, and which stream is current.
#include "rowkit/device.h"

#include <array>
#include <atomic>

#include "core/async_ops.h"
#include "core/backend.h"
#include "core/memory.h"
#include "core/message.h"
#include "core/modules.h"

namespace rowkit {
namespace {

constexpr std::array<std::string_view, 5> kKindNames{"cpu", "cuda", "ascend", "kunlun", "custom"};

/// By device kind. The CPU's entry is unused.
std::array<std::atomic<Backend*>, kKindNames.size()> modules;

thread_local const StreamGuard* innermost_guard = nullptr;
thread_local Caller this_caller;

Backend* find_backend(DeviceKind kind) {
  return kind == DeviceKind::cpu ? &cpu_backend() : modules.at(static_cast<size_t>(kind)).load();
}

Backend& load_own_module(DeviceKind kind) {
  const std::filesystem::path module = own_module(name_of(kind));
  if (!std::filesystem::exists(module)) {
    fail<DeviceError>("no back end is loaded for ", kind, ", and this build of rowkit has none");
  }
  load_backend(module);
  return *find_backend(kind);
}

}  // namespace

std::string_view name_of(DeviceKind kind) { return kKindNames.at(static_cast<size_t>(kind)); }

std::string to_string(Device device) {
  return device == Device{} ? "cpu" : message(device.kind, ':', device.index);
}

Backend& backend_of(Device device) {
  if (device == Device{}) return cpu_backend();
  Backend* backend = find_backend(device.kind);
  if (backend == nullptr) backend = &load_own_module(device.kind);
  if (device.index < 0 || device.index >= backend->device_count()) {
    fail<DeviceError>("there is no ", device, "; the devices are ", joined(devices()));
  }
  return *backend;
}

std::vector<Backend*> loaded_backends() {
  std::vector<Backend*> backends{&cpu_backend()};
  for (const auto& module : modules) {
    if (Backend* backend = module.load()) backends.push_back(backend);
  }
  return backends;
}

std::vector<Device> devices() {
  for (size_t kind = 1; kind < modules.size(); ++kind) {
    const std::filesystem::path module = own_module(kKindNames[kind]);
    if (modules[kind] != nullptr || !std::filesystem::exists(module)) continue;
    try {
      load_backend(module);
    } catch (const DeviceError&) {  // NOLINT(bugprone-empty-catch): using the device reports why
    }
  }
  std::vector<Device> all;
  for (const Backend* backend : loaded_backends()) {
    for (int i = 0; i < backend->device_count(); ++i) all.push_back({backend->kind(), i});
  }
  return all;
}

DeviceKind load_backend(const std::filesystem::path& module) {
  // A relative path would run whatever code lies in the working directory.
  if (!module.is_absolute()) {
    fail<ValueError>("load_backend: expected an absolute path, got ", module);
  }
  auto* entry = reinterpret_cast<decltype(&rowkit_backend)>(
      module_entry("load_backend", module, "rowkit_backend"));
  Backend* backend = entry(kBackendVersion);
  if (backend == nullptr) {
    fail<DeviceError>("load_backend: ", module, " was not built for version ", kBackendVersion,
                      " of the back-end interface");
  }
  const DeviceKind kind = backend->kind();
  Backend* present = find_backend(kind);
  if (present == nullptr)
    modules.at(static_cast<size_t>(kind)).compare_exchange_strong(present, backend);
  if (present != nullptr && present != backend) {
    fail<DeviceError>("load_backend: another back end already serves ", kind);
  }
  return kind;
}

std::shared_ptr<const Stream> create_stream(Device device) {
  Backend& backend = backend_of(device);
  return {new Stream{device, backend.create_stream(device)}, [&backend](const Stream* stream) {
            backend.destroy_stream(*stream);
            delete stream;
          }};
}

Stream current_stream(Device device) {
  if (device.is_cpu()) return {device};
  for (const StreamGuard* guard = innermost_guard; guard != nullptr; guard = guard->outer_) {
    if (guard->stream_.device == device) return guard->stream_;
  }
  return this_caller.stream.device == device ? this_caller.stream : Stream{device};
}

void set_caller(const Caller& caller) { this_caller = caller; }

const DeviceAllocator* callers_allocator(Device device) {
  return this_caller.stream.device == device ? this_caller.allocator : nullptr;
}

StreamGuard::StreamGuard(const Stream& stream) : stream_(stream), outer_(innermost_guard) {
  innermost_guard = this;
}

StreamGuard::~StreamGuard() { innermost_guard = outer_; }

void synchronize(Device device) {
  Backend& backend = backend_of(device);
  const Stream stream = current_stream(device);
  backend.synchronize(stream);
  if (AsyncOps* async = backend.async_ops()) async->raise_deferred(stream);
}

}  // namespace rowkit

#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace rowkit {

/// `custom` is for a back end that is maintained outside rowkit.
enum class DeviceKind : uint8_t { cpu, cuda, ascend, kunlun, custom };

std::string_view name_of(DeviceKind kind);

struct Device {
  DeviceKind kind = DeviceKind::cpu;
  int32_t index = 0;

  bool is_cpu() const { return kind == DeviceKind::cpu; }
  friend bool operator==(const Device&, const Device&) = default;
};

/// "cpu", "cuda:1", ...
std::string to_string(Device device);

/// The CPU, then each device of each back end that is loaded, or that came with rowkit and can
/// load.
std::vector<Device> devices();

/// Loads a back-end module from an absolute path and returns the kind of device that it serves.
/// Loading the same module again does nothing.
DeviceKind load_backend(const std::filesystem::path& module);

/// An ordered queue of work on one device. Calls on the CPU finish before they return.
struct Stream {
  Device device;
  /// The vendor's own handle; null is the device's default stream.
  void* handle = nullptr;
};

/// A new stream, which is drained and destroyed with its last owner.
std::shared_ptr<const Stream> create_stream(Device device);

/// The stream that this thread's calls use on `device`.
Stream current_stream(Device device);

/// Makes a stream current on its device, for this thread, until the guard goes out of scope.
class StreamGuard {
 public:
  explicit StreamGuard(const Stream& stream);
  ~StreamGuard();
  StreamGuard(const StreamGuard&) = delete;
  StreamGuard& operator=(const StreamGuard&) = delete;

 private:
  friend Stream current_stream(Device device);
  Stream stream_;
  const StreamGuard* outer_;
};

/// Memory from a framework, which may reuse it on the stream as soon as its last owner has gone.
class DeviceAllocator {
 public:
  virtual ~DeviceAllocator() = default;
  /// Aligned to 16 bytes or more. Null when there is no room.
  virtual std::shared_ptr<void> allocate(const Stream& stream, size_t bytes) const = 0;
};

/// The framework on whose behalf a thread calls rowkit on one device.
struct Caller {
  /// Current wherever no StreamGuard says otherwise.
  Stream stream;
  /// Takes the place of the buffer cache, and must outlive its use. Graph capture needs one.
  const DeviceAllocator* allocator = nullptr;
};

/// Holds for this thread until it is called again. `set_caller({})` ends it.
void set_caller(const Caller& caller);

/// Waits for all work on the current stream of `device`, then throws its deferred error, if any.
void synchronize(Device device);
/// The same for every device in use; on CUDA, for all of its streams.
void synchronize();

/// While set, for all threads, no call on CUDA waits for its check of ids and offsets. A bad one
/// gives zeros and blocks updates, until `synchronize` or a later call on the device throws.
void set_deferred_errors(bool deferred);
bool deferred_errors();

}  // namespace rowkit

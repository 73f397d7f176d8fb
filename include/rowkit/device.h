#pragma once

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

/// Waits for all work on the current stream of `device`.
void synchronize(Device device);

}  // namespace rowkit

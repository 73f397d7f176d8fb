// Allocation on any device, through the buffer cache.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "rowkit/device.h"

namespace rowkit {

/// Null unless this thread's Caller has one for the device.
const DeviceAllocator* callers_allocator(Device device);

/// Uninitialised, and never null; MemoryError when there is no room.
std::shared_ptr<void> allocate(Device device, int64_t bytes);

/// Cleared, on the device's current stream.
std::shared_ptr<void> allocate_zeros(Device device, int64_t bytes);

/// An uninitialised host array for the length of a call.
template <class T>
class Scratch {
 public:
  Scratch() = default;
  explicit Scratch(int64_t count) : memory_(allocate({}, count * int64_t{sizeof(T)})) {}

  T* data() const { return static_cast<T*>(memory_.get()); }
  T& operator[](int64_t i) const { return data()[i]; }

 private:
  std::shared_ptr<void> memory_;
};

}  // namespace rowkit

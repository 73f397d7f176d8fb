// The test device's addresses. They lie far above any that the host can map, so host code that
// follows one faults. The bytes behind them are on the heap, where AddressSanitizer watches them.
#pragma once

#include <cstddef>
#include <cstdint>

#include "rowkit/error.h"

namespace rowkit::test {

inline constexpr uintptr_t kDeviceBit = uintptr_t{1} << 54;

// NOLINTBEGIN(performance-no-int-to-ptr)

inline void* device_address(void* backing) {
  return reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(backing) | kDeviceBit);
}

inline std::byte* backing_of(const void* address) {
  const auto bits = reinterpret_cast<uintptr_t>(address);
  if ((bits & kDeviceBit) == 0) throw DeviceError("the test device was given a host address");
  return reinterpret_cast<std::byte*>(bits ^ kDeviceBit);
}

// NOLINTEND(performance-no-int-to-ptr)

}  // namespace rowkit::test

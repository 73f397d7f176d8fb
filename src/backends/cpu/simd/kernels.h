// What all kernels share. They are the inner loops, each compiled for every SIMD target. A getter
// picks the target and the variant once; the code above this folder then plans and walks memory
// with no knowledge of types or lanes.
#pragma once

#include <cstddef>
#include <cstdint>

namespace rowkit::cpu {

inline constexpr int64_t kLineBytes = 64;
/// A "padded" buffer has this much room past its end, which a kernel may read or overwrite.
inline constexpr int64_t kPadBytes = 256;

/// Streaming stores skip the read of the destination, and leave the result out of cache.
enum class Stores : uint8_t { cached, streaming };

/// Orders this thread's streaming stores. Each thread calls it before it reports its share done.
void finish_streaming();

/// An input, and what to prefetch while reading it: the input that will follow.
struct Run {
  Run() = default;
  Run(const std::byte* start) : data(start), next(start) {}
  Run(const std::byte* start, const std::byte* following) : data(start), next(following) {}

  Run operator+(int64_t bytes) const { return {data + bytes, next + bytes}; }

  const std::byte* data = nullptr;
  const std::byte* next = nullptr;
};

}  // namespace rowkit::cpu

// Host bytes that travel as kernel parameters, which a graph keeps a copy of and nobody waits for.
#include <cstring>

#include "backends/cuda/launch.cuh"

namespace rowkit::cuda {
namespace {

constexpr int64_t kParcelBytes = 3968;
/// Beyond this, one copy that may wait is cheaper than the launches.
constexpr int64_t kMostParcels = 16;

struct Parcel {
  std::array<std::byte, kParcelBytes> bytes;
};

ROWKIT_KERNEL void unpack_kernel(const __grid_constant__ Parcel parcel, std::byte* to,
                                 int64_t count) {
  for (int64_t i = thread_index(); i < count; i += thread_count()) to[i] = parcel.bytes[i];
}

}  // namespace

void upload(const Queue& queue, void* to, const void* host, int64_t bytes) {
  if (bytes > kMostParcels * kParcelBytes && !queue.is_capturing()) {
    check(cudaMemcpyAsync(to, host, static_cast<size_t>(bytes), cudaMemcpyHostToDevice,
                          queue.handle()),
          "cudaMemcpyAsync");
    // If the host's memory is pinned, the copy has not read it yet.
    return queue.wait();
  }
  for (int64_t done = 0; done < bytes; done += kParcelBytes) {
    const int64_t count = std::min(kParcelBytes, bytes - done);
    Parcel parcel{};
    std::memcpy(parcel.bytes.data(), static_cast<const std::byte*>(host) + done, count);
    launch(queue, unpack_kernel, grid_for(queue, count), parcel, static_cast<std::byte*>(to) + done,
           count);
  }
}

}  // namespace rowkit::cuda

#include "cuda/emulation/exact_memory.h"

#include <cstdlib>

#include "backends/cuda/runtime.h"

namespace emulation {
namespace {

using namespace rowkit;

class ExactMemory final : public DeviceAllocator {
 public:
  ExactMemory() { set_caller({{{DeviceKind::cuda, 0}}, this}); }

  std::shared_ptr<void> allocate(const Stream& stream, size_t bytes) const override {
    const cuda::OutsideCapture relaxed;
    void* data = nullptr;
    if (cudaMalloc(&data, bytes) != cudaSuccess) return nullptr;
    const std::shared_ptr<void> block(data, std::free);
    const auto hold_until_now = [stream, block](void* /*data*/ = nullptr) {
      const cuda::DeviceScope scope(stream.device);
      enqueue(static_cast<cudaStream_t>(stream.handle), [block] {});
    };
    hold_until_now();
    return {data, hold_until_now};
  }
};

const ExactMemory memory;

}  // namespace

const DeviceAllocator& exact_memory() { return memory; }

}  // namespace emulation

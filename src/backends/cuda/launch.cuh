// Launching kernels, and sharing their items among threads.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "backends/cuda/primitives.h"
#include "core/layout.h"
#include "core/memory.h"

#define ROWKIT_DEVICE __device__ __forceinline__
// Without the second bound, the assembler spills a few registers to gain a block.
#define ROWKIT_KERNEL __global__ __launch_bounds__(kThreads, 1)

namespace rowkit::cuda {

inline constexpr int kThreads = 256;
inline constexpr int kWarp = 32;
/// The loads that a thread issues before it uses the first.
inline constexpr int kInFlight = 4;

/// For kernels that loop over their items, so that any grid gives the same result. Several waves
/// of blocks even out the multiprocessors. `layers` is the grid's y.
inline dim3 grid_for(const Queue& queue, int64_t threads, int64_t layers = 1) {
  constexpr int64_t kBlocksPerMultiprocessor = 32;
  const int64_t most = ceil_div(queue.multiprocessors() * kBlocksPerMultiprocessor, layers);
  return {static_cast<unsigned>(std::clamp<int64_t>(ceil_div(threads, kThreads), 1, most)),
          static_cast<unsigned>(layers)};
}

template <class... Parameters, class... Arguments>
void launch(const Queue& queue, void (*kernel)(Parameters...), dim3 grid,
            const Arguments&... arguments) {
  static_assert((sizeof(Parameters) + ...) <= 4096, "too many bytes of kernel parameters");
  cudaLaunchConfig_t config{};
  config.gridDim = grid;
  config.blockDim = dim3(kThreads);
  config.stream = queue.handle();
  check(cudaLaunchKernelEx(&config, kernel, arguments...), "a kernel launch");
}

/// Part of a list, passed as a kernel parameter: block (x, y) works on `items[y]`.
template <class T>
struct Layers {
  static constexpr size_t kMost = 3584 / sizeof(T);
  std::array<T, kMost> items;
  /// The place of `items[0]` in the whole list.
  int64_t first;
};

/// Launches `kernel(layers, arguments...)` with up to `threads` for each item.
template <class T, class Kernel, class... Arguments>
void launch_layers(const Queue& queue, Kernel kernel, const std::vector<T>& items, int64_t threads,
                   const Arguments&... arguments) {
  for (size_t first = 0; first < items.size(); first += Layers<T>::kMost) {
    const size_t count = std::min(items.size() - first, Layers<T>::kMost);
    Layers<T> layers{{}, static_cast<int64_t>(first)};
    std::copy_n(items.data() + first, count, layers.items.begin());
    launch(queue, kernel, grid_for(queue, threads, static_cast<int64_t>(count)), layers,
           arguments...);
  }
}

ROWKIT_DEVICE int64_t thread_index() { return int64_t{blockIdx.x} * kThreads + threadIdx.x; }
ROWKIT_DEVICE int64_t thread_count() { return int64_t{gridDim.x} * kThreads; }

/// Starts an address on its way to the second-level cache, and holds no register meanwhile.
ROWKIT_DEVICE void prefetch([[maybe_unused]] const void* address) {
#ifdef __CUDA_ARCH__
  asm volatile("prefetch.global.L2 [%0];" : : "l"(address));
#endif
}

template <class T>
ROWKIT_DEVICE T lesser(T a, T b) {
  return a < b ? a : b;
}

/// The least s with 2^s >= count, or that of `most`, a power of two.
inline int shift_for(int64_t count, int most) {
  return std::countr_zero(
      std::bit_ceil(static_cast<unsigned>(std::clamp<int64_t>(count, 1, most))));
}

/// 2^shift neighbouring threads of a warp, which work on one item and take its branches together.
class Team {
 public:
  ROWKIT_DEVICE explicit Team(int shift) : shift_(shift) {}

  ROWKIT_DEVICE int size() const { return 1 << shift_; }
  ROWKIT_DEVICE int lane() const { return static_cast<int>(threadIdx.x) & (size() - 1); }
  ROWKIT_DEVICE int64_t index() const { return thread_index() >> shift_; }
  ROWKIT_DEVICE int64_t count() const { return thread_count() >> shift_; }

  /// Every lane gets the same bits.
  template <class T>
  ROWKIT_DEVICE T sum(T value) const {
    for (int step = size() / 2; step > 0; step /= 2) value += __shfl_xor_sync(mask(), value, step);
    return value;
  }

  template <class T>
  ROWKIT_DEVICE T of_first_lane(T value) const {
    return size() == 1 ? value : __shfl_sync(mask(), value, first_in_warp());
  }

 private:
  ROWKIT_DEVICE int first_in_warp() const { return static_cast<int>(threadIdx.x % kWarp) - lane(); }
  ROWKIT_DEVICE unsigned mask() const { return (~0U >> (kWarp - size())) << first_in_warp(); }

  int shift_;
};

/// Device memory for the kernels of one call. It may go once they are queued, since it is reused
/// only on the same stream.
class Workspace {
 public:
  explicit Workspace(const Queue& queue) : queue_(&queue) {}

  template <class T>
  T* array(int64_t count) {
    const int64_t bytes = count * int64_t{sizeof(T)};
    return static_cast<T*>(held_.emplace_back(allocate(queue_->device(), bytes)).get());
  }

  template <class T>
  T* copy_of(const std::vector<T>& items) {
    T* copy = array<T>(std::ssize(items));
    upload(*queue_, copy, items.data(), std::ssize(items) * int64_t{sizeof(T)});
    return copy;
  }

 private:
  const Queue* queue_;
  std::vector<std::shared_ptr<void>> held_;
};

}  // namespace rowkit::cuda

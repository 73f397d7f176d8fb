// The emulation catches planted faults, in kernels that it runs correctly without them.
#include <gtest/gtest.h>

#include <numeric>
#include <vector>

#include "backends/cuda/launch.cuh"

namespace rowkit::cuda {
namespace {

ROWKIT_KERNEL void mirror_kernel(int* values, bool has_barrier) {
  __shared__ std::array<int, kThreads> shared;
  shared[threadIdx.x] = values[threadIdx.x];
  if (has_barrier) __syncthreads();
  values[threadIdx.x] = shared[kThreads - 1 - threadIdx.x];
}

ROWKIT_KERNEL void clear_kernel(int* values, int last) {
  if (thread_index() <= last) values[thread_index()] = 0;
}

ROWKIT_KERNEL void team_kernel(int* values, int idle_thread) {
  if (thread_index() != idle_thread) values[threadIdx.x] = Team(2).sum(values[threadIdx.x]);
}

/// Runs one block on the numbers from `first` on.
template <class Kernel, class Argument>
std::vector<int> run(Kernel kernel, int count, int first, Argument argument) {
  std::vector<int> values(count);
  std::iota(values.begin(), values.end(), first);
  const Queue queue(Stream{{DeviceKind::cuda, 0}});
  launch(queue, kernel, dim3(1), values.data(), argument);
  queue.wait();
  return values;
}

TEST(Harness, ShowsAMissingBarrier) {
  const auto is_mirrored = [](int first, bool has_barrier) {
    std::vector<int> want(kThreads);
    std::iota(want.rbegin(), want.rend(), first);
    return run(mirror_kernel, kThreads, first, has_barrier) == want;
  };
  EXPECT_TRUE(is_mirrored(1000, true));
  EXPECT_FALSE(is_mirrored(2000, false));
  EXPECT_FALSE(is_mirrored(3000, false));
}

TEST(HarnessDeathTest, StopsAtAnIndexOutOfBounds) {
  EXPECT_EQ(run(clear_kernel, 5, 1, 4), std::vector(5, 0));
#ifdef __SANITIZE_ADDRESS__
  EXPECT_DEATH(run(clear_kernel, 5, 1, 5), "heap-buffer-overflow");
#else
  GTEST_SKIP() << "this build has no AddressSanitizer";
#endif
}

TEST(HarnessDeathTest, StopsAtAShuffleThatALaneMisses) {
  EXPECT_EQ(run(team_kernel, kThreads, 0, -1).at(37), 36 + 37 + 38 + 39);
  EXPECT_DEATH(run(team_kernel, kThreads, 0, 37), "never reach");
}

}  // namespace
}  // namespace rowkit::cuda

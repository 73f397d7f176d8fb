// A thread takes a fiber of its own only when it has to wait, so most kernels run as plain loops.
#include "cuda/emulation/grid.h"

#include <cstdio>
#include <cstdlib>
#include <deque>
#include <vector>

#include "cuda/emulation/fiber.h"

dim3 threadIdx, blockIdx, gridDim;

namespace emulation {
namespace {

constexpr unsigned kWarp = 32;

struct Parked {
  Fiber* fiber;
  unsigned thread;
};

struct Lane {
  /// Of the shuffle that it waits in; else 0.
  unsigned mask = 0;
  int source = 0;
  uint64_t given = 0;
  uint64_t taken = 0;
  Fiber* fiber = nullptr;
};

struct Block {
  const std::function<void()>* thread = nullptr;
  unsigned size = 0;
  bool reversed = false;
  unsigned started = 0;
  unsigned finished = 0;
  Fiber* running = nullptr;
  std::deque<Fiber> fibers;
  std::vector<Fiber*> idle;
  std::vector<Parked> at_barrier;
  /// Of the predicates at the barrier that is filling, and at the one before.
  bool any_arrived_true = false;
  bool any_released_true = false;
  /// A stack, so that released threads get further ahead.
  std::vector<Parked> ready;
  std::array<Lane, 1024> lanes;
  /// By warp: the lanes that wait in a shuffle.
  std::array<unsigned, kWarp> shuffling{};
};

Block& block = *new Block;

[[noreturn]] void die(const char* reason) {
  std::fprintf(stderr, "CUDA emulation: %s, in block (%u, %u)\n", reason, blockIdx.x, blockIdx.y);
  std::abort();
}

void run_threads() {
  while (true) {
    while (block.started < block.size) {
      threadIdx.x = block.reversed ? block.size - 1 - block.started : block.started;
      ++block.started;
      (*block.thread)();
      ++block.finished;
    }
    block.idle.push_back(block.running);
    block.running->yield();
  }
}

void run_block() {
  block.started = block.finished = 0;
  while (block.finished < block.size) {
    if (!block.ready.empty()) {
      block.running = block.ready.back().fiber;
      threadIdx.x = block.ready.back().thread;
      block.ready.pop_back();
    } else if (block.started < block.size) {
      if (block.idle.empty()) block.idle.push_back(&block.fibers.emplace_back(run_threads));
      block.running = block.idle.back();
      block.idle.pop_back();
    } else if (block.at_barrier.size() == block.size) {
      block.ready.swap(block.at_barrier);
      block.any_released_true = std::exchange(block.any_arrived_true, false);
      continue;
    } else {
      die("some threads wait at a barrier or a shuffle that others never reach");
    }
    block.running->resume();
  }
}

}  // namespace

void run_grid(const cudaLaunchConfig_t& config, const std::function<void()>& thread) {
  block.thread = &thread;
  block.size = config.blockDim.x;
  block.reversed = !block.reversed;
  gridDim = config.gridDim;
  const unsigned count = gridDim.x * gridDim.y;
  for (unsigned i = 0; i < count; ++i) {
    const unsigned index = block.reversed ? count - 1 - i : i;
    blockIdx = {index % gridDim.x, index / gridDim.x};
    run_block();
  }
}

uint64_t shuffle(unsigned mask, uint64_t value, int source) {
  const unsigned self = threadIdx.x % kWarp;
  const unsigned first = threadIdx.x - self;
  if ((mask >> self & 1) == 0 || (mask >> source & 1) == 0) die("a shuffle leaves its mask");
  Lane* lanes = &block.lanes.at(first);
  lanes[self] = {mask, source, value, 0, block.running};
  unsigned& waiting = block.shuffling.at(first / kWarp);
  waiting |= 1U << self;
  if ((waiting & mask) != mask) {
    block.running->yield();
    return lanes[self].taken;
  }
  waiting &= ~mask;
  for (unsigned rest = mask; rest != 0; rest &= rest - 1) {
    const auto lane = static_cast<unsigned>(std::countr_zero(rest));
    if (lanes[lane].mask != mask) die("the lanes of a shuffle disagree on its mask");
    lanes[lane].taken = lanes[lanes[lane].source].given;
    if (lane != self) block.ready.push_back({lanes[lane].fiber, first + lane});
  }
  return lanes[self].taken;
}

}  // namespace emulation

int __syncthreads_or(int predicate) {  // NOLINT(bugprone-reserved-identifier)
  using emulation::block;
  block.any_arrived_true |= predicate != 0;
  block.at_barrier.push_back({block.running, threadIdx.x});
  block.running->yield();
  return block.any_released_true ? 1 : 0;
}

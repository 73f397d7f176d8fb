#include "backends/cuda/faults.h"

#include <atomic>
#include <map>

#include "core/message.h"

namespace rowkit::cuda {
namespace {

struct Registry {
  std::mutex mutex;
  std::map<int32_t, Faults*> by_device;
};

Registry& registry() {
  static auto* const all = new Registry;
  return *all;
}

/// With unified addressing, which every 64-bit Linux has, the device uses the same pointer.
template <class T>
T* shared_with_device() {
  void* memory = nullptr;
  check(cudaHostAlloc(&memory, sizeof(T), cudaHostAllocMapped), "cudaHostAlloc");
  return new (memory) T{};
}

[[noreturn]] void throw_fault(const Fault& fault) {
  constexpr std::string_view kLate = " (found on the device; updates were skipped since that call)";
  const char* op = fault.op.data();
  if (fault.kind == FaultKind::id) {
    fail<IndexError>(op, ": ids[", fault.position, "] is ", fault.value, ", outside the table's ",
                     fault.limit, " rows", kLate);
  }
  if (fault.kind == FaultKind::length) {
    fail<ValueError>(op,
                     ": lengths has a negative entry, or does not add up to the number of ids, ",
                     fault.limit, kLate);
  }
  fail<ValueError>(op, ": offsets[", fault.position, "] is ", fault.value,
                   ", expected offsets that start at 0, never fall, and end at the number of ids, ",
                   fault.limit, kLate);
}

}  // namespace

Faults& Faults::of(const Queue& queue) {
  const std::scoped_lock lock(registry().mutex);
  Faults*& faults = registry().by_device[queue.device().index];
  if (faults == nullptr) faults = new Faults;
  return *faults;
}

Faults* Faults::find(Device device) {
  const std::scoped_lock lock(registry().mutex);
  return registry().by_device[device.index];
}

Faults::Faults() {
  const OutsideCapture relaxed;
  check(cudaStreamCreateWithFlags(&own_stream_, cudaStreamNonBlocking), "cudaStreamCreate");
  check(cudaMalloc(reinterpret_cast<void**>(&blocked_), sizeof(int)), "cudaMalloc");
  report_ = shared_with_device<FaultReport>();
  unblock();
}

void Faults::unblock() {
  check(cudaMemsetAsync(blocked_, 0, sizeof(int), own_stream_), "cudaMemsetAsync");
  check(cudaStreamSynchronize(own_stream_), "cudaStreamSynchronize");
}

void Faults::raise(const Queue& queue) {
  if (queue.is_capturing()) return;
  const std::scoped_lock lock(mutex_);
  if (!has_report()) return;
  check(cudaDeviceSynchronize(), "cudaDeviceSynchronize");
  std::atomic_thread_fence(std::memory_order_acquire);
  const Fault fault = report_->fault;
  report_->ready = 0;
  unblock();
  throw_fault(fault);
}

Verdict Faults::borrow_verdict() {
  const std::scoped_lock lock(mutex_);
  Verdict verdict;
  if (spare_.empty()) {
    const OutsideCapture relaxed;
    verdict.failed = shared_with_device<int>();
    check(cudaEventCreateWithFlags(&verdict.done, cudaEventDisableTiming), "cudaEventCreate");
  } else {
    verdict = spare_.back();
    spare_.pop_back();
  }
  *verdict.failed = 0;
  return verdict;
}

void Faults::give_back(const Verdict& verdict) {
  const std::scoped_lock lock(mutex_);
  spare_.push_back(verdict);
}

}  // namespace rowkit::cuda

#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>

#include "backends/cuda/sort.h"
#include "core/memory.h"

namespace rowkit::cuda {
namespace {

/// CUB is called twice: without storage to learn how much it needs, and then with it.
template <class Run>
void with_storage(const Queue& queue, std::string_view what, const Run& run) {
  size_t bytes = 0;
  check(run(nullptr, bytes), what);
  const auto storage = allocate(queue.device(), static_cast<int64_t>(bytes));
  check(run(storage.get(), bytes), what);
}

}  // namespace

void sort_pairs(const Queue& queue, const uint64_t* keys, const uint32_t* values, int32_t count,
                int key_bits, uint64_t* sorted_keys, uint32_t* sorted_values) {
  with_storage(queue, "CUB's sort", [&](void* storage, size_t& bytes) {
    return cub::DeviceRadixSort::SortPairs(storage, bytes, keys, sorted_keys, values, sorted_values,
                                           count, 0, key_bits, queue.handle());
  });
}

void inclusive_sum(const Queue& queue, int64_t* values, int64_t count) {
  with_storage(queue, "CUB's scan", [&](void* storage, size_t& bytes) {
    return cub::DeviceScan::InclusiveSum(storage, bytes, values, count, queue.handle());
  });
}

}  // namespace rowkit::cuda

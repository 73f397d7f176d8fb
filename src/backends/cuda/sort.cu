#include <thrust/iterator/counting_iterator.h>

#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>
#include <cub/device/device_select.cuh>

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

template <class Key>
struct IsStart {
  const Key* keys;
  int32_t count;

  __device__ bool operator()(int32_t i) const {
    return i == 0 || i == count || keys[i] != keys[i - 1];
  }
};

}  // namespace

template <class Key>
void sort_pairs(const Queue& queue, Pairs<Key> from, Pairs<Key> to, int32_t count, int key_bits) {
  with_storage(queue, "CUB's sort", [&](void* storage, size_t& bytes) {
    return cub::DeviceRadixSort::SortPairs(storage, bytes, from.keys, to.keys, from.values,
                                           to.values, count, 0, key_bits, queue.handle());
  });
}

template <class Key>
void find_starts(const Queue& queue, const Key* keys, int32_t count, int32_t* starts,
                 int32_t* entries) {
  with_storage(queue, "CUB's selection", [&](void* storage, size_t& bytes) {
    return cub::DeviceSelect::If(storage, bytes, thrust::counting_iterator<int32_t>(0), starts,
                                 entries, count + 1, IsStart<Key>{keys, count}, queue.handle());
  });
}

template void sort_pairs(const Queue&, Pairs<uint32_t>, Pairs<uint32_t>, int32_t, int);
template void sort_pairs(const Queue&, Pairs<uint64_t>, Pairs<uint64_t>, int32_t, int);
template void find_starts(const Queue&, const uint32_t*, int32_t, int32_t*, int32_t*);
template void find_starts(const Queue&, const uint64_t*, int32_t, int32_t*, int32_t*);

void inclusive_sum(const Queue& queue, int64_t* values, int64_t count) {
  with_storage(queue, "CUB's scan", [&](void* storage, size_t& bytes) {
    return cub::DeviceScan::InclusiveSum(storage, bytes, values, count, queue.handle());
  });
}

}  // namespace rowkit::cuda

// In place of CUB, which does not run in the emulation.
#include "backends/cuda/sort.h"

#include <algorithm>
#include <numeric>
#include <vector>

namespace rowkit::cuda {

template <class Key>
void sort_pairs(const Queue& queue, Pairs<Key> from, Pairs<Key> to, int32_t count, int key_bits) {
  const auto sort = [=] {
    // The sorted bits of each key, then its place, which makes the order stable.
    std::vector<std::pair<uint64_t, int32_t>> order(count);
    for (int32_t i = 0; i < count; ++i) order[i] = {uint64_t{from.keys[i]} << (64 - key_bits), i};
    std::sort(order.begin(), order.end());  // NOLINT(modernize-use-ranges): slow under sanitizers
    for (int32_t i = 0; i < count; ++i) {
      to.keys[i] = from.keys[order[i].second];
      to.values[i] = from.values[order[i].second];
    }
  };
  check(emulation::enqueue(queue.handle(), sort), "the sort");
}

template <class Key>
void find_starts(const Queue& queue, const Key* keys, int32_t count, int32_t* starts,
                 int32_t* entries) {
  const auto select = [=] {
    *entries = 0;
    for (int32_t i = 0; i <= count; ++i) {
      if (i == 0 || i == count || keys[i] != keys[i - 1]) starts[(*entries)++] = i;
    }
  };
  check(emulation::enqueue(queue.handle(), select), "the selection");
}

template void sort_pairs(const Queue&, Pairs<uint32_t>, Pairs<uint32_t>, int32_t, int);
template void sort_pairs(const Queue&, Pairs<uint64_t>, Pairs<uint64_t>, int32_t, int);
template void find_starts(const Queue&, const uint32_t*, int32_t, int32_t*, int32_t*);
template void find_starts(const Queue&, const uint64_t*, int32_t, int32_t*, int32_t*);

void inclusive_sum(const Queue& queue, int64_t* values, int64_t count) {
  const auto scan = [=] { std::inclusive_scan(values, values + count, values); };
  check(emulation::enqueue(queue.handle(), scan), "the scan");
}

}  // namespace rowkit::cuda

// In place of CUB, which does not run in the emulation.
#include "backends/cuda/sort.h"

#include <algorithm>
#include <numeric>
#include <vector>

namespace rowkit::cuda {

void sort_pairs(const Queue& queue, const uint64_t* keys, const uint32_t* values, int32_t count,
                int key_bits, uint64_t* sorted_keys, uint32_t* sorted_values) {
  const auto sort = [=] {
    // The sorted bits of each key, then its place, which makes the order stable.
    std::vector<std::pair<uint64_t, int32_t>> order(count);
    for (int32_t i = 0; i < count; ++i) order[i] = {keys[i] << (64 - key_bits), i};
    std::sort(order.begin(), order.end());  // NOLINT(modernize-use-ranges): slow under sanitizers
    for (int32_t i = 0; i < count; ++i) {
      sorted_keys[i] = keys[order[i].second];
      sorted_values[i] = values[order[i].second];
    }
  };
  check(emulation::enqueue(queue.handle(), sort), "the sort");
}

void inclusive_sum(const Queue& queue, int64_t* values, int64_t count) {
  const auto scan = [=] { std::inclusive_scan(values, values + count, values); };
  check(emulation::enqueue(queue.handle(), scan), "the scan");
}

}  // namespace rowkit::cuda

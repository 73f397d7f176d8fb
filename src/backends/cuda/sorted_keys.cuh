// Keys that have been sorted into runs of equal ones.
#pragma once

#include <limits>

#include "backends/cuda/rows.cuh"
#include "backends/cuda/sort.h"
#include "core/message.h"

namespace rowkit::cuda {

struct SortedKeys {
  /// The number of sorted positions.
  int64_t size;
  /// By position. Keys of up to 31 bits are int32.
  Integers keys;
  /// By position: the value that came with the key.
  const uint32_t* slots;
  /// By run, and one more.
  const int32_t* starts;
  /// The length of `starts`.
  const int32_t* entries;

  /// Of runs.
  ROWKIT_DEVICE int64_t count() const { return *entries - 1; }
  ROWKIT_DEVICE uint64_t key_at(int64_t position) const {
    return static_cast<uint64_t>(keys[position]);
  }

  /// The number of runs for which `holds(start)`, which is true up to some run and false after.
  template <class Predicate>
  ROWKIT_DEVICE int64_t count_while(const Predicate& holds) const {
    int64_t low = 0;
    for (int64_t high = count(); low < high;) {
      const int64_t middle = (low + high) / 2;
      if (holds(starts[middle])) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    return low;
  }

  ROWKIT_DEVICE int64_t run_at(int64_t position) const {
    return count_while([&](int32_t start) { return start <= position; }) - 1;
  }
};

/// `write(pairs)` queues the writing of `size` pairs, whose values lie right behind their keys.
/// Keys that agree in their lowest `bits` bits must be equal. With 0 bits, they are int64 and
/// already ascend.
template <class Write>
SortedKeys sort_keys(const Queue& queue, Workspace& workspace, int64_t size, int bits,
                     const Write& write) {
  if (size >= std::numeric_limits<int32_t>::max()) {
    fail<DeviceError>("there are ", size, " ids to sort, expected fewer than 2^31 - 1 on CUDA");
  }
  const auto sort_as = [&](auto type) {
    using Key = decltype(type);
    const auto new_pairs = [&] {
      constexpr int64_t kPairBytes = sizeof(Key) + sizeof(uint32_t);
      auto* keys = reinterpret_cast<Key*>(workspace.array<std::byte>(size * kPairBytes));
      return Pairs<Key>{keys, reinterpret_cast<uint32_t*>(keys + size)};
    };
    const Pairs<Key> unsorted = new_pairs();
    const Pairs<Key> sorted = bits == 0 ? unsorted : new_pairs();
    auto* starts = workspace.array<int32_t>(size + 2);
    int32_t* entries = starts + size + 1;
    write(unsorted);
    if (bits > 0) sort_pairs(queue, unsorted, sorted, static_cast<int32_t>(size), bits);
    find_starts(queue, sorted.keys, static_cast<int32_t>(size), starts, entries);
    return SortedKeys{size, {sorted.keys, sizeof(Key) == 8}, sorted.values, starts, entries};
  };
  return bits > 0 && bits < 32 ? sort_as(uint32_t{}) : sort_as(uint64_t{});
}

}  // namespace rowkit::cuda

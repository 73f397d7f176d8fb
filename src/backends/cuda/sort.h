// All that rowkit takes from CUB. The host emulation puts the standard library in its place.
#pragma once

#include <cstdint>

#include "backends/cuda/runtime.h"

namespace rowkit::cuda {

/// Key is uint32_t or uint64_t.
template <class Key>
struct Pairs {
  Key* keys;
  uint32_t* values;
};

/// Sorts stably by the lowest `key_bits` bits. `count` is positive, and the arrays do not overlap.
template <class Key>
void sort_pairs(const Queue& queue, Pairs<Key> from, Pairs<Key> to, int32_t count, int key_bits);

/// Writes the position at which each run of equal keys starts, then `count`, and to `entries` the
/// number of all these.
template <class Key>
void find_starts(const Queue& queue, const Key* keys, int32_t count, int32_t* starts,
                 int32_t* entries);

/// In place.
void inclusive_sum(const Queue& queue, int64_t* values, int64_t count);

}  // namespace rowkit::cuda

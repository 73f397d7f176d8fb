// All that rowkit takes from CUB. The host emulation puts the standard library in its place.
#pragma once

#include <cstdint>

#include "backends/cuda/runtime.h"

namespace rowkit::cuda {

/// Sorts stably by the lowest `key_bits` bits. `count` is positive, and the arrays do not overlap.
void sort_pairs(const Queue& queue, const uint64_t* keys, const uint32_t* values, int32_t count,
                int key_bits, uint64_t* sorted_keys, uint32_t* sorted_values);

/// In place.
void inclusive_sum(const Queue& queue, int64_t* values, int64_t count);

}  // namespace rowkit::cuda

// Consecutive intervals, such as the bags of a batch or the shards of a table.
#pragma once

#include "backends/cuda/launch.cuh"

namespace rowkit::cuda {

/// Interval i has the positions from offsets[i] up to offsets[i + 1], and may be empty.
struct Intervals {
  const int64_t* offsets;
  int64_t count;

  ROWKIT_DEVICE int64_t begin() const { return offsets[0]; }
  ROWKIT_DEVICE int64_t end() const { return offsets[count]; }

  /// The interval that holds a position, which one must. The search takes longer the further that
  /// is from `guess`.
  ROWKIT_DEVICE int64_t holding(int64_t position, int64_t guess) const {
    int64_t low = guess;
    int64_t high = guess + 1;
    for (int64_t reach = 1; offsets[low] > position; reach *= 4) {
      high = low;
      low -= lesser(reach, low);
    }
    for (int64_t reach = 1; offsets[high] <= position; reach *= 4) {
      low = high;
      high = lesser(high + reach, count);
    }
    while (high - low > 1) {
      const int64_t middle = (low + high) / 2;
      (offsets[middle] <= position ? low : high) = middle;
    }
    return low;
  }

  /// The same, from the guess that all are equally long.
  ROWKIT_DEVICE int64_t holding(int64_t position) const {
    const float share =
        (static_cast<float>(position - begin()) + 0.5F) / static_cast<float>(end() - begin());
    const auto guess = static_cast<int64_t>(share * static_cast<float>(count));
    return holding(position, lesser(guess, count - 1));
  }
};

}  // namespace rowkit::cuda

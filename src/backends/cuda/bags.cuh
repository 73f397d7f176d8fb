// The bags of one feature, as kernels see them.
#pragma once

#include <cmath>

#include "backends/cuda/intervals.cuh"
#include "backends/cuda/rows.cuh"

namespace rowkit::cuda {

inline Intervals intervals_of(const Bags& bags) {
  return {bags.offsets.data<int64_t>(), bags.count()};
}

/// About how many ids each of some features has. Windows share their batch's ids.
inline int64_t usual_id_count(const Bags& bags, int64_t ids, size_t features) {
  return bags.windowed ? ceil_div(ids, static_cast<int64_t>(features)) : ids;
}

__host__ ROWKIT_DEVICE bool divides_by_count(PoolMode mode) {
  return mode == PoolMode::mean || mode == PoolMode::sqrt;
}

/// What a bag's sum is divided by.
template <class V>
ROWKIT_DEVICE V bag_divisor(PoolMode mode, int64_t members) {
  if (members == 0 || !divides_by_count(mode)) return 1;
  return mode == PoolMode::mean ? static_cast<V>(members) : std::sqrt(static_cast<V>(members));
}

/// The type of `PoolJob::winners`.
template <class T>
using Winner = std::make_signed_t<Bits<Computed<T>>>;

}  // namespace rowkit::cuda

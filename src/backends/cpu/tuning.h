// Choices that depend on the size of the work and of the processor's caches. None changes a result.
#pragma once

#include <unistd.h>

#include <algorithm>
#include <cstdint>

#include "backends/cpu/simd/kernels.h"
#include "core/layout.h"

namespace rowkit::cpu {

/// Stream a result only if the call touches well more than the last-level cache holds: until then,
/// the result's reader finds it there. Virtual machines report a whole socket's cache, hence the
/// cap.
inline Stores stores_for(int64_t touched_bytes) {
  constexpr int64_t kLeast = int64_t{8} << 20;
  constexpr int64_t kMost = int64_t{48} << 20;
  if (touched_bytes <= kLeast) return Stores::cached;
  static const int64_t limit =
      std::clamp<int64_t>(sysconf(_SC_LEVEL3_CACHE_SIZE) / 2 * 3, kLeast, kMost);
  return touched_bytes > limit ? Stores::streaming : Stores::cached;
}

inline constexpr int64_t kNearCacheBytes = int64_t{256} << 10;

/// How many rows ahead to prefetch, to keep the core's queue of misses full; 0 if the rows stay in
/// its second-level cache anyway, beside the result.
inline int64_t prefetch_distance(int64_t row_bytes, int64_t table_bytes) {
  constexpr int64_t kLinesInFlight = 256;
  static const int64_t near =
      std::clamp<int64_t>(sysconf(_SC_LEVEL2_CACHE_SIZE) / 2, kNearCacheBytes, 4 * kNearCacheBytes);
  if (table_bytes <= near || row_bytes == 0) return 0;
  return std::max<int64_t>(kLinesInFlight / ceil_div(row_bytes, kLineBytes), 2);
}

/// How many ids to check at a time, so that they are still in the nearest cache when they are used.
inline constexpr int64_t kIdsInCache = 2048;

/// What reaching one scattered row costs, in the bytes that could be streamed meanwhile.
inline int64_t row_cost(int64_t row_bytes) { return 2 * row_bytes + 2 * kLineBytes; }

/// The same, if the table may be in a near cache.
inline int64_t row_cost(int64_t row_bytes, int64_t table_bytes) {
  return table_bytes <= kNearCacheBytes ? 2 * row_bytes + kLineBytes / 2 : row_cost(row_bytes);
}

}  // namespace rowkit::cpu

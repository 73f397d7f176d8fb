// Work on the host's threads. Nothing here may be nested.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>

#include "rowkit/runtime.h"

namespace rowkit {

/// Refers to a callable without owning it, and so without allocating.
template <class... Args>
class Callback {
 public:
  template <class F>
  Callback(const F& callable)
      : callable_(&callable),
        call_([](const void* f, Args... args) { (*static_cast<const F*>(f))(args...); }) {}

  void operator()(Args... args) const { call_(callable_, args...); }

 private:
  const void* callable_;
  void (*call_)(const void*, Args...);
};

/// How many threads to use for work that takes as long as moving `bytes` through the cache.
inline int threads_for(int64_t bytes) {
  constexpr int64_t kBytesPerThread = int64_t{160} << 10;
  if (bytes < 2 * kBytesPerThread) return 1;
  return static_cast<int>(std::min<int64_t>(get_num_threads(), bytes / kBytesPerThread));
}

/// Calls `share(i)` once for each i in [0, shares), in parallel where threads are free, and
/// rethrows the first exception. Subnormals are honoured there, whatever mode a framework has set.
void run_shares(int shares, Callback<int> share);

/// Calls `range(begin, end)` on equal parts of [0, count). The same thread tends to get the same
/// part in the next call, and to find it in its cache.
template <class F>
void parallel_ranges(int64_t count, int threads, const F& range) {
  const auto shares = static_cast<int>(std::min<int64_t>(threads, count));
  if (shares == 1) return run_shares(1, [&](int) { range(int64_t{0}, count); });
  run_shares(shares, [&](int i) {
    const auto edge = [&](int64_t k) { return count / shares * k + std::min(k, count % shares); };
    range(edge(i), edge(i + 1));
  });
}

/// Calls `task(index, share)` for each index in [0, count), on whichever share is free: for tasks
/// of unequal cost. No two tasks run at once with the same `share`, which is below `threads`.
template <class F>
void parallel_tasks(int64_t count, int threads, const F& task) {
  std::atomic<int64_t> next = 0;
  run_shares(static_cast<int>(std::min<int64_t>(threads, count)), [&](int share) {
    for (int64_t i = next++; i < count; i = next++) task(i, share);
  });
}

}  // namespace rowkit

// Work on the host's threads. Work that is started from within a share stays on its thread.
#pragma once

#include <algorithm>

#include <cstdint>
#include <span>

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
int threads_for(int64_t bytes);

/// While one that is `active` lives, the work that this thread starts stays on it.
class OneThread {
 public:
  explicit OneThread(bool active);
  ~OneThread();
  OneThread(const OneThread&) = delete;
  OneThread& operator=(const OneThread&) = delete;

 private:
  bool outer_;
};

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

/// Enough tasks for the threads to even out, and few enough that starting one costs nothing.
constexpr int64_t task_count(int threads) { return threads == 1 ? 1 : int64_t{8} * threads; }

/// Calls `task(index, share)` for each index in [0, count): for tasks of unequal cost. Each share
/// starts on its own equal part, as in `parallel_ranges`, and then helps the others. No two tasks
/// run at once with the same `share`, which is below `threads`.
void parallel_tasks(int64_t count, int threads, Callback<int64_t, int> task);

/// Calls `job(i)` for each cost, in bytes moved. Small jobs take a thread each, and a job that
/// would hold up the others runs alone, free to use all of the threads itself.
void run_jobs(std::span<const int64_t> costs, Callback<size_t> job);

}  // namespace rowkit

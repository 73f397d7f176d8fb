#include "core/parallel.h"

#include <pthread.h>
#include <pthreadpool.h>
#include <sched.h>

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <exception>
#include <numeric>
#include <vector>

#include "core/float_mode.h"
#include "core/message.h"

namespace rowkit {
namespace {

std::atomic<int> chosen_threads = 0;
std::atomic<const HostPool*> host_pool = nullptr;
/// 0 until first needed.
std::atomic<int> known_cpus = 0;
std::atomic<int> known_default = 0;
/// An OpenMP pool that the parent has used hangs in a forked child.
std::atomic<bool> forked = false;

thread_local bool in_share = false;

/// `own_pool` and its size belong to whichever thread sets `own_pool_busy`.
std::atomic_flag own_pool_busy;
pthreadpool_t own_pool = nullptr;
int own_pool_size = 0;

/// The child has none of the pool's threads, so the pool can be neither used nor destroyed.
void forget_parents_threads() {
  forked = true;
  known_cpus = 0;
  known_default = 0;
  own_pool = nullptr;
  own_pool_size = 0;
  own_pool_busy.clear();
}

[[maybe_unused]] const int fork_handler = pthread_atfork(nullptr, nullptr, forget_parents_threads);

int usable_cpus() {
  if (known_cpus == 0) {
    cpu_set_t cpus;
    known_cpus = sched_getaffinity(0, sizeof cpus, &cpus) == 0 ? CPU_COUNT(&cpus) : kMaxThreads;
  }
  return known_cpus;
}

int default_threads() {
  if (known_default == 0) {
    const char* text = std::getenv("OMP_NUM_THREADS");
    const int64_t asked = text == nullptr ? 0 : std::strtoll(text, nullptr, 10);
    known_default = asked > 0 && asked < usable_cpus() ? static_cast<int>(asked) : usable_cpus();
  }
  return known_default;
}

using Clock = std::chrono::steady_clock;

/// A pool waits for each of its workers. When other programs hold the cores, that wait is a time
/// slice, far longer than a short job. After a few such waits in a row, short jobs stay on the
/// calling thread for a while.
class Congestion {
 public:
  static void record(Clock::time_point now, Clock::duration waited) {
    using std::chrono_literals::operator""ms;
    if (waited < 1ms) {
      stalls_ = 0;
    } else if (++stalls_ >= kStallsInARow) {
      clear_at_ = now + std::min<Clock::duration>(kPauseFactor * waited, 500ms);
    }
  }
  static void forget() { stalls_ = 0; }
  static bool holds_back(int64_t bytes) {
    return stalls_ >= kStallsInARow && bytes < kShortJobBytes && Clock::now() < clear_at_.load();
  }

 private:
  static constexpr int kStallsInARow = 3;
  static constexpr int kPauseFactor = 32;
  static constexpr int64_t kShortJobBytes = int64_t{256} << 20;
  static inline std::atomic<int64_t> stalls_ = 0;
  static inline std::atomic<Clock::time_point> clear_at_;
};

class Job {
 public:
  explicit Job(Callback<int> share) : share_(share) {}

  static void run_range(int64_t begin, int64_t end, void* context) {
    Job& job = *static_cast<Job*>(context);
    const SubnormalsHonoured mode;
    const Clock::time_point start = Clock::now();
    in_share = true;
    try {
      for (int64_t i = begin; i < end; ++i) job.share_(static_cast<int>(i));
    } catch (...) {
      if (!job.failed_.test_and_set()) job.error_ = std::current_exception();
    }
    in_share = false;
    job.busy_ += (Clock::now() - start).count();
  }

  static void run_one(void* context, size_t i) {
    run_range(static_cast<int64_t>(i), static_cast<int64_t>(i) + 1, context);
  }

  void finish() const {
    const Clock::time_point now = Clock::now();
    Congestion::record(now, now - start_ - Clock::duration(busy_));
    if (error_) std::rethrow_exception(error_);
  }

 private:
  Callback<int> share_;
  Clock::time_point start_ = Clock::now();
  /// What the shares took, added up.
  std::atomic<Clock::rep> busy_ = 0;
  std::atomic_flag failed_;
  std::exception_ptr error_;
};

/// If another caller has the pool, its cores are taken anyway, so the job runs on this thread.
void run_on_own_pool(int workers, int shares, Job& job) {
  if (own_pool_busy.test_and_set()) return Job::run_range(0, shares, &job);
  if (own_pool_size != workers) {
    pthreadpool_destroy(own_pool);
    own_pool = pthreadpool_create(static_cast<size_t>(workers));
    own_pool_size = workers;
  }
  pthreadpool_parallelize_1d(own_pool, Job::run_one, &job, static_cast<size_t>(shares), 0);
  own_pool_busy.clear();
}

}  // namespace

void set_num_threads(int64_t count) {
  if (count < 1 || count > kMaxThreads) {
    fail<ValueError>("set_num_threads: expected a count from 1 to ", kMaxThreads, ", got ", count);
  }
  chosen_threads = static_cast<int>(count);
  Congestion::forget();
}

int get_num_threads() {
  if (const int chosen = chosen_threads) return chosen;
  if (const HostPool* host = host_pool) return std::clamp(host->size(), 1, kMaxThreads);
  return default_threads();
}

void set_host_pool(const HostPool* pool) {
  host_pool = pool;
  Congestion::forget();
}

int threads_for(int64_t bytes) {
  constexpr int64_t kBytesPerThread = int64_t{384} << 10;
  if (bytes < 2 * kBytesPerThread || in_share || Congestion::holds_back(bytes)) return 1;
  return static_cast<int>(std::min<int64_t>(get_num_threads(), bytes / kBytesPerThread));
}

OneThread::OneThread(bool active) : outer_(in_share) { in_share = outer_ || active; }

OneThread::~OneThread() { in_share = outer_; }

void run_shares(int shares, Callback<int> share) {
  if (shares <= 1) {
    const SubnormalsHonoured mode;
    if (shares == 1) share(0);
    return;
  }
  Job job(share);
  // Workers spin while they wait, so more of them than CPUs would only take each other's time.
  const int workers = std::min(get_num_threads(), usable_cpus());
  const HostPool* host = host_pool;
  if (host != nullptr && !forked && host->size() >= workers) {
    host->run(shares, Job::run_range, &job);
  } else {
    run_on_own_pool(workers, shares, job);
  }
  job.finish();
}

void parallel_tasks(int64_t count, int threads, Callback<int64_t, int> task) {
  const auto shares = static_cast<int>(std::min<int64_t>(threads, count));
  if (shares <= 1) {
    return run_shares(shares, [&](int) {
      for (int64_t i = 0; i < count; ++i) task(i, 0);
    });
  }
  struct alignas(64) Taken {
    std::atomic<int64_t> count = 0;
  };
  std::vector<Taken> taken(static_cast<size_t>(shares));
  run_shares(shares, [&](int share) {
    for (int turn = 0; turn < shares; ++turn) {
      const int owner = (share + turn) % shares;
      const int64_t begin = count * owner / shares;
      const int64_t size = count * (owner + 1) / shares - begin;
      std::atomic<int64_t>& next = taken[static_cast<size_t>(owner)].count;
      while (next < size) {
        if (const int64_t i = next++; i < size) task(begin + i, share);
      }
    }
  });
}

void run_jobs(std::span<const int64_t> costs, Callback<size_t> job) {
  if (costs.size() == 1) return job(0);
  const int64_t total = std::reduce(costs.begin(), costs.end());
  const int threads = threads_for(total);
  std::vector<size_t> small;
  for (size_t i = 0; i < costs.size(); ++i) {
    if (costs[i] > total / threads / 2 && threads_for(costs[i]) == threads) {
      job(i);
    } else {
      small.push_back(i);
    }
  }

  parallel_tasks(std::ssize(small), threads, [&](size_t i, int) { job(small[i]); });
}

}  // namespace rowkit

#include "core/parallel.h"

#include <pthread.h>
#include <pthreadpool.h>
#include <sched.h>

#include <cstdlib>
#include <exception>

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

class Job {
 public:
  explicit Job(Callback<int> share) : share_(share) {}

  static void run_range(int64_t begin, int64_t end, void* context) {
    Job& job = *static_cast<Job*>(context);
    const SubnormalsHonoured mode;
    try {
      for (int64_t i = begin; i < end; ++i) job.share_(static_cast<int>(i));
    } catch (...) {
      if (!job.failed_.test_and_set()) job.error_ = std::current_exception();
    }
  }

  static void run_one(void* context, size_t i) {
    run_range(static_cast<int64_t>(i), static_cast<int64_t>(i) + 1, context);
  }

  void rethrow() const {
    if (error_) std::rethrow_exception(error_);
  }

 private:
  Callback<int> share_;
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
}

int get_num_threads() {
  if (const int chosen = chosen_threads) return chosen;
  if (const HostPool* host = host_pool) return std::clamp(host->size(), 1, kMaxThreads);
  return default_threads();
}

void set_host_pool(const HostPool* pool) { host_pool = pool; }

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
  job.rethrow();
}

}  // namespace rowkit

// Thread counts, SIMD targets, a host's pool, concurrent calls and fork.
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <thread>
#include <utility>

#include "rowkit/rowkit.h"
#include "support/expect.h"
#include "support/placed.h"
#include "support/random.h"

namespace rowkit::test {
namespace {

/// Several operators, each on enough data to start threads.
class Workload {
 public:
  Workload() {
    Random random("workload");
    table_ = to_tensor(random.reals(DType::float32, {kHeight, 32}));
    ids_ = to_tensor(random.ids({8000}, kHeight, IdOrder::skewed));
    expected_ = run(keyed_table());
  }

  /// Its key index is not built until the first lookup.
  SparseRows keyed_table() const {
    return {to_tensor(counting(DType::int64, {kHeight})), table_, kHeight};
  }
  bool gives_the_same(const SparseRows& keyed) const { return same_bits(run(keyed), expected_); }
  bool gives_the_same() const { return gives_the_same(keyed_table()); }

 private:
  static constexpr int64_t kHeight = 500;

  Tensor run(const SparseRows& keyed) const {
    const Tensor rows = lookup(keyed, ids_);
    const Tensor grad = add(rows, sum(rows, {Dims{0}}));
    optim::Adam optimizer(table_.clone());
    optimizer.step(sparse_lookup_grad(grad, ids_, kHeight));
    return optimizer.table();
  }

  Tensor table_;
  Tensor ids_;
  Tensor expected_;
};

TEST(Threads, CountIsCheckedAndKept) {
  set_num_threads(3);
  for (const int64_t count :
       {int64_t{0}, int64_t{-1}, int64_t{kMaxThreads} + 1, int64_t{1} << 32}) {
    EXPECT_REFUSED(ValueError, set_num_threads(count), "set_num_threads", std::to_string(count));
  }
  EXPECT_EQ(get_num_threads(), 3);
}

TEST(Threads, ConcurrentCallsAgree) {
  const Workload workload;
  const SparseRows shared = workload.keyed_table();
  std::atomic<int> agreed = 0;
  std::vector<std::thread> callers;
  callers.reserve(4);
  for (int caller = 0; caller < 4; ++caller) {
    callers.emplace_back([&] {
      for (int round = 0; round < 10; ++round) {
        agreed += workload.gives_the_same(shared) ? 1 : 0;
        set_num_threads(1 + round % 4);
        if (round % 3 == 0) empty_cache();
      }
    });
  }
  for (std::thread& caller : callers) caller.join();
  EXPECT_EQ(agreed, 40);
}

/// The wait status of a child that runs `check`: 0 if that returned true, and in time.
int status_of_child(const std::function<bool()>& check) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(30);
    _exit(check() ? 0 : 1);
  }
  int status = -1;
  if (child > 0) waitpid(child, &status, 0);
  return status;
}

TEST(Fork, ChildAndGrandchildGoOnCalling) {
  set_num_threads(4);
  const Workload workload;
  const auto check = [&] { return workload.gives_the_same(); };
  EXPECT_EQ(status_of_child([&] { return check() && status_of_child(check) == 0; }), 0);
  EXPECT_TRUE(check());
}

TEST(Fork, ChildGoesOnWhileAnotherThreadWasInACall) {
#ifdef __SANITIZE_ADDRESS__
  GTEST_SKIP() << "AddressSanitizer's own allocator may be left locked in the child";
#endif
  set_num_threads(3);
  const Workload workload;
  std::atomic<bool> done = false;
  std::thread busy([&] {
    while (!done) EXPECT_TRUE(workload.gives_the_same());
  });
  for (int i = 0; i < 10 && !HasFailure(); ++i) {
    EXPECT_EQ(status_of_child([&] { return workload.gives_the_same(); }), 0);
  }
  done = true;
  busy.join();
}

TEST(HostPool, RunsTheWorkInAnyOrder) {
  static int runs = 0;
  static constexpr HostPool kBackwards{[] { return 3; },
                                       [](int64_t count, HostPool::Work work, void* context) {
                                         ++runs;
                                         while (count-- > 0) work(count, count + 1, context);
                                       }};
  set_num_threads(3);
  const Workload workload;
  set_host_pool(&kBackwards);
  EXPECT_TRUE(workload.gives_the_same());
  set_host_pool(nullptr);
  EXPECT_GT(std::exchange(runs, 0), 0);
  EXPECT_TRUE(workload.gives_the_same());
  EXPECT_EQ(runs, 0);
}

TEST(SimdTarget, CanBePinned) {
  const std::vector<std::string> targets = simd_targets();
  ASSERT_FALSE(targets.empty());
  EXPECT_EQ(simd_target(), targets.front());
  set_simd_target(targets.back());
  EXPECT_REFUSED(ValueError, set_simd_target("abacus"), "abacus", targets.front());
  EXPECT_EQ(simd_target(), targets.back());
  EXPECT_EQ(simd_targets(), targets);
  set_simd_target(targets.front());
}

}  // namespace
}  // namespace rowkit::test

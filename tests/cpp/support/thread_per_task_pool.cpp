// Takes pthreadpool's place under ThreadSanitizer, which cannot see how a system library waits and
// would report every hand-over as a race. Here each task has a thread of its own, so two tasks that
// conflict are reported however few cores there are.
#include <pthreadpool.h>

#include <latch>
#include <thread>
#include <vector>

pthreadpool_t pthreadpool_create(size_t /*threads_count*/) { return nullptr; }

void pthreadpool_destroy(pthreadpool_t /*threadpool*/) {}

void pthreadpool_parallelize_1d(pthreadpool_t /*threadpool*/, pthreadpool_task_1d_t function,
                                void* context, size_t range, uint32_t /*flags*/) {
  std::latch start(static_cast<ptrdiff_t>(range));
  std::vector<std::jthread> threads;
  threads.reserve(range);
  for (size_t i = 0; i < range; ++i) {
    threads.emplace_back([&, i] {
      start.arrive_and_wait();
      function(context, i);
    });
  }
}

// Process-wide settings: threads, the buffer cache and the SIMD target.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace rowkit {

inline constexpr int kMaxThreads = 1024;

/// Results do not depend on the count.
void set_num_threads(int64_t count);

/// The count that was set; else the host pool's; else OMP_NUM_THREADS or the CPUs that this process
/// may run on, whichever is less.
int get_num_threads();

/// The thread pool of a framework in the same process. Two pools on the same cores slow each other.
struct HostPool {
  using Work = void (*)(int64_t begin, int64_t end, void* context);
  int (*size)();
  /// Calls `work` on ranges that cover [0, count) once, in parallel, and waits for them.
  void (*run)(int64_t count, Work work, void* context);
};

/// Runs rowkit's work on `pool`, which must outlive every call. Null goes back to rowkit's own.
void set_host_pool(const HostPool* pool);

/// Freed buffers are kept for reuse, up to a limit in bytes: fresh pages cost more than arithmetic.
void set_cache_limit(int64_t bytes);
int64_t cache_limit();
int64_t cached_bytes();
void empty_cache();

/// The instruction sets that this build can use on this processor, best first.
std::vector<std::string> simd_targets();
std::string simd_target();
/// Pins one of `simd_targets()`. No other call may be running.
void set_simd_target(std::string_view name);

}  // namespace rowkit

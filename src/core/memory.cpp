#include "core/memory.h"

#include <pthread.h>

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "core/async_ops.h"
#include "core/backend.h"
#include "core/layout.h"
#include "core/message.h"
#include "rowkit/runtime.h"

namespace rowkit {
namespace {

/// Below this, malloc's per-thread lists beat the cache's lock, and alignment gains nothing.
constexpr int64_t kSmallHostBytes = 4096;
constexpr int64_t kDefaultCacheBytes = int64_t{1} << 30;
/// Bounds the search for a buffer that fits.
constexpr size_t kMaxCachedBuffers = 256;
/// No device has this much, and sizes up to it can be rounded without overflow.
constexpr int64_t kMaxBytes = int64_t{1} << 60;

struct Buffer {
  Backend* backend;
  Stream stream;
  void* data;
  int64_t bytes;
  /// The thread that last took it, in whose core's cache it may still be.
  std::thread::id taker;

  void release() const noexcept {
    backend->release(stream.device, data, static_cast<size_t>(bytes));
  }
};

class BufferCache {
 public:
  /// Never destroyed, since tensors may be freed after static destructors have run.
  static BufferCache& instance() {
    static auto* const cache = new BufferCache;
    return *cache;
  }

  /// The most recently freed buffer that fits, and that this thread had if possible.
  std::optional<Buffer> take(const Buffer& wanted) {
    const auto fits = [&](const Buffer& buffer) {
      return buffer.bytes >= wanted.bytes && buffer.bytes <= wanted.bytes + wanted.bytes / 2 &&
             buffer.stream.device == wanted.stream.device &&
             buffer.stream.handle == wanted.stream.handle;
    };
    const std::scoped_lock lock(mutex_);
    auto found = std::ranges::find_if(free_.rbegin(), free_.rend(), [&](const Buffer& buffer) {
      return buffer.taker == wanted.taker && fits(buffer);
    });
    if (found == free_.rend()) found = std::ranges::find_if(free_.rbegin(), free_.rend(), fits);

    if (found == free_.rend()) return std::nullopt;
    Buffer buffer = *found;
    buffer.taker = wanted.taker;
    free_.erase(std::next(found).base());
    bytes_ -= buffer.bytes;
    return buffer;
  }

  void keep(const Buffer& buffer) noexcept {
    const std::scoped_lock lock(mutex_);
    if (buffer.bytes > limit_) return buffer.release();
    evict_down_to(limit_ - buffer.bytes);
    free_.push_back(buffer);
    bytes_ += buffer.bytes;
  }

  void clear() {
    const std::scoped_lock lock(mutex_);
    evict_down_to(0);
  }

  void set_limit(int64_t bytes) {
    const std::scoped_lock lock(mutex_);
    limit_ = bytes;
    evict_down_to(bytes);
  }

  int64_t limit() {
    const std::scoped_lock lock(mutex_);
    return limit_;
  }

  int64_t bytes() {
    const std::scoped_lock lock(mutex_);
    return bytes_;
  }

 private:
  BufferCache() {
    free_.reserve(kMaxCachedBuffers);
    // A child must not inherit the lock from a thread that it does not have.
    const auto unlock = [] { instance().mutex_.unlock(); };
    pthread_atfork([] { instance().mutex_.lock(); }, unlock, unlock);
  }

  /// Oldest first. Leaves room for one more entry.
  void evict_down_to(int64_t bytes) noexcept {
    while (bytes_ > bytes || free_.size() == kMaxCachedBuffers) {
      free_.front().release();
      bytes_ -= free_.front().bytes;
      free_.erase(free_.begin());
    }
  }

  std::mutex mutex_;
  std::vector<Buffer> free_;
  int64_t bytes_ = 0;
  int64_t limit_ = kDefaultCacheBytes;
};

/// Eight sizes for each power of two, so that a batch of a slightly different size finds a buffer.
int64_t size_class(int64_t bytes) {
  const auto octave = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(bytes)));
  return round_up(std::max<int64_t>(bytes, 1), std::max<int64_t>(octave / 8, 512));
}

[[noreturn]] void refuse(Device device, int64_t bytes) {
  fail<MemoryError>("cannot allocate ", bytes, " bytes on ", device);
}

struct Allocation {
  std::shared_ptr<void> memory;
  bool cleared = false;
};

/// Null if the buffer cache is to serve.
std::shared_ptr<void> from_caller(Device device, int64_t bytes) {
  const Stream stream = current_stream(device);
  if (const DeviceAllocator* allocator = callers_allocator(device)) {
    auto memory = allocator->allocate(stream, static_cast<size_t>(std::max<int64_t>(bytes, 1)));
    if (memory == nullptr) refuse(device, bytes);
    return memory;
  }
  // The cache would hand the buffer out again while replays of the graph still use it.
  if (AsyncOps* async = backend_of(device).async_ops(); async && async->is_capturing(stream)) {
    fail<DeviceError>("graph capture on ", device, " needs the caller's allocator; see set_caller");
  }
  return nullptr;
}

Allocation acquire(Device device, int64_t bytes) {
  if (device.is_cpu() && bytes < kSmallHostBytes) {
    void* data = std::malloc(static_cast<size_t>(std::max<int64_t>(bytes, 1)));
    if (data == nullptr) refuse(device, bytes);
    return {{data, [](void* memory) { std::free(memory); }}};
  }
  if (bytes > kMaxBytes) refuse(device, bytes);
  if (!device.is_cpu()) {
    if (auto memory = from_caller(device, bytes)) return {std::move(memory)};
  }

  BufferCache& cache = BufferCache::instance();
  Buffer buffer{&backend_of(device), current_stream(device), nullptr, size_class(bytes),
                std::this_thread::get_id()};
  bool cleared = false;
  if (const auto cached = cache.take(buffer)) {
    buffer = *cached;
  } else {
    const auto size = static_cast<size_t>(buffer.bytes);
    buffer.data = buffer.backend->allocate(device, size);
    if (buffer.data == nullptr) {
      cache.clear();
      buffer.data = buffer.backend->allocate(device, size);
    }
    if (buffer.data == nullptr) refuse(device, bytes);
    cleared = buffer.backend->allocates_zeros(size);
  }
  return {{buffer.data, [buffer](void*) { BufferCache::instance().keep(buffer); }}, cleared};
}

}  // namespace

std::shared_ptr<void> allocate(Device device, int64_t bytes) {
  return acquire(device, bytes).memory;
}

std::shared_ptr<void> allocate_zeros(Device device, int64_t bytes) {
  Allocation allocation = acquire(device, bytes);
  if (!allocation.cleared && bytes > 0) {
    backend_of(device).fill_zero(current_stream(device), allocation.memory.get(),
                                 static_cast<size_t>(bytes));
  }
  return std::move(allocation.memory);
}

void set_cache_limit(int64_t bytes) {
  if (bytes < 0) fail<ValueError>("set_cache_limit: expected 0 bytes or more, got ", bytes);
  BufferCache::instance().set_limit(bytes);
}

int64_t cache_limit() { return BufferCache::instance().limit(); }
int64_t cached_bytes() { return BufferCache::instance().bytes(); }
void empty_cache() { BufferCache::instance().clear(); }

}  // namespace rowkit

// A loadable back end that is as awkward as the interface allows: the host cannot touch its memory,
// new memory is full of NaNs, and nothing runs until a stream is waited for. It has two devices,
// no 16-bit or 64-bit floats, and no optional primitive.
#include "core/backend.h"

#include <cstring>
#include <map>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "test_backend/kernels.h"
#include "test_backend/memory.h"

namespace rowkit::test {
namespace {

constexpr size_t kLargestAllocation = size_t{1} << 28;

class TestBackend final : public Backend {
 public:
  DeviceKind kind() const override { return DeviceKind::custom; }
  int device_count() const override { return 2; }
  bool supports(DType dtype) const override { return dtype == DType::float32 || !is_float(dtype); }

  void* allocate(Device /*device*/, size_t bytes) override {
    if (bytes > kLargestAllocation) return nullptr;
    const std::scoped_lock lock(mutex_);
    const auto block = std::make_shared<std::vector<std::byte>>(bytes, std::byte{0xFF});
    return blocks_.emplace(device_address(block->data()), block).first->first;
  }

  void release(Device /*device*/, void* data, size_t /*bytes*/) noexcept override {
    const std::scoped_lock lock(mutex_);
    const auto block = blocks_.extract(data);
    for (auto& [stream, queue] : queues_) queue.emplace_back([held = block.mapped()] {});
  }

  void upload(const Stream& stream, void* to, const void* host, size_t bytes) override {
    const auto* first = static_cast<const std::byte*>(host);
    enqueue(stream, [target = backing_of(to), staged = std::vector(first, first + bytes)] {
      std::memcpy(target, staged.data(), staged.size());
    });
  }

  void download(const Stream& stream, void* host, const void* from, size_t bytes) override {
    synchronize(stream);
    std::memcpy(host, backing_of(from), bytes);
  }

  void* create_stream(Device /*device*/) override { return new std::byte; }

  void destroy_stream(const Stream& stream) noexcept override {
    synchronize(stream);
    delete static_cast<std::byte*>(stream.handle);
  }

  void synchronize(const Stream& stream) override {
    const std::scoped_lock lock(mutex_);
    if (const auto queue = queues_.extract({stream.device.index, stream.handle})) {
      for (const Work& work : queue.mapped()) work();
    }
  }

  void fill_zero(const Stream& stream, void* data, size_t bytes) override {
    enqueue(stream, [target = backing_of(data), bytes] { std::memset(target, 0, bytes); });
  }

  void map(const Stream& stream, MapOp op, const Sweep& sweep) override {
    enqueue(stream, map_work(op, sweep));
  }

  void reduce(const Stream& stream, const Sweep& sweep) override {
    enqueue(stream, reduce_work(sweep));
  }

  void gather(const Stream& stream, const Tensor& table, const Tensor& ids, int64_t padding,
              const Tensor& out) override {
    enqueue(stream, gather_work(table, ids, padding, out));
  }

  void scatter_add(const Stream& stream, const RowTerms& terms, const Tensor& out) override {
    enqueue(stream, scatter_add_work(terms, out));
  }

 private:
  void enqueue(const Stream& stream, Work work) {
    const std::scoped_lock lock(mutex_);
    queues_[{stream.device.index, stream.handle}].push_back(std::move(work));
  }

  std::mutex mutex_;
  std::map<void*, std::shared_ptr<void>> blocks_;
  /// Only the streams that have work, by device and handle.
  std::map<std::pair<int32_t, void*>, std::vector<Work>> queues_;
};

}  // namespace
}  // namespace rowkit::test

rowkit::Backend* rowkit_backend(uint32_t version) {
  if (version != rowkit::kBackendVersion) return nullptr;
  // Never destroyed: the buffer cache may give memory back while the process exits.
  static auto* const backend = new rowkit::test::TestBackend;
  return backend;
}

// The module's entry point, and the device behind the Backend interface.
#include "core/backend.h"

#include <atomic>

#include "backends/cuda/faults.h"
#include "backends/cuda/primitives.h"

namespace rowkit::cuda {
namespace {

int count_devices() {
  int count = 0;
  check(cudaGetDeviceCount(&count), "finding a CUDA driver and device");
  return count;
}

class CudaBackend final : public Backend, public AsyncOps {
 public:
  DeviceKind kind() const override { return DeviceKind::cuda; }
  int device_count() const override { return static_cast<int>(used_.size()); }
  bool supports(DType /*dtype*/) const override { return true; }
  AsyncOps* async_ops() override { return this; }

  void* allocate(Device device, size_t bytes) override {
    const DeviceScope scope(device);
    const OutsideCapture relaxed;
    void* data = nullptr;
    try {
      check(cudaMalloc(&data, bytes), "cudaMalloc");
    } catch (const MemoryError&) {
      return nullptr;
    }
    return data;
  }

  // cudaFree finds the device from the address, and waits for the work on it.
  void release(Device /*device*/, void* data, size_t /*bytes*/) noexcept override {
    const OutsideCapture relaxed;
    cudaFree(data);
  }

  void upload(const Stream& stream, void* to, const void* host, size_t bytes) override {
    cuda::upload(open(stream), to, host, static_cast<int64_t>(bytes));
  }

  void download(const Stream& stream, void* host, const void* from, size_t bytes) override {
    open(stream).download(host, from, static_cast<int64_t>(bytes));
  }

  void* create_stream(Device device) override {
    const DeviceScope scope(device);
    cudaStream_t stream = nullptr;
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "cudaStreamCreate");
    return stream;
  }

  void destroy_stream(const Stream& stream) noexcept override {
    cudaStreamSynchronize(static_cast<cudaStream_t>(stream.handle));
    cudaStreamDestroy(static_cast<cudaStream_t>(stream.handle));
  }

  void synchronize(const Stream& stream) override { Queue(stream).wait(); }

  void fill_zero(const Stream& stream, void* data, size_t bytes) override {
    open(stream).fill(data, 0, static_cast<int64_t>(bytes));
  }

  void map(const Stream& stream, MapOp op, const Sweep& sweep) override {
    cuda::map(open(stream), op, sweep);
  }

  void reduce(const Stream& stream, const Sweep& sweep) override {
    cuda::reduce(open(stream), sweep);
  }

  bool all_ids_valid(const Stream& stream, std::span<const IdCheck> lists) override {
    return cuda::all_ids_valid(open(stream), lists);
  }

  void product_pair(const Stream& stream, const Sweep& sweep) override {
    if (sweep.sums()) return reduce(stream, sweep);
    Backend::product_pair(stream, sweep);
  }

  void gather(const Stream& stream, const Tensor& table, const Tensor& ids, int64_t padding,
              const Tensor& out) override {
    cuda::gather(open(stream), table, ids, padding, out);
  }

  void scatter_add(const Stream& stream, const RowTerms& terms, const Tensor& out) override {
    const TableTerms table{&terms};
    scatter_tables(stream, {&table, 1}, {&out, 1});
  }

  void scatter_tables(const Stream& stream, std::span<const TableTerms> tables,
                      std::span<const Tensor> outs) override {
    cuda::scatter_tables(open(stream), tables, outs);
  }

  std::optional<DistinctIds> find_distinct(const Stream& stream, const ShardedIds& batch) override {
    return cuda::find_distinct(open(stream), batch);
  }

  std::vector<MergedRows> merge_rows(const Stream& stream,
                                     std::span<const TableTerms> tables) override {
    return cuda::merge_rows(open(stream), tables);
  }

  void update_rows(const Stream& stream, std::span<const RowUpdate> updates) override {
    cuda::update_rows(open(stream), updates);
  }

  void pool(const Stream& stream, std::span<const PoolJob> jobs) override {
    cuda::pool(open(stream), jobs);
  }

  void pool_dots(const Stream& stream, const PoolJob& job, const Tensor& out) override {
    cuda::pool_dots(open(stream), job, out);
  }

  bool is_capturing(const Stream& stream) override {
    return stream.handle != nullptr && Queue(stream).is_capturing();
  }

  bool screen(const Stream& stream, const Screening& batch, Callback<> meanwhile) override {
    return cuda::screen(open(stream), batch, meanwhile);
  }

  Tensor find_keys(const Stream& stream, const KeySlots& table, const Tensor& ids,
                   int64_t padding) override {
    Tensor positions = Tensor::empty(ids.shape(), DType::int64, stream.device);
    cuda::find_keys(open(stream), table, ids, padding, positions);
    return positions;
  }

  void raise_deferred(const Stream& stream) override {
    Faults* faults = Faults::find(stream.device);
    if (faults != nullptr && faults->has_report()) faults->raise(Queue(stream));
  }

  void finish(Device device) override {
    if (!used_.at(device.index)) return;
    const DeviceScope scope(device);
    check(cudaDeviceSynchronize(), "cudaDeviceSynchronize");
  }

 private:
  Queue open(const Stream& stream) {
    used_.at(stream.device.index).store(true, std::memory_order_relaxed);
    return Queue(stream);
  }

  /// By device. Touching one that is not in use would spend memory on a context there.
  std::vector<std::atomic<bool>> used_ = std::vector<std::atomic<bool>>(count_devices());
};

}  // namespace
}  // namespace rowkit::cuda

rowkit::Backend* rowkit_backend(uint32_t version) {
  if (version != rowkit::kBackendVersion) return nullptr;
  // Never destroyed: the buffer cache may give memory back while the process exits.
  static auto* const backend = new rowkit::cuda::CudaBackend;
  return backend;
}

// The Huawei Ascend back end, over CANN. It has run only against a fake of CANN.
#include <atomic>
#include <limits>
#include <string_view>

#include "backends/ascend/runner.h"
#include "backends/vendor/vendor.h"
#include "core/message.h"

namespace rowkit::ascend {
namespace {

/// The 910B1 and later. A plain "Ascend910B" is of the generation before.
bool has_bfloat16(std::string_view chip) {
  return (chip.starts_with("Ascend910B") && chip != "Ascend910B") ||
         chip.starts_with("Ascend910_9") || chip.starts_with("Ascend950");
}

class Ascend final : public vendor::Vendor {
 public:
  Ascend() {
    cann_.call_unless(kAlreadyInitialised, cann_.init, nullptr);
    uint32_t count = 0;
    if (!cann_.call_unless(kNoDevice, cann_.device_count, &count) || count == 0) {
      fail<DeviceError>("CANN is installed, but finds no ascend device");
    }
    deterministic_ = std::vector<std::atomic<bool>>(count);
    const char* chip = cann_.chip_name.call();
    bfloat16_ = chip != nullptr && has_bfloat16(chip);
  }

  DeviceKind kind() const override { return DeviceKind::ascend; }
  int device_count() const override { return static_cast<int>(deterministic_.size()); }
  bool supports(DType dtype) const override {
    return dtype == DType::bfloat16 ? bfloat16_ : dtype != DType::float64;
  }

  std::optional<int> use_device(int index) override {
    std::optional<int> previous;
    if (int32_t now = 0; cann_.call_unless(kNoContext, cann_.get_device, &now)) previous = now;
    if (previous != index) cann_.call(cann_.set_device, index);
    return previous;
  }

  void* allocate(size_t bytes) override {
    void* data = nullptr;
    cann_.call(cann_.allocate, &data, bytes, kHugePagesFirst);
    return data;
  }

  void release(Device /*device*/, void* data) override {
    cann_.call(cann_.wait_for_device);
    cann_.call(cann_.release, data);
  }

  void upload(void* to, const void* host, size_t bytes) override {
    cann_.call(cann_.transfer, to, bytes, host, bytes, CopyKind::to_device);
  }

  void download(void* host, const void* from, size_t bytes) override {
    cann_.call(cann_.transfer, host, bytes, from, bytes, CopyKind::to_host);
  }

  void* create_stream() override {
    void* stream = nullptr;
    cann_.call(cann_.create_stream, &stream);
    return stream;
  }

  void destroy_stream(const Stream& stream) override {
    cann_.call(cann_.destroy_stream, stream.handle);
  }

  void wait(const Stream& stream) override { cann_.call(cann_.wait_for_stream, stream.handle); }

  void zero(const Stream& stream, const Tensor& out) override { on(stream).run(cann_.zero, out); }

  void copy(const Stream& stream, const Tensor& out, const Tensor& x) override {
    on(stream).run(cann_.copy, out, x);
  }

  void select(const Stream& stream, const Tensor& out, const Tensor& x,
              const Tensor& ids) override {
    on(stream).run(cann_.select, x, int64_t{1}, ids, out);
  }

  void cast(const Stream& stream, const Tensor& out, const Tensor& x) override {
    on(stream).run(cann_.cast, x, out.dtype(), out);
  }

  void binary(const Stream& stream, MapOp op, const Tensor& out, const Tensor& x,
              const Tensor& y) override {
    if (op == MapOp::add) return on(stream).run(cann_.add, x, y, One{out.dtype()}, out);
    on(stream).run(cann_.mul, x, y, out);
  }

  void add_rows(const Stream& stream, const Tensor& out, const Tensor& x) override {
    on(stream).run(cann_.sum, x, Dims{0}, /*keep the dimension*/ true, out.dtype(), out);
  }

  void spread(const Stream& stream, const Tensor& out, const Tensor& rows,
              const Tensor& values) override {
    const auto height = static_cast<uint64_t>(out.shape()[0]);
    if (height > std::numeric_limits<int32_t>::max()) {
      fail<DeviceError>("a dense gradient on ascend has fewer than 2^31 rows, got ", height,
                        "; ask for a sparse one");
    }
    on(stream).run(cann_.embedding_grad, values, rows, height, static_cast<uint64_t>(kNoPadding),
                   /*scale by frequency*/ false, out);
  }

 private:
  /// Turns on CANN's deterministic mode before a device's first operator.
  Runner on(const Stream& stream) {
    if (std::atomic<bool>& done = deterministic_[stream.device.index]; !done) {
      cann_.call(cann_.set_option, kOptionDeterministic, int64_t{1});
      done = true;
    }
    return {cann_, stream};
  }

  Cann cann_;
  /// By device.
  std::vector<std::atomic<bool>> deterministic_;
  bool bfloat16_ = false;
};

}  // namespace
}  // namespace rowkit::ascend

rowkit::Backend* rowkit_backend(uint32_t version) {
  return rowkit::vendor::entry_point<rowkit::ascend::Ascend>(version);
}

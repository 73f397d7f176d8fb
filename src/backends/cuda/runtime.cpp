#include "backends/cuda/runtime.h"

#include "core/message.h"

namespace rowkit::cuda {

void check(cudaError_t status, std::string_view what) {
  if (status == cudaSuccess) return;
  // CUB would otherwise take it for the error of its own next launch.
  cudaGetLastError();
  if (status == cudaErrorMemoryAllocation) fail<MemoryError>(what, " found no memory");
  fail<DeviceError>(what, " failed: ", cudaGetErrorString(status));
}

DeviceScope::DeviceScope(Device device) {
  check(cudaGetDevice(&outer_), "cudaGetDevice");
  changed_ = outer_ != device.index;
  if (changed_) check(cudaSetDevice(device.index), "cudaSetDevice");
}

DeviceScope::~DeviceScope() {
  if (changed_) cudaSetDevice(outer_);
}

Queue::Queue(const Stream& stream) : stream_(stream), scope_(stream.device) {
  check(cudaDeviceGetAttribute(&multiprocessors_, cudaDevAttrMultiProcessorCount, device().index),
        "cudaDeviceGetAttribute");
}

bool Queue::is_capturing() const {
  // The default stream cannot be captured, and asking about it can fail while another is.
  if (handle() == nullptr) return false;
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  check(cudaStreamIsCapturing(handle(), &status), "cudaStreamIsCapturing");
  return status != cudaStreamCaptureStatusNone;
}

void Queue::fill(void* data, int byte, int64_t bytes) const {
  check(cudaMemsetAsync(data, byte, static_cast<size_t>(bytes), handle()), "cudaMemsetAsync");
}

void Queue::download(void* host, const void* from, int64_t bytes) const {
  expect_no_capture();
  check(cudaMemcpyAsync(host, from, static_cast<size_t>(bytes), cudaMemcpyDeviceToHost, handle()),
        "cudaMemcpyAsync");
  wait();
}

void Queue::wait() const {
  expect_no_capture();
  check(cudaStreamSynchronize(handle()), "cudaStreamSynchronize");
}

void Queue::expect_no_capture() const {
  if (!is_capturing()) return;
  fail<DeviceError>("this call must wait for ", device(),
                    ", which graph capture forbids; a fused step and a dense gradient do not wait");
}

}  // namespace rowkit::cuda

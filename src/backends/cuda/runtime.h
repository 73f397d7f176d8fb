// The CUDA runtime, with exceptions for its error codes.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>
#include <string_view>

#include "rowkit/device.h"

namespace rowkit::cuda {

/// Throws MemoryError or DeviceError unless `status` is success.
void check(cudaError_t status, std::string_view what);

/// Makes a device the thread's own, and gives the caller's back afterwards.
class DeviceScope {
 public:
  explicit DeviceScope(Device device);
  ~DeviceScope();
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;

 private:
  int outer_ = 0;
  bool changed_;
};

/// Lets this thread allocate and wait while a graph is being captured on some stream.
class OutsideCapture {
 public:
  OutsideCapture() { cudaThreadExchangeStreamCaptureMode(&mode_); }
  ~OutsideCapture() { cudaThreadExchangeStreamCaptureMode(&mode_); }
  OutsideCapture(const OutsideCapture&) = delete;
  OutsideCapture& operator=(const OutsideCapture&) = delete;

 private:
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

/// A stream that is ready for launches: its device is current for as long as this lives.
class Queue {
 public:
  explicit Queue(const Stream& stream);

  Device device() const { return stream_.device; }
  cudaStream_t handle() const { return static_cast<cudaStream_t>(stream_.handle); }
  int64_t multiprocessors() const { return multiprocessors_; }
  bool is_capturing() const;

  void fill(void* data, int byte, int64_t bytes) const;
  /// These two wait, and so refuse to run under capture, which leaves the capture intact.
  void download(void* host, const void* from, int64_t bytes) const;
  void wait() const;
  void expect_no_capture() const;

 private:
  Stream stream_;
  DeviceScope scope_;
  int multiprocessors_ = 0;
};

}  // namespace rowkit::cuda

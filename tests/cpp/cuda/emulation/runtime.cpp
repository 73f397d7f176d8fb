// Two devices whose streams run as late as CUDA allows: only when the host waits for them. New
// memory is full of NaNs, and what graph capture forbids is refused.
#include <cuda_runtime.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <list>
#include <mutex>
#include <utility>
#include <vector>

#include "cuda/emulation/grid.h"

// NOLINTBEGIN(readability-identifier-naming)

struct CUgraph_st {
  std::vector<std::function<void()>> work;
};

struct CUstream_st {
  int device = 0;
  std::deque<std::function<void()>> work{};
  int64_t done = 0;
  cudaGraph_t graph = nullptr;

  int64_t queued() const { return done + std::ssize(work); }
  void run_until(int64_t count) {
    for (; done < count; ++done, work.pop_front()) work.front()();
  }
};

struct CUevent_st {
  cudaStream_t stream = nullptr;
  int64_t after = 0;
};

namespace {

constexpr int kDevices = 2;
constexpr size_t kLargestAllocation = size_t{1} << 30;

struct Machine {
  std::mutex mutex;
  /// Each device's default stream comes first.
  std::list<CUstream_st> streams{{0}, {1}};
  std::list<CUevent_st> events;
  std::vector<void*> pinned;
  int64_t waits = 0;
};

Machine& machine = *new Machine;
thread_local int current_device = 0;
thread_local cudaStreamCaptureMode capture_mode = cudaStreamCaptureModeGlobal;

CUstream_st& resolve(cudaStream_t stream) {
  return stream != nullptr ? *stream : *std::next(machine.streams.begin(), current_device);
}

bool any_capture() { return std::ranges::any_of(machine.streams, &CUstream_st::graph); }

/// Runs `call` unless a capture somewhere forbids this thread such calls.
template <class Call>
cudaError_t unsafe_in_capture(const Call& call) {
  const std::scoped_lock lock(machine.mutex);
  if (capture_mode != cudaStreamCaptureModeRelaxed && any_capture()) {
    return cudaErrorStreamCaptureUnsupported;
  }
  return call();
}

cudaError_t wait_until(CUstream_st& stream, int64_t count) {
  if (stream.graph != nullptr) return cudaErrorStreamCaptureUnsupported;
  ++machine.waits;
  stream.run_until(count);
  return cudaSuccess;
}

template <class T, class Value>
cudaError_t give(T* out, const Value& value) {
  *out = value;
  return cudaSuccess;
}

}  // namespace

cudaError_t emulation::enqueue(cudaStream_t stream, std::function<void()> work) {
  const std::scoped_lock lock(machine.mutex);
  CUstream_st& queue = resolve(stream);
  if (queue.device != current_device) return cudaErrorInvalidResourceHandle;
  if (queue.graph != nullptr) {
    queue.graph->work.push_back(std::move(work));
  } else {
    queue.work.push_back(std::move(work));
  }
  return cudaSuccess;
}

cudaError_t emulation::launch(const cudaLaunchConfig_t& config, std::function<void()> thread) {
  const auto within = [](unsigned size, unsigned most) { return size >= 1 && size <= most; };
  if (!within(config.gridDim.x, INT32_MAX) || !within(config.gridDim.y, 65535) ||
      !within(config.blockDim.x, 1024) || config.blockDim.y != 1) {
    return cudaErrorInvalidConfiguration;
  }
  return enqueue(config.stream, [config, body = std::move(thread)] { run_grid(config, body); });
}

const char* cudaGetErrorString(cudaError_t error) {
  constexpr std::array kTexts{"no error", "invalid configuration", "invalid resource handle",
                              "out of memory", "not permitted when a stream is capturing"};
  return kTexts.at(error);
}

cudaError_t cudaGetLastError() { return cudaSuccess; }
cudaError_t cudaGetDeviceCount(int* count) { return give(count, kDevices); }
cudaError_t cudaGetDevice(int* device) { return give(device, current_device); }
cudaError_t cudaSetDevice(int device) { return give(&current_device, device); }

// Few, so that kernels go round their loops. They differ, since no result may depend on that.
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr /*attribute*/, int device) {
  return give(value, 1 + 2 * device);
}

cudaError_t cudaDeviceSynchronize() {
  return unsafe_in_capture([] {
    for (CUstream_st& stream : machine.streams) {
      if (stream.device == current_device) wait_until(stream, stream.queued());
    }
    return cudaSuccess;
  });
}

cudaError_t cudaMalloc(void** data, size_t bytes) {
  return unsafe_in_capture([&] {
    if (bytes > kLargestAllocation) return cudaErrorMemoryAllocation;
    return give(data, std::memset(std::malloc(bytes), 0xFF, bytes));
  });
}

cudaError_t cudaFree(void* data) {
  return unsafe_in_capture([&] {
    for (CUstream_st& stream : machine.streams) stream.run_until(stream.queued());
    std::free(data);
    return cudaSuccess;
  });
}

cudaError_t cudaHostAlloc(void** data, size_t bytes, unsigned /*flags*/) {
  return unsafe_in_capture(
      [&] { return give(data, machine.pinned.emplace_back(std::malloc(bytes))); });
}

cudaError_t cudaMemsetAsync(void* data, int byte, size_t bytes, cudaStream_t stream) {
  return emulation::enqueue(stream, [=] { std::memset(data, byte, bytes); });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind /*kind*/,
                            cudaStream_t stream) {
  return emulation::enqueue(stream, [=] { std::memcpy(to, from, bytes); });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  const std::scoped_lock lock(machine.mutex);
  return give(stream, &machine.streams.emplace_back(CUstream_st{current_device}));
}

// The stream stays in the list, so that memory which was last used on it can still be freed there.
cudaError_t cudaStreamDestroy(cudaStream_t /*stream*/) { return cudaSuccess; }

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return unsafe_in_capture([&] { return wait_until(resolve(stream), resolve(stream).queued()); });
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  const std::scoped_lock lock(machine.mutex);
  return give(status, resolve(stream).graph != nullptr ? cudaStreamCaptureStatusActive
                                                       : cudaStreamCaptureStatusNone);
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode /*mode*/) {
  const std::scoped_lock lock(machine.mutex);
  return stream == nullptr ? cudaErrorStreamCaptureUnsupported
                           : give(&stream->graph, new CUgraph_st);
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  const std::scoped_lock lock(machine.mutex);
  return give(graph, std::exchange(stream->graph, nullptr));
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  return give(mode, std::exchange(capture_mode, *mode));
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t stream) {
  return emulation::enqueue(stream, [all = graph->work] {
    for (const auto& work : all) work();
  });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  const std::scoped_lock lock(machine.mutex);
  return give(event, &machine.events.emplace_back());
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  const std::scoped_lock lock(machine.mutex);
  return give(event, CUevent_st{&resolve(stream), resolve(stream).queued()});
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return unsafe_in_capture([&] { return wait_until(*event->stream, event->after); });
}

int64_t emulated_waits() { return machine.waits; }
int64_t emulated_backlog(cudaStream_t stream) { return std::ssize(resolve(stream).work); }

// NOLINTEND(readability-identifier-naming)

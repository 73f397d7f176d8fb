// For tests of the back end's host side, on the emulated runtime.
#pragma once

#include <cuda_runtime.h>
#include <gtest/gtest.h>

#include <vector>

#include "cuda/emulation/exact_memory.h"
#include "rowkit/rowkit.h"
#include "support/expect.h"

namespace rowkit::test {

inline constexpr Device kGpu{DeviceKind::cuda, 0};
using Floats = std::vector<float>;

/// Each test runs on a stream of its own, as if under a framework.
class OnCuda : public testing::Test {
 protected:
  OnCuda() {
    load_backend(EMULATED_BACKEND);
    stream_ = create_stream(kGpu);
    set_caller({*stream_, &emulation::exact_memory()});
  }

  ~OnCuda() override {
    set_deferred_errors(false);
    set_caller({});
  }

  cudaStream_t stream() const { return static_cast<cudaStream_t>(stream_->handle); }
  static Tensor ints(const std::vector<int64_t>& values) { return Tensor::from(values).to(kGpu); }
  static Tensor column(const Floats& values) {
    return Tensor::from(values, Dims{std::ssize(values), 1}).to(kGpu);
  }

  template <class Work>
  static int64_t waits_in(const Work& work) {
    const int64_t before = emulated_waits();
    work();
    return emulated_waits() - before;
  }

  template <class Work>
  std::shared_ptr<CUgraph_st> capture(const Work& work) {
    cudaStreamBeginCapture(stream(), cudaStreamCaptureModeGlobal);
    EXPECT_NO_THROW(work());
    cudaGraph_t graph = nullptr;
    cudaStreamEndCapture(stream(), &graph);
    return {graph, cudaGraphDestroy};
  }

 private:
  std::shared_ptr<const Stream> stream_;
};

}  // namespace rowkit::test

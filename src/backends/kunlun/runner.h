#pragma once

#include <xpu/runtime.h>
#include <xpu/xdnn.h>

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string_view>
#include <utility>

#include "rowkit/device.h"

namespace rowkit::kunlun {

namespace xdnn = baidu::xpu::api;

/// Throws the error that stands for a status of the runtime, with the runtime's own text.
void check(std::string_view function, int status);

/// Runs XDNN's operators. It owns a context, and so a workspace, for each stream that has had work.
class Runner {
 public:
  /// `launch` calls one operator and returns its status.
  void run(const Stream& stream, std::string_view op,
           const std::function<int(xdnn::Context*)>& launch);
  void wait(const Stream& stream);
  /// The runtime waits only for one stream at a time.
  void wait_for_device(Device device);
  /// The stream is idle.
  void forget(const Stream& stream);

 private:
  struct Lane {
    void wait(XPUStream stream);

    /// A context serves one thread at a time.
    std::mutex mutex;
    std::shared_ptr<xdnn::Context> context;
    /// An idle stream is never waited for unasked: its owner may have destroyed it.
    bool busy = false;
  };
  using Lanes = std::map<std::pair<int32_t, XPUStream>, std::shared_ptr<Lane>>;

  std::shared_ptr<Lane> lane_of(const Stream& stream);

  std::mutex mutex_;
  Lanes lanes_;
};

}  // namespace rowkit::kunlun

#include "backends/kunlun/runner.h"

#include <cstdlib>

#include "core/message.h"

namespace rowkit::kunlun {
namespace {

[[noreturn]] void refuse(std::string_view function, int status, const char* text, bool no_memory) {
  const std::string what = message("kunlun: ", function, " returned ", status, ": ",
                                   text != nullptr ? text : "a status that is not documented");
  if (no_memory) throw MemoryError(what);
  throw DeviceError(what);
}

/// XDNN has no function for this.
const char* name_of_xdnn_status(int status) {
  switch (status) {
    case xdnn::INVALID_PARAM:
      return "INVALID_PARAM";
    case xdnn::RUNTIME_ERROR:
      return "RUNTIME_ERROR";
    case xdnn::NO_ENOUGH_WORKSPACE:
      return "NO_ENOUGH_WORKSPACE";
    case xdnn::NOT_IMPLEMENT:
      return "NOT_IMPLEMENT";
    default:
      return nullptr;
  }
}

}  // namespace

void check(std::string_view function, int status) {
  if (status == XPU_SUCCESS) return;
  // The runtime is documented to negate its codes, and callers are seen to expect either sign.
  refuse(function, status, xpu_strerror(status), std::abs(status) == XPUERR_NOMEM);
}

void Runner::Lane::wait(XPUStream stream) {
  check("xpu_wait", xpu_wait(stream));
  busy = false;
}

void Runner::run(const Stream& stream, std::string_view op,
                 const std::function<int(xdnn::Context*)>& launch) {
  const std::shared_ptr<Lane> lane = lane_of(stream);
  const std::scoped_lock lock(lane->mutex);
  if (!lane->context) {
    xdnn::Context* context = xdnn::create_context();
    if (context == nullptr) fail<DeviceError>("kunlun: create_context returned null");
    lane->context.reset(context, xdnn::destroy_context);
    context->set_stream(stream.handle);
  }
  lane->busy = true;
  if (const int status = launch(lane->context.get()); status != xdnn::SUCCESS) {
    refuse(op, status, name_of_xdnn_status(status), status == xdnn::NO_ENOUGH_WORKSPACE);
  }
}

void Runner::wait(const Stream& stream) {
  const std::shared_ptr<Lane> lane = lane_of(stream);
  const std::scoped_lock lock(lane->mutex);
  lane->wait(stream.handle);
}

void Runner::wait_for_device(Device device) {
  const Lanes lanes = [&] {
    const std::scoped_lock lock(mutex_);
    return lanes_;
  }();
  for (const auto& [key, lane] : lanes) {
    if (key.first != device.index) continue;
    const std::scoped_lock lock(lane->mutex);
    if (lane->busy) lane->wait(key.second);
  }
}

void Runner::forget(const Stream& stream) {
  const std::scoped_lock lock(mutex_);
  lanes_.erase({stream.device.index, stream.handle});
}

std::shared_ptr<Runner::Lane> Runner::lane_of(const Stream& stream) {
  const std::scoped_lock lock(mutex_);
  std::shared_ptr<Lane>& lane = lanes_[{stream.device.index, stream.handle}];
  if (!lane) lane = std::make_shared<Lane>();
  return lane;
}

}  // namespace rowkit::kunlun

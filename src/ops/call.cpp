#include "ops/call.h"

#include <algorithm>
#include <vector>

#include "core/layout.h"

namespace rowkit {
namespace {

Backend& backend_for(std::string_view op, std::string_view name, Device device) {
  try {
    return backend_of(device);
  } catch (const DeviceError& error) {
    fail<DeviceError>(op, ": ", name, " is on ", device, ", but ", error.what());
  }
}

}  // namespace

Call::Call(std::string_view op, std::string_view name, const Tensor& first, Takes takes)
    : op_(op),
      first_name_(name),
      dtype_(first.dtype()),
      stream_(current_stream(first.device())),
      backend_(backend_for(op, name, first.device())) {
  if (!device().is_cpu()) async_ = backend_.async_ops();
  if (async_ != nullptr) async_->raise_deferred(stream_);
  const auto usable = [&](DType dtype) {
    return is_taken(takes, dtype) && backend_.supports(dtype);
  };
  if (usable(dtype_)) return;
  std::vector<DType> expected;
  std::ranges::copy_if(kDTypes, std::back_inserter(expected), usable);
  fail<TypeError>(name, " is ", dtype_, ", expected one of ", joined(expected), " on ", device());
}

void Call::expect_device(std::string_view name, const Tensor& tensor) const {
  if (tensor.device() != device()) {
    fail(name, " is on ", tensor.device(), ", expected ", device(), " like ", first_name_);
  }
}

void Call::expect_values(std::string_view name, const Tensor& tensor) const {
  if (tensor.dtype() != dtype_) {
    fail<TypeError>(name, " is ", tensor.dtype(), ", expected ", dtype_, " like ", first_name_);
  }
  expect_device(name, tensor);
}

void Call::expect_ids(std::string_view name, const Tensor& ids) const {
  if (!is_integer(ids.dtype()))
    fail<TypeError>(name, " is ", ids.dtype(), ", expected int32 or int64");
  expect_device(name, ids);
}

void Call::expect_rank(std::string_view name, const Tensor& tensor, int rank) const {
  if (tensor.rank() != rank) fail(name, " has shape ", tensor.shape(), ", expected rank ", rank);
}

void Call::expect_shape(std::string_view name, const Tensor& tensor, const Dims& shape) const {
  if (tensor.shape() != shape) fail(name, " has shape ", tensor.shape(), ", expected ", shape);
}

void Call::expect_valid_shape(std::string_view name, const Dims& shape) const {
  if (is_addressable(shape, dtype_)) return;
  if (std::ranges::min(shape) < 0) fail(name, " is ", shape, ", expected no negative entry");
  fail(name, " is ", shape, ", which is too large to address");
}

void Call::expect_writable(std::string_view name, const Tensor& tensor) const {
  if (!tensor.writable()) fail(name, " is read-only, expected a writable array");
  if (overlaps_itself(tensor)) {
    fail(name, " has elements that overlap each other: shape ", tensor.shape(), ", byte strides ",
         tensor.strides());
  }
}

void Call::expect_apart(std::string_view written_name, const Tensor& written, std::string_view name,
                        const Tensor& input) const {
  if (overlaps(written, input))
    fail(written_name, " overlaps ", name, ", expected separate memory");
}

Tensor Call::empty(const Dims& shape) const {
  expect_valid_shape("the result's shape", shape);
  return run([&](auto&&...) { return Tensor::empty(shape, dtype_, device()); });
}

Tensor Call::zeros(const Dims& shape) const {
  expect_valid_shape("the result's shape", shape);
  return run([&](auto&&...) { return Tensor::zeros(shape, dtype_, device()); });
}

Tensor Call::output(const Dims& shape, const std::optional<Tensor>& out) const {
  if (!out) return empty(shape);
  expect_values("out", *out);
  expect_shape("out", *out, shape);
  expect_writable("out", *out);
  return *out;
}

Tensor Call::copy(const Tensor& input) const {
  return run([&](auto&&...) { return input.clone(); });
}

Tensor Call::flat(const Tensor& input) const {
  return run(
      [&](auto&&...) { return input.contiguous().view({input.size()}, {size_of(input.dtype())}); });
}

bool Call::screen(const Tensor& ids, std::span<const IdBounds> features,
                  const std::optional<BagScreening>& bags, Callback<> meanwhile) const {
  return async_->screen(stream_, {op_, reporting_on(*async_, stream_), ids, features, bags},
                        meanwhile);
}

void Call::map(MapOp op, Sweep& sweep) const {
  if (sweep.size() == 0) return;
  simplify(sweep.axes);
  run([&](Backend& backend, const Stream& stream) { backend.map(stream, op, sweep); });
}

void Call::reduce(Sweep& sweep) const {
  if (!sweep.sums()) {
    return map(sweep.number || sweep.data[kY] != nullptr ? MapOp::mul : MapOp::copy, sweep);
  }
  run([&](Backend& backend, const Stream& stream) { backend.reduce(stream, sweep); });
}

}  // namespace rowkit

#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "core/async_ops.h"
#include "core/backend.h"
#include "core/message.h"
#include "rowkit/tensor.h"

namespace rowkit {

/// The dtypes that an operator takes for its values.
enum class Takes : uint8_t { floats, numbers, anything };

constexpr bool is_taken(Takes takes, DType dtype) {
  return is_float(dtype) || takes == Takes::anything ||
         (takes == Takes::numbers && is_integer(dtype));
}

/// One call of an operator: one device and one dtype, with the operator's name on every error.
class Call {
 public:
  /// `first`, called `name`, sets the device and the dtype.
  Call(std::string_view op, std::string_view name, const Tensor& first, Takes takes);

  DType dtype() const { return dtype_; }
  Device device() const { return stream_.device; }
  /// Null unless the back end has them.
  AsyncOps* async() const { return async_; }

  template <class Exception = ValueError, class... Parts>
  [[noreturn]] void fail(const Parts&... parts) const {
    rowkit::fail<Exception>(op_, ": ", parts...);
  }

  // Checks.

  void expect_device(std::string_view name, const Tensor& tensor) const;
  void expect_values(std::string_view name, const Tensor& tensor) const;
  void expect_ids(std::string_view name, const Tensor& ids) const;
  void expect_rank(std::string_view name, const Tensor& tensor, int rank) const;
  void expect_shape(std::string_view name, const Tensor& tensor, const Dims& shape) const;
  void expect_valid_shape(std::string_view name, const Dims& shape) const;
  /// Writable, with no two elements at one address.
  void expect_writable(std::string_view name, const Tensor& tensor) const;
  void expect_apart(std::string_view written_name, const Tensor& written, std::string_view name,
                    const Tensor& input) const;

  // Results.

  Tensor empty(const Dims& shape) const;
  Tensor zeros(const Dims& shape) const;
  /// The caller's `out`, once checked, or else a new tensor.
  Tensor output(const Dims& shape, const std::optional<Tensor>& out) const;

  /// A row-major copy of an input.
  Tensor copy(const Tensor& input) const;
  /// An input's elements as one contiguous, aligned list; a view if they lie so already.
  Tensor flat(const Tensor& input) const;

  // Work.

  /// Returns `work(backend, stream)`, and names the operator if memory or the device fails there.
  template <class Work>
  auto run(const Work& work) const {
    try {
      return work(backend_, stream_);
    } catch (const MemoryError& error) {
      fail<MemoryError>(error.what());
    } catch (const DeviceError& error) {
      fail<DeviceError>(error.what());
    }
  }

  /// As `AsyncOps::screen`, which the back end must have.
  bool screen(const Tensor& ids, std::span<const IdBounds> features,
              const std::optional<BagScreening>& bags, Callback<> meanwhile) const;

  /// Does nothing if the sweep is empty.
  void map(MapOp op, Sweep& sweep) const;
  /// Returns x, or x * y, summed into a new tensor. `plan(out)` gives the sweep.
  template <class Plan>
  Tensor reduce_to(const Dims& shape, int64_t terms, const Plan& plan) const {
    if (terms == 0) return zeros(shape);
    Tensor out = empty(shape);
    Sweep sweep = plan(out);
    reduce(sweep);
    return out;
  }

 private:
  void reduce(Sweep& sweep) const;

  std::string_view op_;
  std::string_view first_name_;
  DType dtype_;
  Stream stream_;
  Backend& backend_;
  AsyncOps* async_ = nullptr;
};

}  // namespace rowkit

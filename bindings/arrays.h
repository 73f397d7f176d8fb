// One way in and out for the arrays of every framework. Nothing is copied.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "arguments.h"
#include "rowkit/broadcast.h"
#include "rowkit/tensor.h"

namespace rowkit::python {

/// How to read and make the arrays of one Python type.
class Framework {
 public:
  virtual ~Framework() = default;

  /// Valid while the object lives and is not resized.
  virtual Tensor view(const Argument& argument) const = 0;
  /// An array that shares the tensor's memory, which the tensor must own.
  virtual nb::object wrap(const Tensor& tensor) const = 0;
  /// Tells the framework's autograd that arrays have been changed in place.
  virtual void mark_written(std::span<const nb::handle> /*objects*/) const {}
};

const Framework& numpy_framework();
/// Null if the object is not an array.
const Framework* framework_of(nb::handle object);

struct Array {
  Tensor tensor;
  const Framework* framework;
  /// Keeps the memory alive.
  nb::object object;

  /// A tensor that itself keeps the object alive, for use after this call has returned.
  Tensor owning() const;
};

/// The arrays of a sequence.
struct ArrayList {
  explicit ArrayList(const Argument& argument);
  void mark_written() const;

  nb::list objects;
  std::vector<Tensor> tensors;
  std::vector<const Framework*> frameworks;
};

Array to_array(const Argument& argument);
/// An array, or a number or nested sequence of integers, which is then put on `device`.
Array to_ids(const Argument& argument, Device device = {});

/// The caller's `out=`, or else a new array of the first argument's framework.
class Output {
 public:
  Output(std::string_view op, nb::handle out);

  /// Gives the caller's tensor to an operator's options.
  void lend(std::optional<Tensor>& option) const {
    if (array_) option = array_->tensor;
  }
  nb::object finish(const Tensor& result, const Framework& framework) const;

 private:
  std::optional<Array> array_;
};

/// An argument that is an array or a number.
class ArrayOrNumber {
 public:
  /// `other` is the second operand: a NumPy scalar counts as an array only beside another number.
  ArrayOrNumber(const Argument& argument, nb::handle other);

  Operand operand() const { return array_ ? Operand(array_->tensor) : Operand(number_); }
  const Framework* framework() const { return array_ ? array_->framework : nullptr; }
  int64_t size() const { return array_ ? array_->tensor.size() : 1; }

 private:
  std::optional<Array> array_;
  Number number_;
};

}  // namespace rowkit::python

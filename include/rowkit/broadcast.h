// Broadcast arithmetic, tiling, sums, and their gradients.
#pragma once

#include <array>
#include <concepts>
#include <cstdint>
#include <optional>
#include <variant>

#include "rowkit/sparse_rows.h"
#include "rowkit/tensor.h"

namespace rowkit {

/// A plain number. It takes the precision that the other operand is computed in.
using Number = std::variant<int64_t, double>;

/// An argument that is a tensor or a number. It refers to the tensor, so it is not for keeping.
class Operand {
 public:
  Operand(const Tensor& tensor) : tensor_(&tensor) {}
  Operand(Number number) : number_(number) {}
  Operand(std::signed_integral auto number) : number_(static_cast<int64_t>(number)) {}
  Operand(std::floating_point auto number) : number_(static_cast<double>(number)) {}

  /// Null for a number.
  const Tensor* tensor() const { return tensor_; }
  const Number& number() const { return number_; }

 private:
  const Tensor* tensor_ = nullptr;
  Number number_;
};

struct BinaryOptions {
  /// The dimension at which the operand of lower rank starts. -1 is NumPy's broadcasting.
  int64_t axis = -1;
  /// Where to write the result. It may be exactly x or y, and may not overlap them otherwise.
  std::optional<Tensor> out{};
};

Tensor add(const Operand& x, const Operand& y, const BinaryOptions& options = {});
Tensor mul(const Operand& x, const Operand& y, const BinaryOptions& options = {});
/// Scales the stored rows by a number, or by a tensor of one element.
SparseRows mul(const SparseRows& x, const Operand& scalar);

struct BinaryGradOptions {
  int64_t axis = -1;
  /// Which of dx and dy to compute.
  std::array<bool, 2> need{true, true};
};

/// Each has its operand's shape, and is absent if it was not needed.
struct BinaryGrads {
  std::optional<Tensor> dx;
  std::optional<Tensor> dy;
};

/// The gradient of an operand that has the shape of `grad` is `grad` itself.
BinaryGrads add_grad(const Tensor& grad, const Dims& x_shape, const Dims& y_shape,
                     const BinaryGradOptions& options = {});
BinaryGrads mul_grad(const Tensor& grad, const Operand& x, const Operand& y,
                     const BinaryGradOptions& options = {});

struct TileOptions {
  /// Where to write the result. It may not overlap x.
  std::optional<Tensor> out{};
};

/// As numpy.tile: the shorter of x's shape and `times` gets leading 1s. A count may be 0.
Tensor tile(const Tensor& x, const Dims& times, const TileOptions& options = {});
Tensor tile_grad(const Tensor& grad, const Dims& x_shape, const Dims& times);

struct SumOptions {
  /// Negative axes count from the end. Absent sums everything; `Dims{}` copies.
  std::optional<Dims> axes{};
  bool keepdims = false;
};

Tensor sum(const Tensor& x, const SumOptions& options = {});

}  // namespace rowkit

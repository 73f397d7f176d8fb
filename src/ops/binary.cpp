// add and mul, and their gradients.
#include <algorithm>
#include <utility>

#include "core/layout.h"
#include "ops/call.h"
#include "rowkit/broadcast.h"

namespace rowkit {
namespace {

/// Where two operands lie within their common shape.
struct Broadcast {
  Dims shape;
  /// The dimension at which x, and y, starts.
  std::array<int, 2> lead{};
};

int64_t extent_at(const Dims& shape, int dimension) {
  return dimension >= 0 && dimension < shape.size() ? shape[dimension] : 1;
}

Broadcast plan_broadcast(const Call& call, const Dims& x, const Dims& y, int64_t axis) {
  if (x == y) return {x};
  const int rank = std::max(x.size(), y.size());
  Broadcast plan{{}, {rank - x.size(), rank - y.size()}};
  if (axis != -1) {
    if (axis < 0 || axis > rank) call.fail("axis is ", axis, ", expected -1 or 0 to ", rank);
    const bool x_moves = x.size() < y.size();
    const Dims& moved = x_moves ? x : y;
    for (int i = rank - static_cast<int>(axis); i < moved.size(); ++i) {
      if (moved[i] == 1) continue;
      call.fail(x_moves ? "x" : "y", " of shape ", moved, " at axis ", axis, " overhangs ",
                x_moves ? "y" : "x", " of shape ", x_moves ? y : x);
    }
    plan.lead[x_moves ? 0 : 1] = static_cast<int>(axis);
  }
  for (int i = 0; i < rank; ++i) {
    const int64_t from_x = extent_at(x, i - plan.lead[0]);
    const int64_t from_y = extent_at(y, i - plan.lead[1]);
    if (from_x != from_y && from_x != 1 && from_y != 1) {
      call.fail("x of shape ", x, " and y of shape ", y, " do not broadcast at axis ", axis,
                ": dimension ", i, " is ", from_x, " in x and ", from_y, " in y");
    }
    plan.shape.push_back(from_x == 1 ? from_y : from_x);
  }
  return plan;
}

/// An operand, and the dimension of the common shape at which it starts.
struct Placed {
  Operand operand;
  int lead = 0;
};

/// The operands are in the order of their slots.
Sweep sweep_over(const Call& call, const Dims& shape, std::initializer_list<Placed> operands) {
  Sweep sweep(call.dtype());
  for (int i = 0; i < shape.size(); ++i) {
    if (shape[i] == 1) continue;
    sweep.append({shape[i], {}});
    for (int slot = 0; const auto& [operand, lead] : operands) {
      const Tensor* tensor = operand.tensor();
      if (tensor != nullptr && extent_at(tensor->shape(), i - lead) != 1) {
        sweep.axes.back().stride[slot] = tensor->strides()[i - lead];
      }
      ++slot;
    }
  }
  for (int slot = 0; const auto& [operand, lead] : operands) {
    if (operand.tensor() == nullptr) sweep.number = operand.number();
    sweep.data[slot++] = operand.tensor() == nullptr ? nullptr : operand.tensor()->data();
  }
  return sweep;
}

const Dims& shape_of(const Operand& operand) {
  static const Dims scalar;
  return operand.tensor() == nullptr ? scalar : operand.tensor()->shape();
}

void expect_operand(const Call& call, std::string_view name, const Operand& operand) {
  if (operand.tensor() != nullptr) return call.expect_values(name, *operand.tensor());
  if (is_float(call.dtype())) return;
  const auto* whole = std::get_if<int64_t>(&operand.number());
  if (whole == nullptr) {
    call.fail<TypeError>(name, " is the float ", std::get<double>(operand.number()),
                         ", expected an integer to go with an ", call.dtype(), " array");
  }
  if (call.dtype() == DType::int32 && !std::in_range<int32_t>(*whole)) {
    call.fail(name, " is ", *whole, ", expected a number that fits int32");
  }
}

void expect_an_array(std::string_view op, const Operand& x, const Operand& y) {
  if (x.tensor() == nullptr && y.tensor() == nullptr) {
    fail<TypeError>(op, ": x and y are both numbers, expected at least one array");
  }
}

Tensor binary(std::string_view name, MapOp op, const Operand& x, const Operand& y,
              const BinaryOptions& options) {
  expect_an_array(name, x, y);
  // A number can stand only in y's slot, and both operations commute.
  const bool swapped = x.tensor() == nullptr;
  const Operand& first = swapped ? y : x;
  const Operand& second = swapped ? x : y;
  const Call call(name, swapped ? "y" : "x", *first.tensor(), Takes::numbers);
  expect_operand(call, swapped ? "x" : "y", second);
  const Broadcast plan = plan_broadcast(call, shape_of(x), shape_of(y), options.axis);
  Tensor out = call.output(plan.shape, options.out);
  if (options.out) {
    for (const auto& [input_name, input] :
         {std::pair("x", x.tensor()), std::pair("y", y.tensor())}) {
      if (input != nullptr && !is_same_view(out, *input)) {
        call.expect_apart("out", out, input_name, *input);
      }
    }
  }
  Sweep sweep = sweep_over(call, plan.shape,
                           {{out}, {first, plan.lead[swapped]}, {second, plan.lead[!swapped]}});
  call.map(op, sweep);
  return out;
}

/// Both gradients of a product in one pass. `stretched` is the operand, 0 or 1, whose gradient may
/// be a sum.
BinaryGrads paired_grads(const Call& call, const Tensor& grad, const std::array<Placed, 2>& factors,
                         int stretched) {
  const int other = 1 - stretched;
  const std::array grads{call.empty(shape_of(factors[0].operand)),
                         call.empty(shape_of(factors[1].operand))};
  const Sweep sweep = sweep_over(call, grad.shape(),
                                 {{grads[stretched], factors[stretched].lead},
                                  {grad},
                                  factors[other],
                                  {grads[other], factors[other].lead},
                                  factors[stretched]});
  call.run([&](Backend& backend, const Stream& stream) { backend.product_pair(stream, sweep); });
  return {grads[0], grads[1]};
}

}  // namespace

Tensor add(const Operand& x, const Operand& y, const BinaryOptions& options) {
  return binary("add", MapOp::add, x, y, options);
}

Tensor mul(const Operand& x, const Operand& y, const BinaryOptions& options) {
  return binary("mul", MapOp::mul, x, y, options);
}

SparseRows mul(const SparseRows& x, const Operand& scalar) {
  const Tensor* tensor = scalar.tensor();
  if (tensor == nullptr) return x.with_values(mul(x.values(), scalar));
  if (tensor->size() != 1) {
    fail<ValueError>("mul: a SparseRows takes a scalar, got an array of shape ", tensor->shape());
  }
  return x.with_values(mul(x.values(), tensor->view({}, {})));
}

BinaryGrads add_grad(const Tensor& grad, const Dims& x_shape, const Dims& y_shape,
                     const BinaryGradOptions& options) {
  const Call call("add_grad", "grad", grad, Takes::numbers);
  call.expect_valid_shape("x_shape", x_shape);
  call.expect_valid_shape("y_shape", y_shape);
  const Broadcast plan = plan_broadcast(call, x_shape, y_shape, options.axis);
  call.expect_shape("grad", grad, plan.shape);
  const auto grad_of = [&](int operand, const Dims& shape) -> std::optional<Tensor> {
    if (!options.need[operand]) return std::nullopt;
    if (shape == plan.shape) return grad;
    return call.reduce_to(shape, grad.size(), [&](const Tensor& out) {
      return sweep_over(call, plan.shape, {{out, plan.lead[operand]}, {grad}});
    });
  };
  return {grad_of(0, x_shape), grad_of(1, y_shape)};
}

BinaryGrads mul_grad(const Tensor& grad, const Operand& x, const Operand& y,
                     const BinaryGradOptions& options) {
  expect_an_array("mul_grad", x, y);
  const Call call("mul_grad", "grad", grad, Takes::numbers);
  expect_operand(call, "x", x);
  expect_operand(call, "y", y);
  const Broadcast plan = plan_broadcast(call, shape_of(x), shape_of(y), options.axis);
  call.expect_shape("grad", grad, plan.shape);
  const std::array<Placed, 2> factors{{{x, plan.lead[0]}, {y, plan.lead[1]}}};

  if (options.need[0] && options.need[1] && x.tensor() && y.tensor() && grad.size() > 0) {
    if (x.tensor()->size() == grad.size()) return paired_grads(call, grad, factors, 1);
    if (y.tensor()->size() == grad.size()) return paired_grads(call, grad, factors, 0);
  }
  const auto grad_of = [&](int operand) -> std::optional<Tensor> {
    if (!options.need[operand]) return std::nullopt;
    const Placed& own = factors[operand];
    return call.reduce_to(shape_of(own.operand), grad.size(), [&](const Tensor& out) {
      return sweep_over(call, plan.shape, {{out, own.lead}, {grad}, factors[1 - operand]});
    });
  };
  return {grad_of(0), grad_of(1)};
}

}  // namespace rowkit

// tile and its gradient: a broadcast over each dimension split into a repeat and a source index.
#include <algorithm>

#include "ops/call.h"
#include "rowkit/broadcast.h"

namespace rowkit {
namespace {

struct Tiling {
  /// All three have the result's rank.
  Dims source;
  Dims times;
  Dims shape;
};

Dims with_leading_ones(const Dims& dims, int rank) {
  Dims padded = Dims::filled(rank - dims.size(), 1);
  for (const int64_t entry : dims) padded.push_back(entry);
  return padded;
}

Tiling plan_tiling(const Call& call, const Dims& x_shape, const Dims& times) {
  const int rank = std::max(x_shape.size(), times.size());
  Tiling plan{with_leading_ones(x_shape, rank), with_leading_ones(times, rank),
              Dims::filled(rank, 0)};
  for (int i = 0; i < rank; ++i) {
    if (plan.times[i] < 0) call.fail("times is ", times, ", expected no negative count");
    if (__builtin_mul_overflow(plan.source[i], plan.times[i], &plan.shape[i])) {
      call.fail("shape ", x_shape, " tiled ", times, " times is too large to address");
    }
  }
  return plan;
}

/// Walks `tiled` in one of the slots kOut and kX, and `source` in the other.
Sweep sweep_over(const Tiling& plan, const Tensor& tiled, Slot tiled_slot, const Tensor& source) {
  const Slot source_slot = tiled_slot == kOut ? kX : kOut;
  const int lead = tiled.rank() - source.rank();
  Sweep sweep(tiled.dtype());
  sweep.data[tiled_slot] = tiled.data();
  sweep.data[source_slot] = source.data();
  for (int i = 0; i < tiled.rank(); ++i) {
    Axis repeat{plan.times[i], {}};
    Axis within{plan.source[i], {}};
    repeat.stride[tiled_slot] = tiled.strides()[i] * within.extent;
    within.stride[tiled_slot] = tiled.strides()[i];
    within.stride[source_slot] = i < lead ? 0 : source.strides()[i - lead];
    sweep.append(repeat);
    sweep.append(within);
  }
  return sweep;
}

}  // namespace

Tensor tile(const Tensor& x, const Dims& times, const TileOptions& options) {
  const Call call("tile", "x", x, Takes::anything);
  const Tiling plan = plan_tiling(call, x.shape(), times);
  Tensor out = call.output(plan.shape, options.out);
  if (options.out) call.expect_apart("out", out, "x", x);
  if (out.size() == 0) return out;
  Sweep sweep = sweep_over(plan, out, kOut, x);
  call.map(MapOp::copy, sweep);
  return out;
}

Tensor tile_grad(const Tensor& grad, const Dims& x_shape, const Dims& times) {
  const Call call("tile_grad", "grad", grad, Takes::numbers);
  call.expect_valid_shape("x_shape", x_shape);
  const Tiling plan = plan_tiling(call, x_shape, times);
  call.expect_shape("grad", grad, plan.shape);
  return call.reduce_to(x_shape, grad.size(),
                        [&](const Tensor& out) { return sweep_over(plan, grad, kX, out); });
}

}  // namespace rowkit

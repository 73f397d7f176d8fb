#include <bitset>

#include "ops/call.h"
#include "rowkit/broadcast.h"

namespace rowkit {
namespace {

std::bitset<kMaxRank> summed_dimensions(const Call& call, int rank,
                                        const std::optional<Dims>& axes) {
  std::bitset<kMaxRank> summed;
  if (!axes) return summed.set();
  for (const int64_t axis : *axes) {
    if (axis < -rank || axis >= rank) {
      call.fail("axes has ", axis, ", outside the ", rank, " dimensions of x");
    }
    const auto dimension = static_cast<size_t>(axis < 0 ? axis + rank : axis);
    if (summed[dimension]) call.fail("axes is ", *axes, ", expected no dimension twice");
    summed.set(dimension);
  }
  return summed;
}

}  // namespace

Tensor sum(const Tensor& x, const SumOptions& options) {
  const Call call("sum", "x", x, Takes::numbers);
  const auto summed = summed_dimensions(call, x.rank(), options.axes);
  Dims shape;
  for (int i = 0; i < x.rank(); ++i) {
    if (!summed[i] || options.keepdims) shape.push_back(summed[i] ? 1 : x.shape()[i]);
  }
  return call.reduce_to(shape, x.size(), [&](const Tensor& out) {
    Sweep sweep(x.dtype());
    sweep.data = {out.data(), x.data()};
    for (int i = 0, kept = 0; i < x.rank(); ++i) {
      sweep.append({x.shape()[i], {summed[i] ? 0 : out.strides()[kept], x.strides()[i]}});
      if (!summed[i] || options.keepdims) ++kept;
    }
    return sweep;
  });
}

}  // namespace rowkit

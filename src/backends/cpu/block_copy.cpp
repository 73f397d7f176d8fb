#include "backends/cpu/block_copy.h"

namespace rowkit::cpu {

void BlockCopy::operator()(std::byte* to, Run from, uint32_t short_axes) {
  if (short_axes != 0 && short_axes != planned_short_axes_) {
    for_short_.reset();
    planned_short_axes_ = short_axes;
  }
  std::optional<CopyPlan>& plan = short_axes == 0 ? for_whole_ : for_short_;
  if (!plan) plan.emplace(joined_loops(short_axes), size_of(blocking_.sweep().dtype));
  (*plan)(to, from);
}

CopyPlan::Loops BlockCopy::joined_loops(uint32_t short_axes) const {
  const Axes& axes = blocking_.sweep().axes;
  CopyPlan::Loops loops;
  int64_t run_stride = size_of(blocking_.sweep().dtype);
  for (int i = axes.size() - 1; i >= 0; --i) {
    const CopyPlan::Loop loop{blocking_.extent(i, short_axes),
                              to_ ? axes[i].stride[*to_] : run_stride,
                              from_ ? axes[i].stride[*from_] : run_stride};
    if (loop.extent == 1) continue;
    run_stride *= loop.extent;
    if (!loops.empty() && loop.to_stride == loops.back().to_stride * loops.back().extent &&
        loop.from_stride == loops.back().from_stride * loops.back().extent) {
      loops.back().extent *= loop.extent;
    } else {
      loops.push_back(loop);
    }
  }
  return loops;
}

}  // namespace rowkit::cpu

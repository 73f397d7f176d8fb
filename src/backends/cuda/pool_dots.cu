// The gradient of a pooled lookup's weights.
#include "backends/cuda/pool_job.cuh"

namespace rowkit::cuda {
namespace {

/// The ids that share one search for their bag.
constexpr int64_t kStretch = 8;

/// A team takes a stretch of ids, and its lanes the packs of each row.
template <class T, bool kWhole>
ROWKIT_KERNEL void dots_kernel(const Job job, int team_shift, T* out) {
  const Team team(team_shift);
  const int64_t end = job.bags.end();
  for (int64_t first = job.bags.begin() + team.index() * kStretch; first < end;
       first += team.count() * kStretch) {
    int64_t bag = job.bags.holding(first);
    for (int64_t i = first; i < lesser(first + kStretch, end); ++i) {
      bag = job.bags.holding(i, bag);
      const std::byte* grad = job.pooled + bag * job.pooled_stride;
      const int64_t id = job.ids[i];
      const int64_t width = names_row(job.bounds, id) ? job.width : 0;
      double total = 0;
      for (int64_t column = team.lane() * kLanes<T>; column < width;
           column += team.size() * kLanes<T>) {
        const int count = lanes_within<T>(column, width);
        const Pack<T> a = load<T, kWhole>(job.table.at(id, column), job.table.step, count);
        const Pack<T> b = load<T, kWhole>(grad + column * kBytes<T>, kBytes<T>, count);
        Computed<T> sum = 0;
#pragma unroll
        for (int k = 0; k < kLanes<T>; ++k) sum += widen(a[k]) * widen(b[k]);
        total += sum;
      }
      const Computed<T> dot = team.sum(static_cast<Computed<T>>(total));
      if (team.lane() == 0) out[i] = narrow<T>(dot);
    }
  }
}

}  // namespace

void pool_dots(const Queue& queue, const PoolJob& job, const Tensor& out) {
  if (job.bags.count() == 0) return;
  const int shift = shift_for(packs_in_row(job), kWarp);
  with_float_type(out.dtype(), [&](auto type) {
    using T = decltype(type);
    launch(queue, has_whole_packs(job) ? dots_kernel<T, true> : dots_kernel<T, false>,
           grid_for(queue, ceil_div(job.ids.size(), kStretch) << shift), Job::of(job), shift,
           out.data<T>());
  });
}

}  // namespace rowkit::cuda

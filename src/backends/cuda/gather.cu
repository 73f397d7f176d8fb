// Plain lookup.
#include "backends/cuda/divisor.cuh"
#include "backends/cuda/rows.cuh"

namespace rowkit::cuda {
namespace {

struct GatherPlan {
  Matrix table;
  Matrix out;
  Integers ids;
  IdBounds bounds;
  int64_t width;
  Divisor packs_per_row;
  int64_t packs;
};

/// T is an unsigned integer of the elements' size.
template <class T, bool kWhole>
ROWKIT_KERNEL void gather_kernel(const GatherPlan plan) {
  const int64_t stride = thread_count() * kInFlight;
  for (int64_t first = int64_t{blockIdx.x} * kThreads * kInFlight + threadIdx.x; first < plan.packs;
       first += stride) {
    std::array<int64_t, kInFlight> row;
    std::array<int64_t, kInFlight> column;
    std::array<int64_t, kInFlight> id;
    std::array<Pack<T>, kInFlight> pack{};
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      row[i] = lesser(first + i * kThreads, plan.packs - 1);
      column[i] = plan.packs_per_row.split(row[i]) * kLanes<T>;
      id[i] = plan.ids[row[i]];
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (!names_row(plan.bounds, id[i])) continue;
      pack[i] = load<T, kWhole>(plan.table.at(id[i], column[i]), plan.table.step,
                                lanes_within<T>(column[i], plan.width));
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (first + i * kThreads >= plan.packs) continue;
      store<T, kWhole>(plan.out.at(row[i], column[i]), kBytes<T>,
                       lanes_within<T>(column[i], plan.width), pack[i]);
    }
  }
}

}  // namespace

void gather(const Queue& queue, const Tensor& table, const Tensor& ids, int64_t padding,
            const Tensor& out) {
  const int64_t width = table.shape()[1];
  const int64_t packs = ceil_div(width, lanes_of(table.dtype()));
  const GatherPlan plan{Matrix::of(table),           Matrix::of(out), Integers::of(ids),
                        {table.shape()[0], padding}, width,           Divisor(packs),
                        packs * ids.size()};
  const bool whole = has_whole_packs(table) && has_whole_packs(out);
  with_float_type(table.dtype(), [&](auto type) {
    using T = Bits<decltype(type)>;
    launch(queue, whole ? gather_kernel<T, true> : gather_kernel<T, false>,
           grid_for(queue, ceil_div(plan.packs, kInFlight)), plan);
  });
}

}  // namespace rowkit::cuda

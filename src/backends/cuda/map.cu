// Broadcast maps: add, mul, tile and strided copies.
#include <variant>

#include "backends/cuda/nest.cuh"

namespace rowkit::cuda {
namespace {

constexpr int kUsed = kY + 1;

struct MapPlan {
  Nest<kUsed> nest;
  std::array<std::byte*, kUsed> data;
  Axis last;
  MapOp op;
};

/// `number` stands in for y if there is none.
template <class T, bool kWhole>
ROWKIT_KERNEL void map_kernel(const __grid_constant__ MapPlan plan, Computed<T> number) {
  const auto& step = plan.last.stride;
  const bool has_y = plan.data[kY] != nullptr;
  const int64_t stride = thread_count() * kInFlight;
  for (int64_t first = int64_t{blockIdx.x} * kThreads * kInFlight + threadIdx.x;
       first < plan.nest.size(); first += stride) {
    std::array<Pack<T>, kInFlight> x{};
    std::array<Pack<T>, kInFlight> y{};
    std::array<int64_t, kInFlight> out{};
    std::array<int, kInFlight> count{};
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (first + i * kThreads >= plan.nest.size()) continue;
      const auto place = plan.nest.locate(first + i * kThreads);
      out[i] = place.offset[kOut];
      count[i] = kWhole ? kLanes<T> : lanes_within<T>(place.inner * kLanes<T>, plan.last.extent);
      x[i] = load_operand<T, kWhole>(plan.data[kX] + place.offset[kX], step[kX], count[i]);
      if (has_y)
        y[i] = load_operand<T, kWhole>(plan.data[kY] + place.offset[kY], step[kY], count[i]);
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (count[i] == 0) continue;
      if (sizeof(T) > 1 && plan.op != MapOp::copy) {
#pragma unroll
        for (int k = 0; k < kLanes<T>; ++k) {
          const Computed<T> a = widen(x[i][k]);
          const Computed<T> b = has_y ? widen(y[i][k]) : number;
          x[i][k] = narrow<T>(plan.op == MapOp::add ? a + b : a * b);
        }
      }
      store<T, kWhole>(plan.data[kOut] + out[i], step[kOut], count[i], x[i]);
    }
  }
}

template <class T>
void launch_map(const Queue& queue, MapOp op, const Sweep& sweep) {
  const MapPlan plan{{sweep.axes, kLanes<T>},
                     {sweep.data[kOut], sweep.data[kX], sweep.data[kY]},
                     sweep.axes.back(),
                     op};
  const auto number = std::visit([](auto value) { return static_cast<Computed<T>>(value); },
                                 sweep.number.value_or(Number{}));
  const bool whole =
      has_whole_packs(sweep, kOut) && has_whole_packs(sweep, kX) && has_whole_packs(sweep, kY);
  launch(queue, whole ? map_kernel<T, true> : map_kernel<T, false>,
         grid_for(queue, ceil_div(plan.nest.size(), kInFlight)), plan, number);
}

void dispatch(const Queue& queue, MapOp op, const Sweep& sweep) {
  if (sweep.dtype == DType::boolean) return launch_map<uint8_t>(queue, op, sweep);
  with_number_type(sweep.dtype, [&](auto type) { launch_map<decltype(type)>(queue, op, sweep); });
}

}  // namespace

void map(const Queue& queue, MapOp op, const Sweep& sweep) {
  Sweep part = sweep;
  if (part.axes.empty()) part.axes.push_back({1, {}});
  Axis& last = part.axes.back();
  // One long row is worth a second launch for its tail, so that the rest moves as whole packs.
  constexpr int64_t kLongRow = 1 << 16;
  const int64_t tail = last.extent % lanes_of(sweep.dtype);
  if (part.axes.size() == 1 && last.extent >= kLongRow && tail > 0) {
    last.extent -= tail;
    dispatch(queue, op, part);
    for (int slot = 0; slot < kUsed; ++slot) part.data[slot] += last.extent * last.stride[slot];
    last.extent = tail;
  }
  dispatch(queue, op, part);
}

}  // namespace rowkit::cuda

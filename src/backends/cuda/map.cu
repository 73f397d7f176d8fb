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
  /// Whether a slot is aligned and has no gaps, so that packs can run on across its rows.
  std::array<bool, kUsed> flat;
};

/// `number` stands in for y if there is none.
template <class T>
ROWKIT_DEVICE Pack<T> apply(const MapPlan& plan, Pack<T> x, const Pack<T>& y, Computed<T> number) {
  if (plan.op == MapOp::copy) return x;
#pragma unroll
  for (int k = 0; k < kLanes<T>; ++k) {
    const Computed<T> b = plan.data[kY] != nullptr ? widen(y[k]) : number;
    x[k] = narrow<T>(plan.op == MapOp::add ? widen(x[k]) + b : widen(x[k]) * b);
  }
  return x;
}

/// For rows of whole packs, which are the items of the nest.
template <class T>
ROWKIT_KERNEL void map_kernel(const __grid_constant__ MapPlan plan, Computed<T> number) {
  const auto& step = plan.last.stride;
  const int64_t stride = thread_count() * kInFlight;
  for (int64_t first = int64_t{blockIdx.x} * kThreads * kInFlight + threadIdx.x;
       first < plan.nest.size(); first += stride) {
    std::array<Pack<T>, kInFlight> x{};
    std::array<Pack<T>, kInFlight> y{};
    std::array<int64_t, kInFlight> out{};
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const auto place = plan.nest.locate(lesser(first + i * kThreads, plan.nest.size() - 1));
      out[i] = place.offset[kOut];
      if (first + i * kThreads >= plan.nest.size()) continue;
      x[i] = load_operand<T, true>(plan.data[kX] + place.offset[kX], step[kX], kLanes<T>);
      if (plan.data[kY] == nullptr) continue;
      y[i] = load_operand<T, true>(plan.data[kY] + place.offset[kY], step[kY], kLanes<T>);
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (first + i * kThreads >= plan.nest.size()) continue;
      store<T, true>(plan.data[kOut] + out[i], 0, kLanes<T>, apply<T>(plan, x[i], y[i], number));
    }
  }
}

/// Calls `visit(lane, address)` for a slot's elements of the pack that starts at item `first`.
template <class T, class Visit>
ROWKIT_DEVICE void walk(const MapPlan& plan, Slot slot, int64_t first, const Visit& visit) {
  const int count = lanes_within<T>(first, plan.nest.size());
  std::byte* address = nullptr;
  int left_in_row = 0;
#pragma unroll
  for (int k = 0; k < kLanes<T>; ++k) {
    if (k >= count) break;
    if (left_in_row == 0) {
      const auto place = plan.nest.locate(first + k);
      address = plan.data[slot] + place.offset[slot];
      left_in_row = lanes_within<T>(place.inner, plan.last.extent);
    }
    visit(k, address);
    address += plan.last.stride[slot];
    --left_in_row;
  }
}

/// For any layout. The items are elements, and a pack is the next few, in whichever rows they lie.
template <class T, bool kAligned>
ROWKIT_KERNEL void ragged_kernel(const __grid_constant__ MapPlan plan, Computed<T> number) {
  for (int64_t first = thread_index() * kLanes<T>; first < plan.nest.size();
       first += thread_count() * kLanes<T>) {
    const bool is_full = first + kLanes<T> <= plan.nest.size();
    const auto read = [&](Slot slot) {
      if (is_full && plan.flat[slot]) {
        return load<T, true>(plan.data[slot] + first * kBytes<T>, 0, kLanes<T>);
      }
      Pack<T> pack{};
      walk<T>(plan, slot, first,
              [&](int k, const std::byte* from) { pack[k] = load_one<T, kAligned>(from); });
      return pack;
    };
    const Pack<T> x = read(kX);
    const Pack<T> out = apply<T>(plan, x, plan.data[kY] != nullptr ? read(kY) : Pack<T>{}, number);
    if (is_full && plan.flat[kOut]) {
      store<T, true>(plan.data[kOut] + first * kBytes<T>, 0, kLanes<T>, out);
    } else {
      walk<T>(plan, kOut, first, [&](int k, std::byte* to) { store_one<T, kAligned>(to, out[k]); });
    }
  }
}

bool is_flat(const Sweep& sweep, int slot) {
  int64_t stride = size_of(sweep.dtype);
  for (int i = sweep.axes.size() - 1; i >= 0; stride *= sweep.axes[i--].extent) {
    if (sweep.axes[i].stride[slot] != stride) return false;
  }
  return is_aligned(sweep.data[slot], 0, kPackBytes);
}

template <class T>
void launch_map(const Queue& queue, MapOp op, const Sweep& sweep) {
  bool whole = true;
  bool aligned = true;
  for (int slot = 0; slot < kUsed; ++slot) {
    whole = whole && has_whole_packs(sweep, slot);
    for (const Axis& axis : sweep.axes) {
      aligned = aligned && is_aligned(sweep.data[slot], axis.stride[slot], kBytes<T>);
    }
  }
  const MapPlan plan{{sweep.axes, whole ? kLanes<T> : 1},
                     {sweep.data[kOut], sweep.data[kX], sweep.data[kY]},
                     sweep.axes.back(),
                     op,
                     {is_flat(sweep, kOut), is_flat(sweep, kX), is_flat(sweep, kY)}};
  const auto number = std::visit([](auto value) { return static_cast<Computed<T>>(value); },
                                 sweep.number.value_or(Number{}));
  const auto ragged = aligned ? ragged_kernel<T, true> : ragged_kernel<T, sizeof(T) == 1>;
  launch(queue, whole ? map_kernel<T> : ragged,
         grid_for(queue, ceil_div(plan.nest.size(), whole ? kInFlight : kLanes<T>)), plan, number);
}

}  // namespace

void map(const Queue& queue, MapOp op, const Sweep& sweep) {
  Sweep nested = sweep;
  if (nested.axes.empty()) nested.axes.push_back({1, {}});
  if (sweep.dtype == DType::boolean) return launch_map<uint8_t>(queue, op, nested);
  with_number_type(sweep.dtype, [&](auto type) { launch_map<decltype(type)>(queue, op, nested); });
}

}  // namespace rowkit::cuda

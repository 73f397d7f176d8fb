// Broadcast sums. A thread adds a few terms, its block adds those in a tree, and further passes add
// the blocks' sums. The shape of all this follows from the extents alone, never from the device.
#include "backends/cuda/nest.cuh"

namespace rowkit::cuda {
namespace {

/// Packs lie along the last axis. If that is summed, a result is the sum of a pack's lanes.
struct ReducePlan {
  Nest<kSlots> kept;
  Nest<kSlots> summed;
  std::array<std::byte*, kSlots> data;
  Axis last;
  /// A block is 2^depth_shift threads along the summed items, and the rest along the kept ones.
  int depth_shift = 0;
  int terms_per_thread = 0;
  /// A tile is one block's kept items within one chunk of the summed items.
  int64_t tiles = 0;
  Divisor tiles_per_chunk{};
  /// If there are several chunks: [chunks, results] in the compute type, which replaces out.
  std::byte* partials = nullptr;
  int64_t results = 0;

  __host__ ROWKIT_DEVICE bool sums_lanes() const { return last.stride[kOut] == 0; }
};

/// The sum of the summed items `first`, `first + depth`, ... of one kept item.
template <class T, bool kWhole>
ROWKIT_DEVICE Values<T> sum_items(const ReducePlan& plan, const Place<kSlots>& base,
                                  int64_t first) {
  const auto& step = plan.last.stride;
  const bool has_y = plan.data[kY] != nullptr;
  const bool has_second = plan.data[kSecondOut] != nullptr;
  const int64_t depth = int64_t{1} << plan.depth_shift;
  const int64_t end = lesser(first + plan.terms_per_thread * depth, plan.summed.size());
  Values<T> sum{};
  for (int64_t item = first; item < end; item += kInFlight * depth) {
    std::array<Pack<T>, kInFlight> x{};
    std::array<Pack<T>, kInFlight> y{};
    std::array<int64_t, kInFlight> second_out{};
    std::array<int, kInFlight> count{};
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (item + i * depth >= end) continue;
      const auto place = plan.summed.locate(item + i * depth);
      const int64_t column = (plan.sums_lanes() ? place.inner : base.inner) * kLanes<T>;
      count[i] = kWhole ? kLanes<T> : lanes_within<T>(column, plan.last.extent);
      const auto read = [&](Slot slot) {
        return load_operand<T, kWhole>(plan.data[slot] + base.offset[slot] + place.offset[slot],
                                       step[slot], count[i]);
      };
      x[i] = read(kX);
      if (has_y) y[i] = read(kY);
      second_out[i] = base.offset[kSecondOut] + place.offset[kSecondOut];
    }
    if (has_second) {
      // The second factor has the shape of out, so it is the same for each of these items.
      const Pack<T> factor =
          load_operand<T, kWhole>(plan.data[kSecondY] + base.offset[kSecondY], step[kSecondY],
                                  plan.sums_lanes() ? kLanes<T> : count[0]);
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        if (count[i] == 0) continue;
        Pack<T> product;
#pragma unroll
        for (int k = 0; k < kLanes<T>; ++k)
          product[k] = narrow<T>(widen(x[i][k]) * widen(factor[k]));
        store<T, kWhole>(plan.data[kSecondOut] + second_out[i], step[kSecondOut], count[i],
                         product);
      }
    }
    std::array<Values<T>, kInFlight> terms;
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
#pragma unroll
      for (int k = 0; k < kLanes<T>; ++k) {
        terms[i][k] = has_y ? widen(x[i][k]) * widen(y[i][k]) : widen(x[i][k]);
      }
    }
    add_terms(sum, terms);
  }
  return sum;
}

template <class T, bool kWhole>
ROWKIT_DEVICE void write_sum(const ReducePlan& plan, const Place<kSlots>& base, int64_t chunk,
                             Values<T> sum) {
  std::byte* out = plan.data[kOut] + base.offset[kOut];
  const int64_t partial = chunk * plan.results + base.offset[kOut] / kBytes<T>;
  if (plan.sums_lanes()) {
#pragma unroll
    for (int k = 1; k < kLanes<T>; ++k) sum[0] += sum[k];
    if (plan.partials == nullptr) return store_one(out, narrow<T>(sum[0]));
    return store_one(plan.partials + partial * kBytes<Computed<T>>, sum[0]);
  }
  const int count = lanes_within<T>(base.inner * kLanes<T>, plan.last.extent);
  if (plan.partials == nullptr) return store<T, kWhole>(out, kBytes<T>, count, narrow_all<T>(sum));
  store_values<T, kWhole>(plan.partials, partial, count, sum);
}

template <class T, bool kWhole>
ROWKIT_KERNEL void reduce_kernel(const __grid_constant__ ReducePlan plan) {
  __shared__ std::array<std::array<Computed<T>, kThreads>, kLanes<T>> shared;
  // Neighbouring threads go along the last axis, whichever kind that is.
  const auto thread = static_cast<int>(threadIdx.x);
  const int depth = 1 << plan.depth_shift;
  const int breadth = kThreads >> plan.depth_shift;
  const int deep = plan.sums_lanes() ? thread % depth : thread / breadth;
  const int across = plan.sums_lanes() ? thread / depth : thread % breadth;
  const int apart = plan.sums_lanes() ? 1 : breadth;

  for (int64_t tile = blockIdx.x; tile < plan.tiles; tile += gridDim.x) {
    int64_t chunk = tile;
    const int64_t item = plan.tiles_per_chunk.split(chunk) * breadth + across;
    const bool exists = item < plan.kept.size();
    const auto base = plan.kept.locate(exists ? item : 0);
    Values<T> sum{};
    if (exists)
      sum = sum_items<T, kWhole>(plan, base, chunk * depth * plan.terms_per_thread + deep);

    // Each round has places of its own, which the last barrier keeps from the next tile.
    for (int half = depth / 2; half > 0; half /= 2) {
      if (deep >= half && deep < 2 * half) {
#pragma unroll
        for (int k = 0; k < kLanes<T>; ++k) shared[k][thread] = sum[k];
      }
      __syncthreads();
      if (deep < half) {
#pragma unroll
        for (int k = 0; k < kLanes<T>; ++k) sum[k] += shared[k][thread + half * apart];
      }
    }
    if (depth > 1) __syncthreads();
    if (exists && deep == 0) write_sum<T, kWhole>(plan, base, chunk, sum);
  }
}

template <class T>
ROWKIT_KERNEL void narrow_kernel(const float* sums, int64_t count, T* out) {
  for (int64_t i = thread_index(); i < count; i += thread_count()) out[i] = narrow<T>(sums[i]);
}

/// Joins neighbours that every slot crosses evenly, where that changes no pack and no order.
Sweep with_joined_axes(const Sweep& sweep) {
  Sweep joined = sweep;
  joined.axes.truncate(1);
  for (int i = 1; i < sweep.axes.size(); ++i) {
    Axis& outer = joined.axes.back();
    const Axis& inner = sweep.axes[i];
    const bool keeps_packs = i + 1 < sweep.axes.size() || inner.stride[kOut] != 0 ||
                             inner.extent % lanes_of(sweep.dtype) == 0;
    if (keeps_packs && continues(outer, inner)) {
      outer = {outer.extent * inner.extent, inner.stride};
    } else {
      joined.axes.push_back(inner);
    }
  }
  return joined;
}

Nest<kSlots> nest_of(const Sweep& sweep, bool summed) {
  Axes axes;
  for (const Axis& axis : sweep.axes) {
    if ((axis.stride[kOut] == 0) == summed) axes.push_back(axis);
  }
  if (axes.empty()) axes.push_back({1, {}});
  const bool has_packs = (sweep.axes.back().stride[kOut] == 0) == summed;
  return {axes, has_packs ? lanes_of(sweep.dtype) : 1};
}

/// Fills in how the work is cut, and returns the number of chunks.
int64_t cut(ReducePlan& plan, int64_t lanes) {
  constexpr int64_t kEnoughThreads = 1 << 18;
  constexpr int64_t kLeastTerms = 16;
  constexpr int64_t kMostTerms = 64;
  constexpr int kThreadsPerLine = 8;
  // Not the number of kept items, which depends on the axes that the strides allowed to be joined.
  const int64_t kept = plan.sums_lanes() ? plan.results : ceil_div(plan.results, lanes);
  const int64_t summed = plan.summed.size();
  const int64_t terms = std::clamp(kept * summed / kEnoughThreads, kLeastTerms, kMostTerms);
  plan.terms_per_thread = static_cast<int>(round_up(terms, kInFlight));
  const int64_t threads = ceil_div(summed, plan.terms_per_thread);
  plan.depth_shift = plan.sums_lanes() ? std::max(shift_for(threads, kThreads),
                                                  shift_for(summed / 2, kThreadsPerLine))
                                       : shift_for(threads, kThreads >> shift_for(kept, kWarp));
  const int64_t chunks = ceil_div(threads, int64_t{1} << plan.depth_shift);
  const int64_t tiles_per_chunk = ceil_div(plan.kept.size(), kThreads >> plan.depth_shift);
  plan.tiles = chunks * tiles_per_chunk;
  plan.tiles_per_chunk = Divisor(tiles_per_chunk);
  return chunks;
}

template <class T>
void reduce_as(const Queue& queue, const Sweep& sweep) {
  using Sum = Computed<T>;
  ReducePlan plan{nest_of(sweep, false), nest_of(sweep, true), sweep.data, sweep.axes.back()};
  plan.results = 1;
  for (const Axis& axis : sweep.axes) plan.results *= axis.stride[kOut] == 0 ? 1 : axis.extent;
  const int64_t chunks = cut(plan, kLanes<T>);
  Workspace workspace(queue);
  if (chunks > 1) plan.partials = workspace.array<std::byte>(chunks * plan.results * kBytes<Sum>);
  bool whole = true;
  for (int slot = 0; slot < kSlots; ++slot) whole = whole && has_whole_packs(sweep, slot);
  launch(queue, whole ? reduce_kernel<T, true> : reduce_kernel<T, false>,
         grid_for(queue, plan.tiles * kThreads), plan);
  if (chunks == 1) return;

  Sweep rest(compute_dtype(sweep.dtype));
  rest.data = {sweep.data[kOut], plan.partials};
  rest.append({chunks, {0, plan.results * kBytes<Sum>}});
  rest.append({plan.results, {kBytes<Sum>, kBytes<Sum>}});
  if constexpr (std::is_same_v<T, Sum>) {
    reduce_as<Sum>(queue, rest);
  } else {
    auto* sums = workspace.array<float>(plan.results);
    rest.data[kOut] = reinterpret_cast<std::byte*>(sums);
    reduce_as<Sum>(queue, rest);
    launch(queue, narrow_kernel<T>, grid_for(queue, plan.results), sums, plan.results,
           reinterpret_cast<T*>(sweep.data[kOut]));
  }
}

}  // namespace

void reduce(const Queue& queue, const Sweep& sweep) {
  with_number_type(sweep.dtype,
                   [&](auto type) { reduce_as<decltype(type)>(queue, with_joined_axes(sweep)); });
}

}  // namespace rowkit::cuda

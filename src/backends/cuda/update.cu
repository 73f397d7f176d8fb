// Optimizer steps: a team sums a row's run in registers and updates the row at once.
#include "backends/cuda/faults.h"
#include "backends/cuda/runs.cuh"
#include "core/hash.h"
#include "core/message.h"

namespace rowkit::cuda {
namespace {

using optim::Rule;

template <class V>
ROWKIT_DEVICE V square_root(V value) {
  return std::sqrt(value);
}

#define ROWKIT_FORMULA ROWKIT_DEVICE
#include "core/update_rules-inl.h"
#undef ROWKIT_FORMULA

/// One table's step, as the host knows it.
struct Request {
  Matrix table;
  std::array<std::byte*, 2> state;
  Rule rule;
  bool lr_is_wide;
  RateSettings settings;
  double eps;
  uint64_t seed;
  int64_t step;
  int64_t first_row;
  /// Either may be null.
  const void* lr;
  int64_t* counter;
};

/// The same, once the device has read the step's number and learning rate.
struct Target {
  Matrix table;
  std::array<std::byte*, 2> state;
  Rule rule;
  bool blocked;
  uint64_t step_key;
  Coefficients<float> narrow;
  Coefficients<double> wide;

  template <class V>
  ROWKIT_DEVICE const Coefficients<V>& coefficients() const {
    if constexpr (std::is_same_v<V, float>) {
      return narrow;
    } else {
      return wide;
    }
  }
};

template <class V>
ROWKIT_DEVICE Coefficients<V> coefficients_of(const Request& request, StepRates rates) {
  const double beta1 = request.settings.beta1;
  const double beta2 = request.settings.beta2;
  return {V(rates.rate), V(rates.keep), V(request.eps), V(beta1),
          V(beta2),      V(1 - beta1),  V(1 - beta2)};
}

/// A blocked step is not counted.
ROWKIT_KERNEL void begin_step_kernel(const __grid_constant__ Layers<Request> requests,
                                     const int* blocked, Target* targets) {
  if (thread_index() != 0) return;
  const Request& request = requests.items[blockIdx.y];
  const bool skips = *blocked != 0;
  const int64_t step = request.counter == nullptr ? request.step : *request.counter + 1;
  if (request.counter != nullptr && !skips) *request.counter = step;
  RateSettings settings = request.settings;
  if (request.lr != nullptr) {
    settings.lr = request.lr_is_wide ? *static_cast<const double*>(request.lr)
                                     : *static_cast<const float*>(request.lr);
  }
  const StepRates rates = rates_at(settings, step);
  targets[requests.first + blockIdx.y] = {request.table,
                                          request.state,
                                          request.rule,
                                          skips,
                                          mix(mix(request.seed) + static_cast<uint64_t>(step)) +
                                              static_cast<uint64_t>(request.first_row),
                                          coefficients_of<float>(request, rates),
                                          coefficients_of<double>(request, rates)};
}

/// Rounds a 16-bit value away from zero with a probability equal to the fraction that is dropped.
/// The counter and its hash are the CPU's, so that both draw the same numbers.
template <class T>
ROWKIT_DEVICE T narrow_stochastically(Computed<T> value, uint32_t counter) {
  if constexpr (sizeof(T) > 2) {
    return value;
  } else {
    if (value != value) return narrow<T>(value);
    uint32_t random = (counter ^ (counter >> 16)) * 0x85EBCA6BU;
    random = (random ^ (random >> 13)) * 0xC2B2AE35U;
    if constexpr (std::is_same_v<T, BFloat16>) {
      return {static_cast<uint16_t>((__float_as_uint(value) + (random >> 16)) >> 16)};
    } else {
      // Subnormals are spaced like the lowest normal numbers, so they are rounded up there.
      const float lift = fabsf(value) < 0x1p-14F ? 0x1p-14F : 0;
      const uint32_t nudged = __float_as_uint(fabsf(value) + lift) + (random >> 19);
      return narrow<T>(copysignf(__uint_as_float(nudged & 0xFFFFE000U) - lift, value));
    }
  }
}

/// Row-wise Adagrad's gradient has been normalised, and it goes on as SGD does.
template <class T, bool kWhole>
ROWKIT_DEVICE void update_pack(const Target& target, int64_t id, int64_t column, int64_t width,
                               const Values<T>& grad) {
  using V = Computed<T>;
  const Rule rule = target.rule;
  const Matrix table = target.table;
  const auto state = target.state;
  const Coefficients<V> c = target.coefficients<V>();
  const int count = lanes_within<T>(column, width);
  const int64_t in_state = id * width + column;
  const bool has_first = rule == Rule::adagrad || rule == Rule::adam;
  Pack<T> weights = load<T, kWhole>(table.at(id, column), table.step, count);
  Values<T> first{};
  Values<T> second{};
  if (has_first) first = load_values<T, kWhole>(state[0], in_state, count);
  if (rule == Rule::adam) second = load_values<T, kWhole>(state[1], in_state, count);
  const auto counter = static_cast<uint32_t>(mix(target.step_key + static_cast<uint64_t>(id)) +
                                             static_cast<uint64_t>(column));
#pragma unroll
  for (int k = 0; k < kLanes<T>; ++k) {
    V weight = widen(weights[k]);
    if (rule == Rule::adam) {
      weight = updated<Rule::adam>(c, weight, grad[k], first[k], second[k]);
    } else if (rule == Rule::adagrad) {
      weight = updated<Rule::adagrad>(c, weight, grad[k], first[k], second[k]);
    } else {
      weight = updated<Rule::sgd>(c, weight, grad[k], first[k], second[k]);
    }
    weights[k] = narrow_stochastically<T>(weight, counter + k);
  }
  store<T, kWhole>(table.at(id, column), table.step, count, weights);
  if (has_first) store_values<T, kWhole>(state[0], in_state, count, first);
  if (rule == Rule::adam) store_values<T, kWhole>(state[1], in_state, count, second);
}

/// So that a pack's weights and state arrive while its gradient is summed.
template <class T>
ROWKIT_DEVICE void prefetch_pack(const Target& target, int64_t id, int64_t column, int64_t width) {
  const int64_t in_state = (id * width + column) * kBytes<Computed<T>>;
  prefetch(target.table.at(id, column));
  if (target.rule == Rule::sgd) return;
  const bool is_rowwise = target.rule == Rule::rowwise_adagrad;
  prefetch(target.state[0] + (is_rowwise ? id * kBytes<Computed<T>> : in_state));
  if (target.rule == Rule::adam) prefetch(target.state[1] + in_state);
}

/// Adds the team's mean square to the row's sum, and returns what its gradient is scaled by.
template <class V>
ROWKIT_DEVICE V rowwise_scale(const Target& target, const Team& team, int64_t id, int64_t width,
                              V squares) {
  V sum = team.sum(squares) / static_cast<V>(width);
  if (team.lane() == 0) sum = reinterpret_cast<V*>(target.state[0])[id] += sum;
  return 1 / denominator(target.coefficients<V>(), team.of_first_lane(sum));
}

template <class T, bool kWhole>
ROWKIT_KERNEL void update_kernel(const Runs runs, const Target* targets) {
  using V = Computed<T>;
  const Team team(runs.team_shift);
  const int64_t stride = team.size() * kLanes<T>;
  const int64_t count = runs.count();
  for (int64_t run = team.index(); run < count; run += team.count()) {
    const auto [begin, end, key] = runs[run];
    if (key == kNoKey) return;
    const Target& target = targets[runs.table_of(key)];
    if (target.blocked) continue;
    const int64_t id = runs.id_of(key);

    // Row-wise Adagrad first goes over the row for its squares. It sums the run again only if the
    // row has more packs than the team has lanes.
    const bool is_rowwise = target.rule == Rule::rowwise_adagrad;
    Values<T> sum{};
    V scale = 1;
#pragma unroll 1
    for (int pass = is_rowwise ? 0 : 1; pass < 2; ++pass) {
      V squares = 0;
      for (int64_t column = team.lane() * kLanes<T>; column < runs.width; column += stride) {
        if (pass == 0 || !is_rowwise || runs.width > stride) {
          prefetch_pack<T>(target, id, column, runs.width);
          sum = sum_run<T, kWhole>(runs, begin, end, column);
        }
#pragma unroll
        for (int k = 0; k < kLanes<T>; ++k) {
          if (column + k < runs.width) squares += sum[k] * sum[k];
          sum[k] *= scale;
        }
        if (pass == 1) update_pack<T, kWhole>(target, id, column, runs.width, sum);
      }
      if (pass == 0) scale = rowwise_scale(target, team, id, runs.width, squares);
    }
  }
}

Request request_of(const RowUpdate& update) {
  const auto& [settings, lr, counter] = update.schedule;
  return {Matrix::of(update.table),
          {update.state[0].data(), update.state[1].data()},
          update.rule,
          lr && lr->dtype() == DType::float64,
          settings,
          update.eps,
          update.seed,
          update.step,
          update.first_row,
          lr ? lr->data() : nullptr,
          counter ? counter->data<int64_t>() : nullptr};
}

bool is_whole(const RowUpdate& update) {
  return has_whole_packs(update.table) && is_aligned(update.state[0].data(), 0, kPackBytes) &&
         is_aligned(update.state[1].data(), 0, kPackBytes);
}

void expect_replayable(const RowUpdate& update) {
  const bool needs_number = update.rule == Rule::adam || size_of(update.table.dtype()) == 2 ||
                            update.schedule.settings.lr_decay != 0;
  if (needs_number && !update.schedule.counter) {
    fail<DeviceError>("each replay would repeat step ", update.step,
                      "; graph capture needs a counter on the device");
  }
}

}  // namespace

void update_rows(const Queue& queue, std::span<const RowUpdate> updates) {
  if (queue.is_capturing()) std::ranges::for_each(updates, expect_replayable);
  std::vector<TableTerms> tables;
  for (const RowUpdate& update : updates) tables.push_back(update.terms);
  // All the memory is found before the first counter or row changes.
  const std::vector<TableGroup> groups = sort_into_runs(queue, tables);
  Workspace workspace(queue);
  auto* targets = workspace.array<Target>(std::ssize(updates));

  std::vector<Request> requests;
  for (const TableGroup& group : groups) {
    for (const size_t table : group.tables) requests.push_back(request_of(updates[table]));
  }
  for (const RowUpdate& update : updates) {
    if (update.terms.empty()) requests.push_back(request_of(update));
  }
  launch_layers(queue, begin_step_kernel, requests, 1, Faults::of(queue).blocked(), targets);

  for (const TableGroup& group : groups) {
    const bool whole = group.whole && std::ranges::all_of(group.tables, [&](size_t table) {
                         return is_whole(updates[table]);
                       });
    with_float_type(group.dtype, [&](auto type) {
      using T = decltype(type);
      launch(queue, whole ? update_kernel<T, true> : update_kernel<T, false>,
             grid_for_runs(queue, group.runs), group.runs, targets);
    });
    targets += group.tables.size();
  }
}

}  // namespace rowkit::cuda

// The check of a batch's ids and offsets.
#include "backends/cuda/faults.h"
#include "backends/cuda/rows.cuh"
#include "backends/cuda/sort.h"

namespace rowkit::cuda {
namespace {

/// Where a fault goes: to `verdict`, or to the other two, or nowhere.
struct Alarm {
  volatile int* verdict;
  int* blocked;
  FaultReport* report;
  decltype(Fault::op) op;

  ROWKIT_DEVICE void raise(FaultKind kind, int64_t position, int64_t value, int64_t limit) const {
    if (verdict != nullptr) *verdict = 1;
    if (blocked == nullptr || atomicCAS(blocked, 0, 1) != 0) return;
    report->fault = {op, kind, position, value, limit};
    __threadfence_system();
    report->ready = 1;
  }
};

struct Cuts {
  BagFormat format;
  /// For the format `lengths`, offsets that were summed from them.
  Integers given;
  int64_t bags;
  int64_t bags_per_feature;
  int64_t id_count;
  /// For the format `rows`.
  int64_t row_length;
  /// Null without bags.
  int64_t* offsets;
  int* are_bad;

  ROWKIT_DEVICE int64_t start_of(int64_t bag) const {
    if (format == BagFormat::rows) return bag * row_length;
    return format == BagFormat::starts && bag == bags ? id_count : given[bag];
  }
};

/// A length that no bag can have becomes the least that is too long, so that no sum overflows.
ROWKIT_KERNEL void lengths_kernel(Integers lengths, int64_t bags, int64_t id_count, int64_t* out) {
  for (int64_t i = thread_index(); i <= bags; i += thread_count()) {
    const int64_t length = i == 0 ? 0 : lengths[i - 1];
    out[i] = length < 0 || length > id_count ? id_count + 1 : length;
  }
}

ROWKIT_KERNEL void offsets_kernel(const Cuts cuts, const Alarm alarm) {
  for (int64_t i = thread_index(); i <= cuts.bags; i += thread_count()) {
    const int64_t start = cuts.offsets[i] = cuts.start_of(i);
    const bool rises = i == 0 ? start == 0 : start >= cuts.start_of(i - 1);
    if (rises && (i == cuts.bags ? start == cuts.id_count : start <= cuts.id_count)) continue;
    *cuts.are_bad = 1;
    // The end that the format `starts` leaves out is not the caller's, and the one before is bad.
    if (cuts.format == BagFormat::starts && i == cuts.bags) continue;
    alarm.raise(cuts.format == BagFormat::lengths ? FaultKind::length : FaultKind::offset, i, start,
                cuts.id_count);
  }
}

ROWKIT_DEVICE void check_ids(Integers ids, int64_t begin, int64_t end, IdBounds bounds,
                             const Alarm& alarm) {
  for (int64_t i = begin + thread_index(); i < end; i += thread_count()) {
    if (is_bad(bounds, ids[i])) return alarm.raise(FaultKind::id, i, ids[i], bounds.height);
  }
}

/// After bad offsets, this empties every bag instead.
ROWKIT_KERNEL void ids_kernel(const __grid_constant__ Layers<IdBounds> features, Integers ids,
                              const Cuts cuts, const Alarm alarm) {
  const int64_t feature = features.first + blockIdx.y;
  int64_t begin = 0;
  int64_t end = cuts.id_count;
  if (cuts.offsets != nullptr) {
    if (*cuts.are_bad != 0) {
      if (feature > 0) return;
      for (int64_t i = thread_index(); i <= cuts.bags; i += thread_count()) cuts.offsets[i] = 0;
      return;
    }
    begin = cuts.offsets[feature * cuts.bags_per_feature];
    end = cuts.offsets[(feature + 1) * cuts.bags_per_feature];
  }
  if (alarm.verdict == nullptr && alarm.blocked == nullptr) return;
  check_ids(ids, begin, end, features.items[blockIdx.y], alarm);
}

struct List {
  Integers ids;
  int64_t count;
  IdBounds bounds;
};

ROWKIT_KERNEL void lists_kernel(const __grid_constant__ Layers<List> lists, const Alarm alarm) {
  const List& list = lists.items[blockIdx.y];
  check_ids(list.ids, 0, list.count, list.bounds, alarm);
}

void queue_checks(const Queue& queue, const Screening& batch, const Alarm& alarm) {
  const int64_t features = std::ssize(batch.features);
  Workspace workspace(queue);
  Cuts cuts{};
  cuts.id_count = batch.ids.size();
  if (batch.bags) {
    cuts.format = batch.bags->format;
    cuts.given = Integers::of(batch.bags->given);
    cuts.bags = batch.bags->offsets.size() - 1;
    cuts.bags_per_feature = cuts.bags / features;
    cuts.row_length = cuts.bags == 0 ? 0 : cuts.id_count / cuts.bags;
    cuts.offsets = batch.bags->offsets.data<int64_t>();
    cuts.are_bad = workspace.array<int>(1);
    queue.fill(cuts.are_bad, 0, sizeof(int));
    const dim3 grid = grid_for(queue, cuts.bags + 1);
    if (cuts.format == BagFormat::lengths) {
      auto* summed = workspace.array<int64_t>(cuts.bags + 1);
      launch(queue, lengths_kernel, grid, cuts.given, cuts.bags, cuts.id_count, summed);
      inclusive_sum(queue, summed, cuts.bags + 1);
      cuts.given = {summed, true};
    }
    launch(queue, offsets_kernel, grid, cuts, alarm);
  }
  const std::vector<IdBounds> bounds(batch.features.begin(), batch.features.end());
  launch_layers(queue, ids_kernel, bounds, ceil_div(cuts.id_count, features),
                Integers::of(batch.ids), cuts, alarm);
}

/// Waits for the checks that `queue_them(alarm)` queues, but not for the work of `meanwhile`.
bool passes(const Queue& queue, Callback<const Alarm&> queue_them, Callback<> meanwhile) {
  // If anything here throws, the verdict is not given back: a kernel may still write it.
  Faults& faults = Faults::of(queue);
  const Verdict verdict = faults.borrow_verdict();
  queue_them(Alarm{verdict.failed, nullptr, nullptr, {}});
  check(cudaEventRecord(verdict.done, queue.handle()), "cudaEventRecord");
  meanwhile();
  check(cudaEventSynchronize(verdict.done), "cudaEventSynchronize");
  const bool passed = *verdict.failed == 0;
  faults.give_back(verdict);
  return passed;
}

}  // namespace

bool screen(const Queue& queue, const Screening& batch, Callback<> meanwhile) {
  const bool has_work = batch.bags || (batch.ids.size() > 0 && batch.reporting != Reporting::never);
  if (has_work && batch.reporting == Reporting::now) {
    return passes(queue, [&](const Alarm& alarm) { queue_checks(queue, batch, alarm); }, meanwhile);
  }
  Alarm alarm{};
  if (batch.reporting == Reporting::later) {
    alarm.blocked = Faults::of(queue).blocked();
    alarm.report = Faults::of(queue).report();
    batch.op.copy(alarm.op.data(), alarm.op.size() - 1);
  }
  if (has_work) queue_checks(queue, batch, alarm);
  meanwhile();
  return true;
}

bool all_ids_valid(const Queue& queue, std::span<const IdCheck> checks) {
  if (checks.empty()) return true;
  queue.expect_no_capture();
  std::vector<List> lists;
  int64_t longest = 0;
  for (const auto& [ids, height, padding] : checks) {
    lists.push_back({Integers::of(ids), ids.size(), {height, padding}});
    longest = std::max(longest, ids.size());
  }
  const auto queue_them = [&](const Alarm& alarm) {
    launch_layers(queue, lists_kernel, lists, longest, alarm);
  };
  return passes(queue, queue_them, [] {});
}

}  // namespace rowkit::cuda

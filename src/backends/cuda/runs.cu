// Turns lists of terms into keys, sorts them, and finds the runs.
#include <limits>

#include "backends/cuda/runs.cuh"
#include "backends/cuda/sort.h"
#include "core/message.h"

namespace rowkit::cuda {
namespace {

/// One RowTerms. Its id i has the slot `first_slot + i`.
struct Part {
  Integers ids;
  IdBounds bounds;
  uint64_t table_key;
  int64_t first_slot;
  const std::byte* values;
  int64_t values_stride;
  /// Null if each id is a bag.
  const int64_t* offsets;
  int64_t bags;
  const void* weights;
  const std::byte* winners;
  int64_t winners_stride;
  PoolMode mode;
  /// For the Team that takes a bag.
  int team_shift;
};

/// What each of a bag's ids gets of its gradient, weights aside.
template <class V>
ROWKIT_DEVICE V share_in_bag(const Part& part, const Team& team, int64_t begin, int64_t end) {
  if (part.mode != PoolMode::mean && part.mode != PoolMode::sqrt) return 1;
  int64_t members = end - begin;
  if (part.bounds.padding != kNoPadding) {
    members = 0;
    for (int64_t i = begin + team.lane(); i < end; i += team.size()) {
      members += part.ids[i] != part.bounds.padding ? 1 : 0;
    }
    members = team.sum(members);
  }
  return 1 / bag_divisor<V>(part.mode, members);
}

/// Slots that get no term keep kNoKey.
template <class T>
ROWKIT_KERNEL void keys_kernel(const __grid_constant__ Layers<Part> parts, uint64_t* keys,
                               uint32_t* slots, Term* terms) {
  const Part& part = parts.items[blockIdx.y];
  const Team team(part.team_shift);
  for (int64_t bag = team.index(); bag < part.bags; bag += team.count()) {
    const int64_t begin = part.offsets == nullptr ? bag : part.offsets[bag];
    const int64_t end = part.offsets == nullptr ? bag + 1 : part.offsets[bag + 1];
    Term term{part.values + bag * part.values_stride, part.winners + bag * part.winners_stride,
              share_in_bag<Computed<T>>(part, team, begin, end)};
    for (int64_t i = begin + team.lane(); i < end; i += team.size()) {
      const int64_t id = part.ids[i];
      if (!names_row(part.bounds, id)) continue;
      if (part.weights != nullptr) term.share = widen(static_cast<const T*>(part.weights)[i]);
      if (part.winners != nullptr) term.share = static_cast<double>(i - begin);
      const int64_t slot = part.first_slot + i;
      keys[slot] = part.table_key | static_cast<uint64_t>(id);
      slots[slot] = static_cast<uint32_t>(slot);
      terms[slot] = term;
    }
  }
}

ROWKIT_KERNEL void heads_kernel(const uint64_t* keys, int64_t size, int64_t* heads) {
  for (int64_t i = thread_index(); i < size; i += thread_count()) {
    heads[i] = i == 0 || keys[i] != keys[i - 1] ? 1 : 0;
  }
}

ROWKIT_KERNEL void starts_kernel(const int64_t* run_after, int64_t size, int32_t* starts) {
  for (int64_t i = thread_index(); i < size; i += thread_count()) {
    if (i == 0) starts[0] = 0;
    if (i + 1 == size || run_after[i + 1] != run_after[i]) {
      starts[run_after[i]] = static_cast<int32_t>(i + 1);
    }
  }
}

Part part_of(const RowTerms& terms, uint64_t table_key, int64_t first_slot) {
  Part part{};
  part.ids = Integers::of(terms.ids);
  part.bounds = {terms.height, terms.padding};
  part.table_key = table_key;
  part.first_slot = first_slot;
  part.values = terms.values.data();
  part.values_stride = terms.values.strides()[0];
  part.bags = terms.ids.size();
  if (terms.bags) {
    part.offsets = terms.bags->offsets.data<int64_t>();
    part.bags = terms.bags->count();
    part.mode = terms.bags->mode;
    if (terms.bags->weights) part.weights = terms.bags->weights->data();
  }
  if (terms.winners) {
    part.winners = terms.winners->data();
    part.winners_stride = terms.winners->strides()[0];
  }
  return part;
}

/// Hands out slots. The windows on one batch share that batch's slots, so each id is sorted once.
class SlotMap {
 public:
  /// A table's parts come one after another, and their slots ascend, as do their terms in a sum.
  void add(const RowTerms& terms, uint64_t table_key) {
    const bool windowed = terms.bags && terms.bags->windowed;
    const void* batch = windowed ? terms.bags->offsets.owner().get() : nullptr;
    Part part = part_of(terms, table_key, size_);
    const Part* before =
        !parts_.empty() && parts_.back().table_key == table_key ? &parts_.back() : nullptr;
    auto range = std::ranges::find_if(ranges_, [&](const Range& taken) {
      if (!windowed || taken.batch != batch) return false;
      if (std::ranges::find(taken.windows, part.offsets) != taken.windows.end()) return false;
      return before == nullptr || before->first_slot < taken.first ||
             (before->first_slot == taken.first && before->offsets < part.offsets);
    });
    if (range == ranges_.end()) {
      range = ranges_.insert(range, {batch, size_, terms.ids.size(), 0, {}});
      size_ += terms.ids.size();
    }
    range->windows.push_back(part.offsets);
    range->bags += part.bags;
    part.first_slot = range->first;
    parts_.push_back(part);
  }

  int64_t size() const { return size_; }

  /// Each with a team about as large as its batch's bags.
  std::vector<Part> parts() const {
    std::vector<Part> all = parts_;
    for (Part& part : all) {
      const Range& range = *std::ranges::lower_bound(ranges_, part.first_slot, {}, &Range::first);
      part.team_shift = shift_for(range.size / std::max<int64_t>(range.bags, 1), kWarp);
    }
    return all;
  }

 private:
  struct Range {
    /// Null for slots that are not shared.
    const void* batch;
    int64_t first;
    int64_t size;
    int64_t bags;
    std::vector<const int64_t*> windows;
  };

  std::vector<Range> ranges_;
  std::vector<Part> parts_;
  int64_t size_ = 0;
};

/// Wide enough that no id is all ones, as kNoKey is.
int id_bits_for(const TableTerms& terms) {
  return std::bit_width(static_cast<uint64_t>(terms[0]->height));
}

int key_bits(int id_bits, size_t tables) {
  return id_bits + static_cast<int>(std::bit_width(tables - 1));
}

std::vector<TableGroup> form_groups(const Queue& queue, std::span<const TableTerms> tables) {
  std::vector<TableGroup> groups;
  for (size_t i = 0; i < tables.size(); ++i) {
    if (tables[i].empty()) continue;
    const Tensor& values = tables[i][0]->values;
    const int id_bits = std::max(id_bits_for(tables[i]), 1);
    auto group = std::ranges::find_if(groups, [&](const TableGroup& other) {
      return other.dtype == values.dtype() && other.runs.width == values.shape()[1] &&
             key_bits(std::max(id_bits, other.runs.id_bits), other.tables.size() + 1) <= 64;
    });
    if (group == groups.end()) {
      group = groups.insert(group, {{}, values.dtype(), true, {}, Workspace(queue)});
    }
    group->tables.push_back(i);
    group->runs.width = values.shape()[1];
    group->runs.id_bits = std::max(id_bits, group->runs.id_bits);
    for (const RowTerms* terms : tables[i]) group->whole &= has_whole_packs(terms->values);
  }
  return groups;
}

void sort_terms(const Queue& queue, const SlotMap& map, TableGroup& group) {
  const int64_t size = map.size();
  if (size > std::numeric_limits<int32_t>::max()) {
    fail<DeviceError>("there are ", size, " ids to sum, expected fewer than 2^31 on CUDA");
  }
  auto* terms = group.workspace.array<Term>(size);
  auto* sorted_keys = group.workspace.array<uint64_t>(size);
  auto* sorted_slots = group.workspace.array<uint32_t>(size);
  auto* starts = group.workspace.array<int32_t>(size + 1);
  // The unsorted keys and slots lie together, to be filled at once. The runs' numbers follow them.
  auto* keys = group.workspace.array<uint64_t>(size + ceil_div(size, 2));
  auto* slots = reinterpret_cast<uint32_t*>(keys + size);
  auto* run_after = reinterpret_cast<int64_t*>(keys);
  queue.fill(keys, 0xFF, size * int64_t{sizeof(*keys) + sizeof(*slots)});

  const std::vector<Part> parts = map.parts();
  int64_t threads = 0;
  for (const Part& part : parts) threads = std::max(threads, part.bags << part.team_shift);
  with_float_type(group.dtype, [&](auto type) {
    launch_layers(queue, keys_kernel<decltype(type)>, parts, threads, keys, slots, terms);
  });
  Runs& runs = group.runs;
  sort_pairs(queue, keys, slots, static_cast<int32_t>(size),
             key_bits(runs.id_bits, group.tables.size()), sorted_keys, sorted_slots);
  launch(queue, heads_kernel, grid_for(queue, size), sorted_keys, size, run_after);
  inclusive_sum(queue, run_after, size);
  launch(queue, starts_kernel, grid_for(queue, size), run_after, size, starts);

  runs.size = size;
  runs.keys = sorted_keys;
  runs.slots = sorted_slots;
  runs.run_after = run_after;
  runs.starts = starts;
  runs.terms = terms;
  runs.team_shift = shift_for(ceil_div(runs.width, lanes_of(group.dtype)), kWarp);
}

}  // namespace

std::vector<TableGroup> sort_into_runs(const Queue& queue, std::span<const TableTerms> tables) {
  std::vector<TableGroup> groups = form_groups(queue, tables);
  for (TableGroup& group : groups) {
    SlotMap map;
    for (uint64_t number = 0; number < group.tables.size(); ++number) {
      for (const RowTerms* terms : tables[group.tables[number]]) {
        map.add(*terms, number << group.runs.id_bits);
      }
    }
    sort_terms(queue, map, group);
    sum_long_runs(queue, group);
  }
  return groups;
}

}  // namespace rowkit::cuda

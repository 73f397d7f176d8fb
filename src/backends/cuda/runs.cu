// Turns lists of terms into keys, sorts them, and finds the runs.
#include <utility>

#include "backends/cuda/runs.cuh"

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
  int64_t id_count;
  /// Its offsets are null if each id is a bag.
  Intervals bags;
  const void* weights;
  const std::byte* winners;
  int64_t winners_stride;
  /// By bag, where the mode needs that number: how many of its ids are padding.
  uint32_t* paddings;
  PoolMode mode;

  /// Calls `visit(position, bag)` for this thread's share of the ids.
  template <class Visit>
  ROWKIT_DEVICE void for_each_id(const Visit& visit) const {
    const bool has_bags = bags.offsets != nullptr;
    const int64_t end = has_bags ? bags.end() : id_count;
    for (int64_t i = (has_bags ? bags.begin() : 0) + thread_index(); i < end; i += thread_count()) {
      visit(i, has_bags ? bags.holding(i) : i);
    }
  }
};

ROWKIT_KERNEL void paddings_kernel(const __grid_constant__ Layers<Part> parts) {
  const Part& part = parts.items[blockIdx.y];
  if (part.paddings == nullptr) return;
  part.for_each_id([&](int64_t i, int64_t bag) {
    if (part.ids[i] == part.bounds.padding) atomicAdd(&part.paddings[bag], 1U);
  });
}

template <class T>
ROWKIT_DEVICE double share_in_bag(const Part& part, int64_t position, int64_t bag) {
  if (part.weights != nullptr) return widen(static_cast<const T*>(part.weights)[position]);
  if (part.winners != nullptr) return static_cast<double>(position - part.bags.offsets[bag]);
  if (!divides_by_count(part.mode)) return 1;
  const int64_t members = part.bags.offsets[bag + 1] - part.bags.offsets[bag] -
                          (part.paddings == nullptr ? 0 : part.paddings[bag]);
  return 1 / bag_divisor<Computed<T>>(part.mode, members);
}

template <class T, class Key>
ROWKIT_KERNEL void keys_kernel(const __grid_constant__ Layers<Part> parts, Pairs<Key> pairs,
                               Term* terms, const std::byte** winners) {
  const Part& part = parts.items[blockIdx.y];
  part.for_each_id([&](int64_t i, int64_t bag) {
    const int64_t id = part.ids[i];
    const int64_t slot = part.first_slot + i;
    pairs.keys[slot] = static_cast<Key>(
        names_row(part.bounds, id) ? part.table_key | static_cast<uint64_t>(id) : kNoKey);
    pairs.values[slot] = static_cast<uint32_t>(slot);
    terms[slot] = {part.values + bag * part.values_stride, share_in_bag<T>(part, i, bag)};
    if (winners != nullptr) winners[slot] = part.winners + bag * part.winners_stride;
  });
}

Part part_of(const RowTerms& terms, uint64_t table_key, int64_t first_slot) {
  Part part{};
  part.ids = Integers::of(terms.ids);
  part.bounds = {terms.height, terms.padding};
  part.table_key = table_key;
  part.first_slot = first_slot;
  part.values = terms.values.data();
  part.values_stride = terms.values.strides()[0];
  part.id_count = terms.ids.size();
  if (terms.bags) {
    part.bags = intervals_of(*terms.bags);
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
      if (std::ranges::find(taken.windows, part.bags.offsets) != taken.windows.end()) return false;
      return before == nullptr || before->first_slot < taken.first ||
             (before->first_slot == taken.first && before->bags.offsets < part.bags.offsets);
    });
    if (range == ranges_.end()) {
      range = ranges_.insert(range, {batch, size_, terms.ids.size(), {}});
      size_ += terms.ids.size();
    }
    range->windows.push_back(part.bags.offsets);
    part.first_slot = range->first;
    parts_.push_back(part);
  }

  int64_t size() const { return size_; }
  const std::vector<Part>& parts() const { return parts_; }

  /// Whether some slots may belong to no part: to features of other tables, or to bad offsets.
  bool has_windows() const {
    return std::ranges::any_of(ranges_, [](const Range& range) { return range.batch != nullptr; });
  }

  /// About as many as the largest part has.
  int64_t ids_per_part() const {
    int64_t most = 0;
    for (const Range& range : ranges_) {
      most = std::max(most, ceil_div(range.size, std::ssize(range.windows)));
    }
    return most;
  }

 private:
  struct Range {
    /// Null for slots that are not shared.
    const void* batch;
    int64_t first;
    int64_t size;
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

void count_paddings(const Queue& queue, std::vector<Part>& parts, int64_t threads,
                    Workspace& workspace) {
  const auto counted_bags = [](const Part& part) {
    return divides_by_count(part.mode) && part.bounds.padding != kNoPadding ? part.bags.count : 0;
  };
  int64_t bags = 0;
  for (const Part& part : parts) bags += counted_bags(part);
  if (bags == 0) return;
  auto* paddings = workspace.array<uint32_t>(bags);
  queue.fill(paddings, 0, bags * int64_t{sizeof(uint32_t)});
  for (Part& part : parts) {
    if (counted_bags(part) > 0) part.paddings = std::exchange(paddings, paddings + part.bags.count);
  }
  launch_layers(queue, paddings_kernel, parts, threads);
}

void sort_terms(const Queue& queue, const SlotMap& map, int bits, TableGroup& group) {
  const int64_t size = map.size();
  std::vector<Part> parts = map.parts();
  const bool has_max =
      std::ranges::any_of(parts, [](const Part& part) { return part.winners != nullptr; });
  Runs& runs = group.runs;
  const auto write = [&]<class Key>(Pairs<Key> pairs) {
    auto* terms = group.workspace.array<Term>(size);
    auto* winners = has_max ? group.workspace.array<const std::byte*>(size) : nullptr;
    runs.terms = terms;
    runs.winners = winners;
    if (map.has_windows()) queue.fill(pairs.keys, 0xFF, size * (kBytes<Key> + kBytes<uint32_t>));
    count_paddings(queue, parts, map.ids_per_part(), group.workspace);
    with_float_type(group.dtype, [&](auto type) {
      launch_layers(queue, keys_kernel<decltype(type), Key>, parts, map.ids_per_part(), pairs,
                    terms, winners);
    });
  };
  static_cast<SortedKeys&>(runs) = sort_keys(queue, group.workspace, size, bits, write);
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
    const bool merged = std::ranges::all_of(group.tables, [&](size_t table) {
      return tables[table].size() == 1 && tables[table][0]->merged;
    });
    sort_terms(queue, map, merged ? 0 : key_bits(group.runs.id_bits, group.tables.size()), group);
    if (!merged) sum_long_runs(queue, group);
  }
  return groups;
}

}  // namespace rowkit::cuda

// The terms of many tables' gradients, sorted into runs: one for each row of each table.
#pragma once

#include "backends/cuda/bags.cuh"
#include "backends/cuda/sorted_keys.cuh"

namespace rowkit::cuda {

struct alignas(kPackBytes) Term {
  const std::byte* row;
  /// What the row is scaled by, or in the mode max the id's place in its bag.
  double share;
};

/// The key of an id that has no term. It sorts last.
inline constexpr uint64_t kNoKey = ~uint64_t{0};

/// A run longer than 2^kBlockShift is summed in blocks of that many terms, their sums in blocks
/// again, and so on. Blocks count from the run's start, so other runs have no say in its bits.
inline constexpr int kBlockShift = 6;

struct Run {
  int32_t begin;
  int32_t end;
  uint64_t key;
};

/// A key is the table's number, then `id_bits` bits of id. A slot indexes `terms` and `winners`.
struct Runs : SortedKeys {
  const Term* terms;
  /// Null if no feature has the mode max. Else null, or the bag's row of `RowTerms::winners`.
  const std::byte* const* winners;
  /// Rows of the sums of blocks, in the compute type; see `block_row`.
  std::byte* blocks;
  int64_t block_stride;
  int64_t width;
  int id_bits;
  /// For a Team whose lanes take the packs of a row.
  int team_shift;

  ROWKIT_DEVICE Run operator[](int64_t run) const {
    return {starts[run], starts[run + 1], key_at(starts[run])};
  }
  ROWKIT_DEVICE int64_t table_of(uint64_t key) const {
    return static_cast<int64_t>(key >> id_bits);
  }
  ROWKIT_DEVICE int64_t id_of(uint64_t key) const {
    return static_cast<int64_t>(key & ((uint64_t{1} << id_bits) - 1));
  }

  /// Cut the positions into windows as long as a block of `level`, which is 1 or more. At most two
  /// such blocks start in a window: the first of a run, and a later one of the run before.
  __host__ ROWKIT_DEVICE int64_t blocks_of(int level) const {
    return 2 * (((size - 1) >> (level * kBlockShift)) + 1);
  }
  __host__ ROWKIT_DEVICE int64_t blocks_below(int level) const {
    int64_t below = 0;
    for (int lower = 1; lower < level; ++lower) below += blocks_of(lower);
    return below;
  }
  ROWKIT_DEVICE std::byte* block_row(int level, int64_t position, bool starts_run) const {
    const int64_t within = 2 * (position >> (level * kBlockShift)) + (starts_run ? 1 : 0);
    return blocks + (blocks_below(level) + within) * block_stride;
  }
};

/// Tables of one dtype and width, which share a sort. Their long runs have been summed in blocks.
struct TableGroup {
  /// By the number in a key: the index in the caller's list.
  std::vector<size_t> tables;
  DType dtype;
  /// Whether every term is made of whole packs.
  bool whole;
  Runs runs;
  Workspace workspace;
};

/// Tables without terms are left out.
std::vector<TableGroup> sort_into_runs(const Queue& queue, std::span<const TableTerms> tables);

/// Fills `group.runs.blocks`.
void sum_long_runs(const Queue& queue, TableGroup& group);

inline dim3 grid_for_runs(const Queue& queue, const Runs& runs) {
  return grid_for(queue, runs.size << runs.team_shift);
}

/// What a term adds to one pack.
template <class T>
ROWKIT_DEVICE Values<T> share_of(const Runs& runs, uint32_t slot, double share, const Pack<T>& pack,
                                 int64_t column) {
  Values<T> values{};
  const std::byte* winners = runs.winners == nullptr ? nullptr : runs.winners[slot];
  if (winners == nullptr) {
#pragma unroll
    for (int k = 0; k < kLanes<T>; ++k)
      values[k] = widen(pack[k]) * static_cast<Computed<T>>(share);
    return values;
  }
  const Winner<T>* places = reinterpret_cast<const Winner<T>*>(winners) + column;
#pragma unroll
  for (int k = 0; k < kLanes<T>; ++k) {
    if (column + k < runs.width && places[k] == static_cast<Winner<T>>(share)) {
      values[k] = widen(pack[k]);
    }
  }
  return values;
}

/// One pack of the sum of the terms at positions [begin, end).
template <class T, bool kWhole>
ROWKIT_DEVICE Values<T> sum_terms(const Runs& runs, uint32_t begin, uint32_t end, int64_t column) {
  const int count = lanes_within<T>(column, runs.width);
  const auto read = [&](const Term& term) {
    return load<T, kWhole>(term.row + column * kBytes<T>, kBytes<T>, count);
  };
  Values<T> sum{};
  // Most runs in a large table have one term.
  if (end - begin == 1) {
    const uint32_t slot = runs.slots[begin];
    const Term term = runs.terms[slot];
    const Values<T> values = share_of<T>(runs, slot, term.share, read(term), column);
#pragma unroll
    for (int k = 0; k < kLanes<T>; ++k) sum[k] += values[k];
    return sum;
  }
#pragma unroll 1
  for (uint32_t first = begin; first < end; first += kInFlight) {
    std::array<uint32_t, kInFlight> slot;
    std::array<Term, kInFlight> term;
    std::array<Pack<T>, kInFlight> packs;
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) slot[i] = runs.slots[lesser(first + i, end - 1)];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) term[i] = runs.terms[slot[i]];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) packs[i] = read(term[i]);
    std::array<Values<T>, kInFlight> values{};
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (first + i < end) values[i] = share_of<T>(runs, slot[i], term[i].share, packs[i], column);
    }
    add_terms(sum, values);
  }
  return sum;
}

/// The same from the blocks of `level`, for part of the run that starts at `run_start`.
template <class T, bool kWhole>
ROWKIT_DEVICE Values<T> sum_part(const Runs& runs, int level, int64_t run_start, int64_t begin,
                                 int64_t end, int64_t column) {
  if (level == 0) {
    return sum_terms<T, kWhole>(runs, static_cast<uint32_t>(begin), static_cast<uint32_t>(end),
                                column);
  }
  const int64_t span = int64_t{1} << (level * kBlockShift);
  Values<T> sum{};
#pragma unroll 1
  for (int64_t first = begin; first < end; first += kInFlight * span) {
    std::array<Values<T>, kInFlight> values{};
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const int64_t at = first + i * span;
      if (at >= end) continue;
      values[i] =
          load_values<T, true>(runs.block_row(level, at, at == run_start), column, kLanes<T>);
    }
    add_terms(sum, values);
  }
  return sum;
}

/// One pack of a whole run's sum. Lanes past the row's end are zeros or NaNs.
template <class T, bool kWhole>
ROWKIT_DEVICE Values<T> sum_run(const Runs& runs, int64_t begin, int64_t end, int64_t column) {
  int level = 0;
  while ((end - begin - 1) >> ((level + 1) * kBlockShift) != 0) ++level;
  return sum_part<T, kWhole>(runs, level, begin, begin, end, column);
}

}  // namespace rowkit::cuda

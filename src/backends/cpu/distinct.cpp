// The distinct ids of many tables. Each table is sorted on its own, which keeps it in cache.
#include <algorithm>
#include <atomic>
#include <vector>

#include "backends/cpu/group.h"
#include "backends/cpu/id_ranges.h"
#include "backends/cpu/primitives.h"
#include "core/parallel.h"

namespace rowkit::cpu {
namespace {

/// What sorting one id costs, in the bytes that could be streamed meanwhile.
constexpr int64_t kIdCost = 64;

/// One table's share of a batch.
class TableIds {
 public:
  void add(const ShardedIds& batch, int64_t first, const IdSegment& segment) {
    const Dims& strides = batch.ids.strides();
    parts_.push_back(
        {batch.ids.view({segment.count}, strides, first * strides[0]), segment.padding, first});
    count_ += segment.count;
  }

  int64_t count() const { return count_; }

  /// Sorts the ids into runs, and returns false if one is bad.
  bool sort(const std::vector<int64_t>& edges) {
    const int64_t height = edges.back();
    for (const Part& part : parts_) {
      if (find_bad_id(part.ids, height, part.padding)) return false;
    }
    cuts_.assign(edges.size(), 0);
    if (count_ == 0 || height == 0) return true;
    const Tensor no_values = Tensor::empty({count_, 0}, DType::float32);
    const RowTerms terms = parts_.size() == 1
                               ? RowTerms{parts_[0].ids, no_values, height, parts_[0].padding}
                               : RowTerms{joined_ids(), no_values, height};
    const TermList list({&terms});
    runs_ = group_ids(list, split_ids(list, 1)[0], 1);
    const std::span rows(runs_.rows.data(), static_cast<size_t>(runs_.count));
    std::ranges::transform(edges, cuts_.begin(), [&](int64_t edge) {
      return std::ranges::lower_bound(rows, edge) - rows.begin();
    });
    return true;
  }

  int64_t rows_in(int64_t shard) const { return cuts_[shard + 1] - cuts_[shard]; }

  /// Writes this table's rows and positions, once `found.starts` is known.
  void write(const ShardedIds& batch, int64_t table, const DistinctIds& found) const {
    if (count_ == 0) return;
    auto* const all = found.positions.data<int64_t>();
    const Scratch<int64_t> joined(parts_.size() == 1 ? 0 : count_);
    int64_t* const positions = parts_.size() == 1 ? all + parts_[0].first : joined.data();
    if (runs_.count == 0 || runs_.term_count() < count_) {
      std::fill_n(positions, count_, found.rows.size());
    }
    for (int64_t shard = 0; shard < batch.shards(); ++shard) {
      if (rows_in(shard) == 0) continue;
      const int64_t start = found.starts[shard * batch.tables() + table];
      const int64_t edge = batch.edges[table][shard];
      std::transform(&runs_.rows[cuts_[shard]], &runs_.rows[cuts_[shard + 1]],
                     found.rows.data<int64_t>() + start, [=](int64_t id) { return id - edge; });
      const TermRef* const end = &runs_.terms[runs_.starts[cuts_[shard + 1]]];
      int64_t position = start - 1;
      for (const TermRef* term = &runs_.terms[runs_.starts[cuts_[shard]]]; term != end; ++term) {
        position += static_cast<int64_t>(*term % 2);
        positions[*term / 2] = position;
      }
    }
    if (parts_.size() == 1) return;
    for (const int64_t* next = positions; const Part& part : parts_) {
      std::copy_n(next, part.ids.size(), all + part.first);
      next += part.ids.size();
    }
  }

 private:
  struct Part {
    Tensor ids;
    int64_t padding;
    /// Where they start in the batch.
    int64_t first;
  };

  /// The ids of all parts, with each padding id made negative.
  Tensor joined_ids() const {
    Tensor joined = Tensor::empty({count_}, DType::int64);
    for (auto* next = joined.data<int64_t>(); const Part& part : parts_) {
      const auto append = [&, padding = part.padding](const auto* ids) {
        next = std::transform(ids, ids + part.ids.size(), next,
                              [=](int64_t id) { return id == padding ? kNoPadding : id; });
      };
      part.ids.dtype() == DType::int32 ? append(part.ids.data<int32_t>())
                                       : append(part.ids.data<int64_t>());
    }
    return joined;
  }

  std::vector<Part> parts_;
  int64_t count_ = 0;
  Runs runs_;
  /// The first run of each shard, and then their number.
  std::vector<int64_t> cuts_;
};

}  // namespace

std::optional<DistinctIds> find_distinct(const ShardedIds& batch) {
  std::vector<TableIds> tables(batch.edges.size());
  for (int64_t first = 0; const IdSegment& segment : batch.segments) {
    if (segment.count > 0) tables[segment.table].add(batch, first, segment);
    first += segment.count;
  }
  std::vector<int64_t> costs(tables.size());
  std::ranges::transform(tables, costs.begin(),
                         [](const TableIds& table) { return table.count() * kIdCost; });
  std::atomic<bool> all_valid = true;
  run_jobs(costs, [&](size_t i) {
    if (!tables[i].sort(batch.edges[i])) all_valid = false;
  });
  if (!all_valid) return std::nullopt;

  std::vector<int64_t> starts{0};
  for (int64_t shard = 0; shard < batch.shards(); ++shard) {
    for (const TableIds& table : tables) starts.push_back(starts.back() + table.rows_in(shard));
  }
  DistinctIds found{Tensor::empty({starts.back()}, DType::int64),
                    Tensor::empty({batch.ids.size()}, DType::int64), std::move(starts)};
  run_jobs(costs, [&](size_t i) { tables[i].write(batch, static_cast<int64_t>(i), found); });
  return found;
}

}  // namespace rowkit::cpu

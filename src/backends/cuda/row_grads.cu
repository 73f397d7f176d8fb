// The dense and the sparse form of a table's gradient.
#include "backends/cuda/runs.cuh"

namespace rowkit::cuda {
namespace {

/// Either `dense`, or the other two, which have an entry for each run.
struct Destination {
  /// By table: contiguous [height, D] arrays.
  std::byte* const* dense;
  int64_t* rows;
  std::byte* values;
};

template <class T, bool kWhole>
ROWKIT_KERNEL void sums_kernel(const Runs runs, const Destination to) {
  const Team team(runs.team_shift);
  const int64_t row_bytes = runs.width * kBytes<T>;
  const int64_t count = runs.count();
  for (int64_t run = team.index(); run < count; run += team.count()) {
    const auto [begin, end, key] = runs[run];
    if (key == kNoKey) return;
    if (to.dense == nullptr && team.lane() == 0) to.rows[run] = runs.id_of(key);
    std::byte* row = to.dense == nullptr
                         ? to.values + run * row_bytes
                         : to.dense[runs.table_of(key)] + runs.id_of(key) * row_bytes;
    for (int64_t column = team.lane() * kLanes<T>; column < runs.width;
         column += team.size() * kLanes<T>) {
      store<T, kWhole>(row + column * kBytes<T>, kBytes<T>, lanes_within<T>(column, runs.width),
                       narrow_all<T>(sum_run<T, kWhole>(runs, begin, end, column)));
    }
  }
}

/// ends[t] = the number of runs that belong to the tables up to t.
ROWKIT_KERNEL void table_ends_kernel(const Runs runs, int64_t tables, int64_t* ends) {
  for (int64_t table = thread_index(); table < tables; table += thread_count()) {
    ends[table] = runs.count_while([&](int32_t start) {
      const uint64_t key = runs.key_at(start);
      return key != kNoKey && runs.table_of(key) <= table;
    });
  }
}

/// The arrays of `to` are new, and so aligned.
void write_sums(const Queue& queue, const TableGroup& group, const Destination& to) {
  with_float_type(group.dtype, [&](auto type) {
    using T = decltype(type);
    launch(queue, group.whole ? sums_kernel<T, true> : sums_kernel<T, false>,
           grid_for_runs(queue, group.runs), group.runs, to);
  });
}

Tensor slice(const Tensor& all, int64_t begin, int64_t end) {
  Dims shape = all.shape();
  shape[0] = end - begin;
  return all.view(shape, all.strides(), all.size() == 0 ? 0 : begin * all.strides()[0]);
}

}  // namespace

void scatter_tables(const Queue& queue, std::span<const TableTerms> tables,
                    std::span<const Tensor> outs) {
  for (TableGroup& group : sort_into_runs(queue, tables)) {
    std::vector<std::byte*> dense;
    for (const size_t table : group.tables) dense.push_back(outs[table].data());
    write_sums(queue, group, {group.workspace.copy_of(dense), nullptr, nullptr});
  }
}

std::vector<MergedRows> merge_rows(const Queue& queue, std::span<const TableTerms> tables) {
  if (tables.empty()) return {};
  const std::vector<TableGroup> groups = sort_into_runs(queue, tables);
  Workspace workspace(queue);
  auto* device_ends = workspace.array<int64_t>(std::ssize(tables));
  int64_t* next = device_ends;
  for (const TableGroup& group : groups) {
    const int64_t count = std::ssize(group.tables);
    launch(queue, table_ends_kernel, grid_for(queue, count), group.runs, count, next);
    next += count;
  }
  // The one wait, for all of the tables.
  std::vector<int64_t> all_ends(tables.size());
  queue.download(all_ends.data(), device_ends, std::ssize(tables) * int64_t{sizeof(int64_t)});

  std::vector<MergedRows> merged(tables.size());
  const int64_t* ends = all_ends.data();
  for (const TableGroup& group : groups) {
    const int64_t total = ends[group.tables.size() - 1];
    const Tensor rows = Tensor::empty({total}, DType::int64, queue.device());
    const Tensor values = Tensor::empty({total, group.runs.width}, group.dtype, queue.device());
    write_sums(queue, group, {nullptr, rows.data<int64_t>(), values.data()});
    for (size_t i = 0; i < group.tables.size(); ++i) {
      const int64_t begin = i == 0 ? 0 : ends[i - 1];
      merged[group.tables[i]] = {slice(rows, begin, ends[i]), slice(values, begin, ends[i])};
    }
    ends += group.tables.size();
  }
  return merged;
}

}  // namespace rowkit::cuda

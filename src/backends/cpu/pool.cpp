// Pooled lookup, for any number of tables at once.
//
// A bag is summed in registers and in order. A long one is first cut into leaves of a fixed length,
// which the threads share and a fixed tree combines: that bounds its rounding error.
#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <numeric>
#include <vector>

#include "backends/cpu/primitives.h"
#include "backends/cpu/simd/move.h"
#include "backends/cpu/simd/pool.h"
#include "backends/cpu/simd/sum.h"
#include "backends/cpu/table_rows.h"
#include "backends/cpu/term_list.h"
#include "backends/cpu/tuning.h"
#include "core/parallel.h"

namespace rowkit::cpu {
namespace {

constexpr int64_t kLeafIds = 128;
constexpr int64_t kLeavesPerTask = 16;
/// A task may read its ids twice, so they should fit a near cache.
constexpr int64_t kMostTaskCost = int64_t{384} << 10;

/// The kernels need contiguous rows. Copies the table, or the rows in use if they are fewer.
void make_rows_contiguous(PoolJob& job) {
  const int64_t count = job.ids.size();
  if (is_worth_copying(job.table, count)) job.table = job.table.clone();
  if (has_contiguous_rows(job.table)) return;
  const Tensor rows = Tensor::empty({count, job.table.shape()[1]}, job.table.dtype());
  gather(job.table, job.ids, job.padding, rows, Ids::checked);
  const Tensor positions = Tensor::empty({count}, DType::int64);
  for (int64_t i = 0; i < count; ++i) {
    positions.data<int64_t>()[i] =
        id_at(job.ids.data(), job.ids.dtype(), i) == job.padding ? count : i;
  }
  job.table = rows;
  job.ids = positions;
  job.padding = count;
}

constexpr int64_t kGroupBags = 128;

/// Of at most kGroupBags bags, in the first entries. Those of one short length come together.
std::array<uint8_t, 2 * kGroupBags> order_by_length(const int64_t* offsets, int64_t count) {
  constexpr int64_t kLengths = 16;
  std::array<std::array<uint8_t, kGroupBags>, kLengths> bins;
  std::array<uint32_t, kLengths> sizes{};
  for (int64_t bag = 0; bag < count; ++bag) {
    const int64_t bin = std::min(offsets[bag + 1] - offsets[bag], kLengths - 1);
    bins[bin][sizes[bin]++] = static_cast<uint8_t>(bag);
  }
  std::array<uint8_t, 2 * kGroupBags> order;
  for (int64_t bin = 0, done = 0; bin < kLengths; done += sizes[bin++])
    std::memcpy(&order[done], bins[bin].data(), kGroupBags);
  return order;
}

class Pooler {
 public:
  explicit Pooler(const PoolJob& job)
      : job_(job),
        kernels_(pool_kernels(job.table.dtype())),
        offsets_(job.bags.offsets.data<int64_t>()),
        row_bytes_(job.table.shape()[1] * size_of(job.table.dtype())),
        sum_bytes_(size_of(compute_dtype(job.table.dtype()))) {
    if (is_lookup()) return;
    make_rows_contiguous(job_);
    if (const auto& weights = job_.bags.weights;
        weights && weights->dtype() != compute_dtype(weights->dtype())) {
      Tensor wide = Tensor::empty(weights->shape(), compute_dtype(weights->dtype()));
      sum_kernels(weights->dtype()).start(wide.data(), weights->data(), {}, wide.size());
      job_.bags.weights = std::move(wide);
    }
    if (job.bags.mode != PoolMode::max && job.bags.longest > kLeafIds) find_long_bags();
  }

  /// Of the bags before this one, in bytes moved.
  int64_t cost_up_to(int64_t bag) const { return (offsets_[bag] + bag) * row_cost(row_bytes_) / 2; }
  /// Of all of `sum_leaves`, which the above includes.
  int64_t cost_of_leaves() const { return leaf_ids_ * row_cost(row_bytes_) / 2; }
  int64_t bags() const { return job_.bags.count(); }
  int64_t scratch_bytes() const { return round_up(2 * (sum_row_bytes() + kPadBytes), kLineBytes); }
  int64_t leaf_tasks() const { return std::ssize(leaf_tasks_); }

  bool leaves_are_valid(int64_t task) const {
    const LeafTask& leaves = leaf_tasks_[static_cast<size_t>(task)];
    return ids_are_valid(leaves.begin, leaves.end);
  }
  bool bags_are_valid(int64_t begin, int64_t end) const {
    return ids_are_valid(offsets_[begin], offsets_[end]);
  }

  void sum_leaves(int64_t task) const {
    const auto [begin, end, first_leaf] = leaf_tasks_[static_cast<size_t>(task)];
    std::array<int64_t, kLeavesPerTask + 1> edges;
    for (int64_t i = 0; i <= kLeavesPerTask; ++i) edges[i] = std::min(begin + i * kLeafIds, end);
    PoolBatch batch = describe(0, ceil_div(end - begin, kLeafIds));
    batch.offsets = edges.data();
    batch.out = &leaves_[first_leaf * sum_row_bytes()];
    batch.out_stride = sum_row_bytes();
    batch.counts = &leaf_counts_[first_leaf];
    kernels_.sum(batch);
  }

  /// After all of the leaves.
  void pool_bags(int64_t begin, int64_t end, std::byte* scratch) const {
    if (is_lookup()) {
      const IdRange ids{job_.ids.data() + begin * size_of(job_.ids.dtype()), end - begin,
                        job_.ids.size() - begin};
      return TableRows(job_.table, job_.ids.dtype(), job_.padding)
          .gather(ids, out_row(begin), job_.pooled.strides()[0]);
    }
    if (job_.bags.mode == PoolMode::max) {
      PoolBatch batch = describe(begin, end);
      batch.scratch = scratch;
      if (job_.winners) batch.winners = job_.winners->data() + begin * sum_row_bytes();
      return kernels_.max(batch);
    }
    auto next = std::ranges::lower_bound(long_bags_, begin, {}, &LongBag::bag);
    for (; next != long_bags_.end() && next->bag < end; begin = (next++)->bag + 1) {
      sum_bags(begin, next->bag);
      finish(*next);
    }
    sum_bags(begin, end);
  }

 private:
  struct LongBag {
    int64_t bag;
    int64_t first_leaf;
  };
  struct LeafTask {
    int64_t begin;
    int64_t end;
    int64_t first_leaf;
  };

  bool ids_are_valid(int64_t begin, int64_t end) const {
    const DType dtype = job_.ids.dtype();
    return ids_in_range(job_.ids.data() + begin * size_of(dtype), dtype, end - begin,
                        job_.table.shape()[0], job_.padding);
  }
  bool is_lookup() const { return job_.bags.are_single(job_.ids.size()); }
  int64_t sum_row_bytes() const { return job_.table.shape()[1] * sum_bytes_; }
  std::byte* out_row(int64_t bag) const {
    return job_.pooled.data() + bag * job_.pooled.strides()[0];
  }

  PoolBatch describe(int64_t begin, int64_t end) const {
    return {.table = plain_rows(job_.table),
            .ids = job_.ids.data(),
            .ids_are_int64 = job_.ids.dtype() == DType::int64,
            .id_count = job_.ids.size(),
            .padding = job_.padding,
            .weights = job_.bags.weights ? job_.bags.weights->data() : nullptr,
            .offsets = offsets_ + begin,
            .count = end - begin,
            .order = nullptr,
            .mode = job_.bags.mode,
            .out = out_row(begin),
            .out_stride = job_.pooled.strides()[0],
            .counts = nullptr,
            .winners = nullptr,
            .scratch = nullptr};
  }

  /// Whether a bag's rows cost less than the mispredicted branch at its end.
  bool has_cheap_ragged_bags() const {
    constexpr int64_t kMostIds = 8;
    const int64_t ids = offsets_[bags()];
    return ids != bags() * job_.bags.longest && ids <= bags() * kMostIds &&
           row_bytes_ <= 4 * kLineBytes && prefetch_distance(row_bytes_, job_.table.bytes()) == 0;
  }

  void sum_bags(int64_t begin, int64_t end) const {
    if (!has_cheap_ragged_bags()) return kernels_.sum(describe(begin, end));
    for (; begin < end; begin += kGroupBags) {
      PoolBatch batch = describe(begin, std::min(begin + kGroupBags, end));
      const auto order = order_by_length(batch.offsets, batch.count);
      batch.order = order.data();
      kernels_.sum(batch);
    }
  }

  void find_long_bags() {
    int64_t leaves = 0;
    for (int64_t bag = 0; bag < bags(); ++bag) {
      const int64_t end = offsets_[bag + 1];
      if (end - offsets_[bag] <= kLeafIds) continue;
      long_bags_.push_back({bag, leaves});
      leaf_ids_ += end - offsets_[bag];
      for (int64_t begin = offsets_[bag]; begin < end; begin = leaf_tasks_.back().end) {
        leaf_tasks_.push_back({begin, std::min(begin + kLeavesPerTask * kLeafIds, end), leaves});
        leaves += ceil_div(leaf_tasks_.back().end - begin, kLeafIds);
      }
    }
    leaves_ = Scratch<std::byte>(leaves * sum_row_bytes());
    leaf_counts_ = Scratch<int64_t>(leaves);
  }

  void finish(const LongBag& long_bag) const {
    const auto [bag, first_leaf] = long_bag;
    const int64_t leaves = ceil_div(offsets_[bag + 1] - offsets_[bag], kLeafIds);
    const int64_t width = job_.table.shape()[1];
    std::byte* sums = &leaves_[first_leaf * sum_row_bytes()];
    add_rows_in_tree(job_.table.dtype(), sums, leaves, width);
    const int64_t* counts = &leaf_counts_[first_leaf];
    kernels_.finish(out_row(bag), sums, width, job_.bags.mode,
                    std::reduce(counts, counts + leaves));
  }

  PoolJob job_;
  PoolKernels kernels_;
  const int64_t* offsets_;
  int64_t row_bytes_;
  int64_t sum_bytes_;
  int64_t leaf_ids_ = 0;
  std::vector<LongBag> long_bags_;
  std::vector<LeafTask> leaf_tasks_;
  Scratch<std::byte> leaves_;
  Scratch<int64_t> leaf_counts_;
};

struct Task {
  const Pooler* pooler;
  int64_t begin;
  int64_t end;
};

/// Runs of bags that cost about `cost` each.
void append_tasks(const Pooler& pooler, int64_t cost, std::vector<Task>& tasks) {
  for (int64_t begin = 0; begin < pooler.bags(); begin = tasks.back().end) {
    const int64_t limit = pooler.cost_up_to(begin) + cost;
    int64_t end = begin + 1;
    for (int64_t last = pooler.bags(); end < last;) {
      const int64_t middle = end + (last - end) / 2;
      if (pooler.cost_up_to(middle) < limit) {
        end = middle + 1;
      } else {
        last = middle;
      }
    }
    tasks.push_back({&pooler, begin, end});
  }
}

}  // namespace

bool pool(std::span<const PoolJob> jobs, Ids state) {
  for (const PoolJob& job : jobs) {
    // Its rows are about to be copied.
    if (state == Ids::unchecked && !has_contiguous_rows(job.table) &&
        find_bad_id(job.ids, job.table.shape()[0], job.padding))
      return false;
  }
  const std::vector<Pooler> poolers(jobs.begin(), jobs.end());
  int64_t cost = 0;
  int64_t cost_of_leaves = 0;
  int64_t scratch_bytes = 0;
  std::vector<Task> tasks;
  for (const Pooler& pooler : poolers) {
    cost += pooler.cost_up_to(pooler.bags());
    cost_of_leaves += pooler.cost_of_leaves();
    scratch_bytes = std::max(scratch_bytes, pooler.scratch_bytes());
    for (int64_t i = 0; i < pooler.leaf_tasks(); ++i) tasks.push_back({&pooler, i, i + 1});
  }
  const int threads = threads_for(cost - cost_of_leaves);
  const Scratch<std::byte> scratch(threads * scratch_bytes);
  std::atomic<bool> all_valid = true;
  parallel_tasks(std::ssize(tasks), threads_for(cost_of_leaves), [&](size_t i, int) {
    const auto [pooler, task, end] = tasks[i];
    if (state == Ids::unchecked && !pooler->leaves_are_valid(task)) all_valid = false;
    if (all_valid) pooler->sum_leaves(task);
  });

  tasks.clear();
  for (const Pooler& pooler : poolers) {
    append_tasks(pooler, std::min(ceil_div(cost, task_count(threads)), kMostTaskCost), tasks);
  }
  parallel_tasks(std::ssize(tasks), threads, [&](size_t i, int share) {
    const auto [pooler, begin, end] = tasks[i];
    if (state == Ids::unchecked && !pooler->bags_are_valid(begin, end)) all_valid = false;
    if (all_valid) pooler->pool_bags(begin, end, &scratch[share * scratch_bytes]);
  });
  return all_valid;
}

}  // namespace rowkit::cpu

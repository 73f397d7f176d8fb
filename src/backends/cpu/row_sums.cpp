#include "backends/cpu/row_sums.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "backends/cpu/blocks.h"
#include "backends/cpu/tuning.h"

namespace rowkit::cpu {
namespace {

constexpr int64_t kLeafTerms = 64;
/// What sorting one id costs, in bytes moved.
constexpr int64_t kSortCost = 128;
}  // namespace

int64_t cost_of(const TableTerms& terms) {
  int64_t cost = 0;
  for (const RowTerms* part : terms) {
    const int64_t row_bytes = part->values.shape()[1] * size_of(part->values.dtype());
    cost += part->ids.size() * (kSortCost + row_cost(row_bytes));
  }
  return cost;
}

RowSums::RowSums(const TableTerms& terms, int spare_buffers, int64_t extra_cost)
    : list_(terms),
      rows_(list_.rows()),
      sum_terms_(term_summer(list_.dtype(), rows_)),
      widen_(sum_kernels(list_.dtype()).start),
      add_sums_(sum_kernels(compute_dtype(list_.dtype())).add),
      sum_row_bytes_(rows_.width * size_of(compute_dtype(list_.dtype()))),
      batch_rows_(std::max<int64_t>(kBlockBytes / 2 / std::max<int64_t>(sum_row_bytes_, 16), 1)),
      buffer_bytes_(round_up(batch_rows_ * sum_row_bytes_ + kPadBytes, kLineBytes)),
      buffers_per_share_(1 + spare_buffers) {
  const int64_t count = list_.ids().size();
  if (list_.merged()) {
    count_ = count;
  } else {
    for (Runs& runs : group_ids(list_, threads_for(count * kSortCost))) {
      ranges_.push_back({std::move(runs), {}, count_});
      count_ += ranges_.back().runs.count;
    }
  }
  threads_ = threads_for(count * row_cost(sum_row_bytes_) / 2 + count_ * extra_cost);
  buffers_ = Scratch<std::byte>(buffer_bytes_ * buffers_per_share_ * threads_);
  if (rows_.width > 0) sum_hot_leaves();
}

std::byte* RowSums::buffers_of(int share) const {
  return buffers_.data() + buffer_bytes_ * buffers_per_share_ * share;
}

void RowSums::sum_hot_leaves() {
  struct Task {
    const Runs* runs;
    int64_t begin;
    int64_t end;
    int64_t first_leaf;
  };
  std::vector<Task> tasks;
  const int64_t task_terms = std::min<int64_t>(batch_rows_, 32) * kLeafTerms;
  int64_t leaves = 0;
  for (Range& range : ranges_) {
    const int64_t* starts = range.runs.starts.data();
    if (range.runs.term_count() - range.runs.count < kLeafTerms) continue;
    for (int64_t run = 0; run < range.runs.count; ++run) {
      const int64_t end = starts[run + 1];
      if (end - starts[run] <= kLeafTerms) continue;
      range.hot.push_back({run, leaves});
      for (int64_t begin = starts[run]; begin < end; begin += task_terms) {
        tasks.push_back({&range.runs, begin, std::min(begin + task_terms, end), leaves});
        leaves += ceil_div(tasks.back().end - begin, kLeafTerms);
      }
    }
  }
  if (tasks.empty()) return;

  leaves_ = Scratch<std::byte>(leaves * sum_row_bytes_);
  parallel_tasks(std::ssize(tasks), threads_, [&](size_t index, int share) {
    const auto [runs, begin, end, first_leaf] = tasks[index];
    for (int64_t i = begin; i < end; i += kLeafTerms) runs->terms[i] |= 1;
    // Not summed in place, as the kernel writes past its last row.
    sum_terms_(buffers_of(share), rows_, &runs->terms[begin], end - begin, end - begin);
    std::memcpy(&leaves_[first_leaf * sum_row_bytes_], buffers_of(share),
                static_cast<size_t>(ceil_div(end - begin, kLeafTerms) * sum_row_bytes_));
  });
}

void RowSums::sum_leaves(const Runs& runs, const HotRun& hot, std::byte* sum) const {
  std::byte* leaves = &leaves_[hot.first_leaf * sum_row_bytes_];
  const int64_t count = ceil_div(runs.starts[hot.run + 1] - runs.starts[hot.run], kLeafTerms);
  add_rows_in_tree(add_sums_, leaves, count, rows_.width, sum_row_bytes_);
  std::memcpy(sum, leaves, static_cast<size_t>(sum_row_bytes_));
}

void RowSums::sum_batch(const Range& range, int64_t begin, int64_t end, std::byte* sums) const {
  const Runs& runs = range.runs;
  auto hot = std::ranges::lower_bound(range.hot, begin, {}, &HotRun::run);
  for (int64_t run = begin; run < end; ++hot) {
    const int64_t stop = hot == range.hot.end() ? end : std::min(hot->run, end);
    const int64_t first = runs.starts[run];
    sum_terms_(sums + (run - begin) * sum_row_bytes_, rows_, runs.terms.data() + first,
               runs.starts[stop] - first, runs.term_count() - first);
    if (stop == end) break;
    sum_leaves(runs, *hot, sums + (stop - begin) * sum_row_bytes_);
    run = stop + 1;
  }
}

void RowSums::pass_on_merged(Callback<const SumBatch&> receive) const {
  const bool contiguous = rows_.stride == rows_.width * size_of(list_.dtype());
  const bool are_sums = contiguous && rows_.stride == sum_row_bytes_;
  const int64_t step = ceil_div(count_, task_count(threads_));
  parallel_tasks(ceil_div(count_, step), threads_, [&](int64_t task, int share) {
    std::byte* buffer = buffers_of(share);
    const int64_t task_end = std::min((task + 1) * step, count_);
    for (int64_t begin = task * step; begin < task_end; begin += batch_rows_) {
      const int64_t count = std::min(batch_rows_, task_end - begin);
      const std::byte* sums = rows_.data + begin * rows_.stride;
      // The rows that follow a batch serve as its padding.
      if (!are_sums || (count_ - begin - count) * rows_.stride < kPadBytes) {
        const int64_t together = contiguous ? count : 1;
        for (int64_t i = 0; i < count; i += together) {
          widen_(buffer + i * sum_row_bytes_, sums + i * rows_.stride, nullptr,
                 together * rows_.width);
        }
        sums = buffer;
      }
      receive({{list_.ids().data<int64_t>() + begin, count, task_end - begin},
               begin,
               sums,
               buffer + buffer_bytes_,
               buffer_bytes_});
    }
  });
}

void RowSums::for_each_batch(Callback<const SumBatch&> receive) const {
  if (list_.merged()) return pass_on_merged(receive);
  struct Task {
    const Range* range;
    int64_t begin;
    int64_t end;
  };
  std::vector<Task> tasks;
  const int64_t parts = ceil_div(task_count(threads_), std::max<int64_t>(std::ssize(ranges_), 1));
  for (const Range& range : ranges_) {
    const int64_t step = ceil_div(range.runs.count, parts);
    for (int64_t begin = 0; begin < range.runs.count; begin += step) {
      tasks.push_back({&range, begin, std::min(begin + step, range.runs.count)});
    }
  }
  parallel_tasks(std::ssize(tasks), threads_, [&](size_t index, int share) {
    const auto [range, task_begin, task_end] = tasks[index];
    std::byte* sums = buffers_of(share);
    for (int64_t begin = task_begin; begin < task_end; begin += batch_rows_) {
      const int64_t end = std::min(begin + batch_rows_, task_end);
      if (rows_.width > 0) sum_batch(*range, begin, end, sums);
      receive({{&range->runs.rows[begin], end - begin, task_end - begin},
               range->first + begin,
               sums,
               sums + buffer_bytes_,
               buffer_bytes_});
    }
  });
}

}  // namespace rowkit::cpu

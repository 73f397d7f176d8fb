// Sums the terms of a table of any height, by sorting them into runs.
#include <algorithm>
#include <cstring>

#include "backends/cpu/group.h"
#include "backends/cpu/id_ranges.h"
#include "backends/cpu/row_sums.h"
#include "backends/cpu/simd/keys.h"
#include "backends/cpu/simd/sum.h"
#include "backends/cpu/simd/sum_terms.h"
#include "backends/cpu/tuning.h"

namespace rowkit::cpu {
namespace {

constexpr int64_t kLeavesPerTask = 32;

class SortingSummer final : public Summer {
 public:
  explicit SortingSummer(const TermList& list)
      : list_(list),
        sum_terms_(term_summer(list.dtype(), list.rows())),
        row_bytes_(list.sum_row_bytes()) {
    const std::vector<KeyRange> key_ranges =
        split_ids(list, threads_for(list.ids().size() * kSortCost));
    sorted_.resize(key_ranges.size());
    run_shares(static_cast<int>(sorted_.size()), [&](size_t i) {
      sorted_[i].runs = group_ids(list, key_ranges[i], std::ssize(key_ranges));
      if (row_bytes_ > 0) find_hot_runs(sorted_[i]);
    });
    for (const Sorted& sorted : sorted_)
      ranges_.push_back({sorted.runs.rows.data(), sorted.runs.count});
    sum_hot_leaves();
  }

  const std::byte* sums(size_t range, int64_t begin, int64_t end,
                        std::byte* buffer) const override {
    const auto& [runs, hot_runs, leaves] = sorted_[range];
    auto hot = std::ranges::lower_bound(hot_runs, begin, {}, &HotRun::run);
    for (int64_t run = begin; run < end; ++hot) {
      const int64_t stop = hot == hot_runs.end() ? end : std::min(hot->run, end);
      const int64_t first = runs.starts[run];
      sum_terms_(buffer + (run - begin) * row_bytes_, list_.rows(), runs.terms.data() + first,
                 runs.starts[stop] - first, runs.term_count() - first);
      if (stop == end) break;
      std::byte* total = &leaves[hot->first_leaf * row_bytes_];
      add_rows_in_tree(list_.dtype(), total, hot->leaves, list_.rows().width);
      std::memcpy(buffer + (stop - begin) * row_bytes_, total, static_cast<size_t>(row_bytes_));
      run = stop + 1;
    }
    return buffer;
  }

 private:
  /// A run of more than one leaf.
  struct HotRun {
    int64_t run;
    int64_t first_leaf;
    int64_t leaves;
  };
  struct Sorted {
    Runs runs;
    std::vector<HotRun> hot;
    /// The sums of the hot runs' leaves.
    Scratch<std::byte> leaves;
  };

  void find_hot_runs(Sorted& sorted) const {
    const Runs& runs = sorted.runs;
    const int64_t* starts = runs.starts.data();
    int64_t leaves = 0;
    // Any run is at least one term, so a group of runs with few terms to spare has no hot one.
    constexpr int64_t kGroup = 16;
    for (int64_t first = 0; first < runs.count; first += kGroup) {
      const int64_t last = std::min(first + kGroup, runs.count);
      if (starts[last] - starts[first] - (last - first) < kLeafTerms) continue;
      for (int64_t run = first; run < last; ++run) {
        if (starts[run + 1] - starts[run] <= kLeafTerms) continue;
        sorted.hot.push_back({run, leaves, ceil_div(starts[run + 1] - starts[run], kLeafTerms)});
        leaves += sorted.hot.back().leaves;
        for (int64_t i = starts[run]; i < starts[run + 1]; i += kLeafTerms) runs.terms[i] |= 1;
      }
    }
    if (leaves > 0) sorted.leaves = Scratch<std::byte>(leaves * row_bytes_);
  }

  void sum_hot_leaves() const {
    struct Task {
      const TermRef* terms;
      int64_t count;
      int64_t visible;
      std::byte* leaves;
    };
    std::vector<Task> tasks;
    int64_t terms = 0;
    for (const auto& [runs, hot_runs, leaves] : sorted_) {
      for (const HotRun& hot : hot_runs) {
        const int64_t end = runs.starts[hot.run + 1];
        for (int64_t leaf = 0; leaf < hot.leaves; leaf += kLeavesPerTask) {
          const int64_t begin = runs.starts[hot.run] + leaf * kLeafTerms;
          tasks.push_back({&runs.terms[begin], std::min(end - begin, kLeavesPerTask * kLeafTerms),
                           end - begin, &leaves[(hot.first_leaf + leaf) * row_bytes_]});
          terms += tasks.back().count;
        }
      }
    }
    if (tasks.empty()) return;

    const int threads = threads_for(terms * row_cost(row_bytes_) / 2);
    const int64_t most_leaves = std::min(kLeavesPerTask, ceil_div(terms, kLeafTerms));
    const int64_t buffer_bytes = round_up(most_leaves * row_bytes_ + kPadBytes, kLineBytes);
    const Scratch<std::byte> buffers(buffer_bytes * threads);
    parallel_tasks(std::ssize(tasks), threads, [&](size_t index, int share) {
      const Task& task = tasks[index];
      // Not summed in place, as the kernel writes past its last row.
      std::byte* buffer = &buffers[share * buffer_bytes];
      sum_terms_(buffer, list_.rows(), task.terms, task.count, task.visible);
      std::memcpy(task.leaves, buffer,
                  static_cast<size_t>(ceil_div(task.count, kLeafTerms) * row_bytes_));
    });
  }

  const TermList& list_;
  SumTerms sum_terms_;
  int64_t row_bytes_;
  std::vector<Sorted> sorted_;
};

}  // namespace

std::unique_ptr<Summer> sum_by_sorting(const TermList& list) {
  return std::make_unique<SortingSummer>(list);
}

}  // namespace rowkit::cpu

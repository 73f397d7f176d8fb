#include "backends/cpu/row_sums.h"

#include <algorithm>

#include "backends/cpu/blocks.h"
#include "backends/cpu/simd/sum.h"
#include "backends/cpu/simd/sum_terms.h"
#include "backends/cpu/tuning.h"

namespace rowkit::cpu {
namespace {

/// Each row has one term, and they are in order already.
class MergedSummer final : public Summer {
 public:
  explicit MergedSummer(const TermList& list)
      : list_(list),
        widen_(sum_kernels(list.dtype()).start),
        contiguous_(list.rows().stride == list.rows().width * size_of(list.dtype())) {
    ranges_.push_back({list.ids().data<int64_t>(), list.ids().size()});
  }

  const std::byte* sums(size_t /*range*/, int64_t begin, int64_t end,
                        std::byte* buffer) const override {
    const TermRows& rows = list_.rows();
    const std::byte* first = rows.data + begin * rows.stride;
    // The rows that follow a batch serve as its padding.
    const bool padded = (ranges_[0].count - end) * rows.stride >= kPadBytes;
    if (padded && contiguous_ && rows.stride == list_.sum_row_bytes()) return first;
    const int64_t together = contiguous_ ? end - begin : 1;
    for (int64_t i = 0; i < end - begin; i += together) {
      const std::byte* from = first + i * rows.stride;
      widen_(buffer + i * list_.sum_row_bytes(), {from, from + (end - begin) * rows.stride}, {},
             together * rows.width);
    }
    return buffer;
  }

 private:
  const TermList& list_;
  SumKernels::Accumulate widen_;
  bool contiguous_;
};

std::unique_ptr<Summer> choose_summer(const TermList& list) {
  if (list.merged()) return std::make_unique<MergedSummer>(list);
  return suits_tally(list) ? sum_by_tally(list) : sum_by_sorting(list);
}

}  // namespace

int64_t cost_of(const TableTerms& terms) {
  int64_t cost = 0;
  for (const RowTerms* part : terms) {
    const int64_t row_bytes = part->values.shape()[1] * size_of(part->values.dtype());
    cost += part->ids.size() * (kSortCost + row_cost(row_bytes));
  }
  return cost;
}

RowSums::RowSums(const TermList& list) : list_(list), summer_(choose_summer(list)) {
  for (const Summer::Range& range : summer_->ranges()) count_ += range.count;
}

void RowSums::for_each_batch(int spare_buffers, int64_t extra_cost,
                             Callback<const SumBatch&> receive) const {
  if (count_ == 0) return;
  const int64_t row_bytes = list_.sum_row_bytes();
  const int threads =
      threads_for(list_.ids().size() * row_cost(row_bytes) / 2 + count_ * extra_cost);
  const int64_t batch_rows =
      std::clamp<int64_t>(kBlockBytes / 2 / std::max<int64_t>(row_bytes, 16), 1, count_);
  const int64_t buffer_bytes = round_up(batch_rows * row_bytes + kPadBytes, kLineBytes);
  const int64_t share_bytes = buffer_bytes * (1 + spare_buffers);
  const Scratch<std::byte> buffers(share_bytes * threads);

  // As many tasks for each range, so that a thread's own tasks are those of its own range.
  const std::vector<Summer::Range>& ranges = summer_->ranges();
  const int64_t parts = ceil_div(task_count(threads), std::ssize(ranges));
  parallel_tasks(parts * std::ssize(ranges), threads, [&](int64_t task, int share) {
    const auto index = static_cast<size_t>(task / parts);
    const auto [rows, count] = ranges[index];
    int64_t first = 0;
    for (size_t i = 0; i < index; ++i) first += ranges[i].count;
    const int64_t step = ceil_div(count, parts);
    const int64_t task_end = std::min((task % parts + 1) * step, count);
    std::byte* buffer = &buffers[share * share_bytes];
    for (int64_t begin = task % parts * step; begin < task_end; begin += batch_rows) {
      const int64_t end = std::min(begin + batch_rows, task_end);
      const std::byte* sums = row_bytes == 0 ? buffer : summer_->sums(index, begin, end, buffer);
      receive({{rows + begin, end - begin, count - begin},
               first + begin,
               sums,
               buffer + buffer_bytes,
               buffer_bytes});
    }
  });
}

}  // namespace rowkit::cpu

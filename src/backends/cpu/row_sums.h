// The sum of the terms for each row: what every lookup gradient and every optimizer step starts
// from.
//
// A row's terms are added in their given order, in leaves of a fixed length. The leaves of a hot
// row are shared among the threads, and combined in a fixed tree. The bits therefore depend on the
// terms alone, and the rounding error grows only with the logarithm of their number.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "backends/cpu/group.h"
#include "backends/cpu/table_rows.h"
#include "core/parallel.h"

namespace rowkit::cpu {

/// Some consecutive rows, small enough for the first-level cache.
struct SumBatch {
  /// The int64 row numbers.
  IdRange rows;
  /// How many rows with terms come before these.
  int64_t first;
  /// [rows.count, D] in the compute dtype, padded.
  const std::byte* sums;
  /// The spare buffers that were asked for, each as large as `sums`, this far apart.
  std::byte* spare;
  int64_t spare_stride;
};

/// About what summing these terms costs, in bytes moved.
int64_t cost_of(const TableTerms& terms);

class RowSums {
 public:
  /// Groups the terms, and makes every allocation. `extra_cost` is what the receiver spends on a
  /// row, in bytes moved.
  RowSums(const TableTerms& terms, int spare_buffers, int64_t extra_cost);

  /// How many rows have terms.
  int64_t count() const { return count_; }

  /// Calls `receive` from several threads, with each row once.
  void for_each_batch(Callback<const SumBatch&> receive) const;

 private:
  /// A run of more than one leaf.
  struct HotRun {
    int64_t run;
    /// Where its leaves' sums start in `leaves_`.
    int64_t first_leaf;
  };
  struct Range {
    Runs runs;
    std::vector<HotRun> hot;
    /// How many runs the ranges before this one have.
    int64_t first = 0;
  };

  void pass_on_merged(Callback<const SumBatch&> receive) const;
  void sum_hot_leaves();
  void sum_batch(const Range& range, int64_t begin, int64_t end, std::byte* sums) const;
  void sum_leaves(const Runs& runs, const HotRun& hot, std::byte* sum) const;
  std::byte* buffers_of(int share) const;

  TermList list_;
  const TermRows& rows_;
  SumTerms sum_terms_;
  SumKernels::Accumulate widen_;
  SumKernels::Accumulate add_sums_;
  int64_t sum_row_bytes_;
  int64_t batch_rows_;
  int64_t buffer_bytes_;
  int buffers_per_share_;
  int threads_;
  int64_t count_ = 0;
  std::vector<Range> ranges_;
  Scratch<std::byte> buffers_;
  Scratch<std::byte> leaves_;
};

}  // namespace rowkit::cpu

// The sum of the terms for each row: what every lookup gradient and every optimizer step starts
// from.
//
// A row's terms are added in their given order, in leaves of kLeafTerms that a fixed tree combines.
// The bits therefore depend on the terms alone, whichever way they are found, and the rounding
// error grows only with the logarithm of their number.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "backends/cpu/table_rows.h"
#include "backends/cpu/term_list.h"
#include "core/parallel.h"

namespace rowkit::cpu {

/// What sorting one id costs, in bytes moved.
inline constexpr int64_t kSortCost = 128;

/// About what summing these terms costs, in bytes moved.
int64_t cost_of(const TableTerms& terms);

/// One way to find the sums.
class Summer {
 public:
  /// Ascending rows that have terms. One thread found them, and is best placed to go on with them.
  struct Range {
    const int64_t* rows = nullptr;
    int64_t count = 0;
  };

  virtual ~Summer() = default;
  const std::vector<Range>& ranges() const { return ranges_; }
  /// The padded sums of a range's rows [begin, end), each asked for once: in `buffer`, or
  /// elsewhere.
  virtual const std::byte* sums(size_t range, int64_t begin, int64_t end,
                                std::byte* buffer) const = 0;

 protected:
  std::vector<Range> ranges_;
};

/// Sorts the terms by row. Threads share the leaves of a hot row.
std::unique_ptr<Summer> sum_by_sorting(const TermList& list);

/// Whether the table is small enough to keep a running sum for every row, which needs no sort.
bool suits_tally(const TermList& list);
std::unique_ptr<Summer> sum_by_tally(const TermList& list);
/// Tallies straight into a dense result of zeros. Returns false if that cannot be done, or is slow.
bool tally_into(const TermList& list, const Tensor& out);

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

class RowSums {
 public:
  explicit RowSums(const TermList& list);

  /// How many rows have terms.
  int64_t count() const { return count_; }

  /// Calls `receive` from several threads, with each row once, and cannot fail after the first
  /// call. `extra_cost` is what it spends on a row, in bytes moved.
  void for_each_batch(int spare_buffers, int64_t extra_cost,
                      Callback<const SumBatch&> receive) const;

 private:
  const TermList& list_;
  std::unique_ptr<Summer> summer_;
  int64_t count_ = 0;
};

}  // namespace rowkit::cpu

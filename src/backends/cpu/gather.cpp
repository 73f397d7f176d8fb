// Lookup, and the check of its ids.
#include <algorithm>
#include <atomic>
#include <vector>

#include "backends/cpu/primitives.h"
#include "backends/cpu/simd/move.h"
#include "backends/cpu/table_rows.h"
#include "backends/cpu/tuning.h"
#include "core/parallel.h"

namespace rowkit::cpu {

std::optional<int64_t> find_bad_id(const Tensor& ids, int64_t height, int64_t padding) {
  const auto valid = [&](int64_t begin, int64_t end) {
    return ids_in_range(ids.data() + begin * size_of(ids.dtype()), ids.dtype(), end - begin, height,
                        padding);
  };
  std::atomic<bool> all_valid = true;
  parallel_ranges(ids.size(), threads_for(ids.bytes()), [&](int64_t begin, int64_t end) {
    if (!valid(begin, end)) all_valid = false;
  });
  if (all_valid) return std::nullopt;

  int64_t begin = 0;
  for (int64_t end = ids.size(); end - begin > 1;) {
    const int64_t middle = begin + (end - begin) / 2;
    (valid(begin, middle) ? begin : end) = middle;
  }
  return begin;
}

bool all_ids_valid(std::span<const IdCheck> lists) {
  std::vector<int64_t> costs;
  for (const IdCheck& list : lists) costs.push_back(list.ids.bytes());
  std::atomic<bool> all_valid = true;
  run_jobs(costs, [&](size_t i) {
    if (find_bad_id(lists[i].ids, lists[i].height, lists[i].padding)) all_valid = false;
  });
  return all_valid;
}

bool gather(const Tensor& table, const Tensor& ids, int64_t padding, const Tensor& out, Ids state) {
  if (is_worth_copying(table, ids.size())) return gather(table.clone(), ids, padding, out, state);
  const int64_t row_bytes = out.shape()[1] * size_of(out.dtype());
  const int64_t out_stride = out.strides()[0];
  const bool whole_lines =
      (reinterpret_cast<intptr_t>(out.data()) | out_stride | row_bytes) % kLineBytes == 0;
  // Only the result counts: rows that are scattered over a large table would not stay in cache
  // anyway.
  const Stores stores = whole_lines ? stores_for(out.bytes()) : Stores::cached;
  const TableRows rows(table, ids.dtype(), padding, stores);
  std::atomic<bool> all_valid = true;
  parallel_ranges(
      ids.size(), threads_for(ids.size() * row_cost(row_bytes, table.bytes())),
      [&](int64_t begin, int64_t end) {
        for (int64_t first = begin; first < end; first += kIdsInCache) {
          const IdRange some{ids.data() + first * size_of(ids.dtype()),
                             std::min(kIdsInCache, end - first), end - first};
          if (state == Ids::unchecked &&
              !ids_in_range(some.ids, ids.dtype(), some.count, table.shape()[0], padding)) {
            all_valid = false;
            break;
          }
          rows.gather(some, out.data() + first * out_stride, out_stride);
        }
        if (stores == Stores::streaming) finish_streaming();
      });
  return all_valid;
}

}  // namespace rowkit::cpu

// Lookup, and the check of its ids.
#include <algorithm>
#include <array>
#include <atomic>

#include "backends/cpu/blocks.h"
#include "backends/cpu/primitives.h"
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

void gather(const Tensor& table, const Tensor& ids, int64_t padding, const Tensor& out) {
  const TableRows rows(table, ids.dtype(), padding);
  const int64_t row_bytes = rows.row_bytes();
  const int64_t out_stride = out.strides()[0];
  const bool streams =
      out_stride == row_bytes && row_bytes <= kBlockBytes &&
      stores_for(out.bytes() + std::min(out.bytes(), table.bytes())) == Stores::streaming;
  const int threads = threads_for(ids.size() * row_cost(row_bytes));

  parallel_ranges(ids.size(), threads, [&](int64_t begin, int64_t end) {
    const auto ids_from = [&](int64_t first, int64_t count) {
      return IdRange{ids.data() + first * size_of(ids.dtype()), count, end - first};
    };
    if (!streams) {
      return rows.gather(ids_from(begin, end - begin), out.data() + begin * out_stride, out_stride);
    }
    // Rows seldom fill whole cache lines, so they are packed in the cache and streamed from there.
    alignas(kLineBytes) std::array<std::byte, kBlockBytes> packed;
    const int64_t batch = std::max<int64_t>(kBlockBytes / 4 / row_bytes, 1);
    for (int64_t first = begin; first < end; first += batch) {
      const int64_t count = std::min(batch, end - first);
      rows.gather(ids_from(first, count), packed.data(), row_bytes);
      stream_copy(out.data() + first * row_bytes, packed.data(), count * row_bytes);
    }
    finish_streaming();
  });
}

}  // namespace rowkit::cpu

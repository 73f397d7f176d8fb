// The gradient of pooled lookup's weights: a dot product for each id.
#include <algorithm>
#include <cstring>

#include "backends/cpu/blocks.h"
#include "backends/cpu/primitives.h"
#include "backends/cpu/simd/sum.h"
#include "backends/cpu/table_rows.h"
#include "backends/cpu/tuning.h"
#include "core/memory.h"
#include "core/parallel.h"

namespace rowkit::cpu {

void pool_dots(const PoolJob& job, const Tensor& out) {
  const Tensor source = is_worth_copying(job.table, job.ids.size()) ? job.table.clone() : job.table;
  const TableRows table(source, job.ids.dtype(), job.padding);
  const int64_t no_bag = job.bags.count();
  const TableRows grad(job.pooled, DType::int64, no_bag);
  const SumKernels kernels = sum_kernels(out.dtype());
  const int64_t width = job.table.shape()[1];
  const int64_t row_bytes = table.row_bytes();
  const int64_t sum_bytes = size_of(compute_dtype(out.dtype()));
  const int64_t sum_row_bytes = width * sum_bytes;
  const int64_t batch = std::max<int64_t>(kBlockBytes / sum_row_bytes, 1);
  const int64_t buffer_bytes = round_up(batch * sum_row_bytes + kPadBytes, kLineBytes);
  const int64_t* offsets = job.bags.offsets.data<int64_t>();
  const int64_t id_count = job.ids.size();

  // Copying rows end to end lets many share the last steps of their sums, which long ones can
  // spare.
  constexpr int64_t kLongRowBytes = 512;
  const bool in_place = sum_row_bytes >= kLongRowBytes && table.has_contiguous_rows();
  const int64_t distance = prefetch_distance(row_bytes, source.bytes());
  const auto row_of = [&](int64_t i) {
    const int64_t id = id_at(job.ids.data(), job.ids.dtype(), std::min(i, id_count - 1));
    return source.data() + (id == job.padding ? 0 : id) * source.strides()[0];
  };
  const auto dot_in_place = [&](int64_t i, int64_t bag, std::byte* dot) {
    if (bag == no_bag) {
      std::memset(dot, 0, static_cast<size_t>(sum_bytes));
    } else {
      kernels.row_sums(dot, {row_of(i), row_of(i + distance)},
                       job.pooled.data() + bag * job.pooled.strides()[0], 1, width);
    }
  };

  parallel_ranges(
      id_count, threads_for(id_count * row_cost(row_bytes)), [&](int64_t begin, int64_t end) {
        const Scratch<std::byte> buffers(3 * buffer_bytes);
        std::byte* rows = buffers.data();
        std::byte* grads = rows + buffer_bytes;
        std::byte* dots = grads + buffer_bytes;
        const Scratch<int64_t> bags(batch);
        int64_t bag = std::upper_bound(offsets, offsets + job.bags.count(), begin) - offsets - 1;
        for (int64_t first = begin; first < end; first += batch) {
          const int64_t count = std::min(batch, end - first);
          const std::byte* ids = job.ids.data() + first * size_of(job.ids.dtype());
          for (int64_t i = 0; i < count; ++i) {
            while (offsets[bag + 1] <= first + i) ++bag;
            // Zeros on both sides, so that padding gives 0 even where the gradient is not finite.
            bags[i] = id_at(ids, job.ids.dtype(), i) == job.padding ? no_bag : bag;
          }
          if (in_place) {
            for (int64_t i = 0; i < count; ++i)
              dot_in_place(first + i, bags[i], dots + i * sum_bytes);
          } else {
            table.gather({ids, count, end - first}, rows, row_bytes);
            grad.gather({bags.data(), count, 0}, grads, row_bytes);
            kernels.row_sums(dots, rows, grads, count, width);
          }
          kernels.round(out.data() + first * size_of(out.dtype()), dots, count);
        }
      });
}

}  // namespace rowkit::cpu

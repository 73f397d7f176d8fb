// The dense and the sparse form of a lookup's gradient.
#include <cstring>

#include "backends/cpu/primitives.h"
#include "backends/cpu/row_sums.h"
#include "backends/cpu/tuning.h"

namespace rowkit::cpu {

void scatter_add(const RowTerms& terms, const Tensor& out) {
  const TableRows table(out);
  const auto round = sum_kernels(out.dtype()).round;
  const bool rounds = compute_dtype(out.dtype()) != out.dtype();
  RowSums(terms, 0, row_cost(table.row_bytes())).for_each_batch([&](const SumBatch& batch) {
    if (rounds) round(batch.sums, batch.sums, batch.rows.count * out.shape()[1]);
    table.scatter(batch.rows, batch.sums);
  });
}

MergedRows merge_rows(const RowTerms& terms) {
  const DType dtype = terms.values.dtype();
  const int64_t width = terms.values.shape()[1];
  const int64_t row_bytes = width * size_of(dtype);
  const auto round = sum_kernels(dtype).round;
  const RowSums sums(terms, 0, row_bytes);
  MergedRows merged{Tensor::empty({sums.count()}, DType::int64),
                    Tensor::empty({sums.count(), width}, dtype)};
  sums.for_each_batch([&](const SumBatch& batch) {
    std::memcpy(merged.rows.data<int64_t>() + batch.first, batch.rows.ids,
                static_cast<size_t>(batch.rows.count) * sizeof(int64_t));
    round(merged.values.data() + batch.first * row_bytes, batch.sums, batch.rows.count * width);
  });
  return merged;
}

}  // namespace rowkit::cpu

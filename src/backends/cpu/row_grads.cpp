// The dense and the sparse form of a lookup's gradient.
#include <algorithm>
#include <cstring>

#include "backends/cpu/primitives.h"
#include "backends/cpu/row_sums.h"
#include "backends/cpu/simd/sum.h"
#include "backends/cpu/tuning.h"

namespace rowkit::cpu {

namespace {

MergedRows merge(const TableTerms& terms) {
  const DType dtype = terms[0]->values.dtype();
  const int64_t width = terms[0]->values.shape()[1];

  const int64_t row_bytes = width * size_of(dtype);
  const auto round = sum_kernels(dtype).round;
  const TermList list(terms);
  const RowSums sums(list);
  MergedRows merged{Tensor::empty({sums.count()}, DType::int64),
                    Tensor::empty({sums.count(), width}, dtype)};
  sums.for_each_batch(0, row_bytes, [&](const SumBatch& batch) {
    std::memcpy(merged.rows.data<int64_t>() + batch.first, batch.rows.ids,
                static_cast<size_t>(batch.rows.count) * sizeof(int64_t));
    round(merged.values.data() + batch.first * row_bytes, batch.sums, batch.rows.count * width);
  });
  return merged;
}

}  // namespace

void scatter_add(const RowTerms& terms, const Tensor& out) {
  const TermList list({&terms});
  if (tally_into(list, out)) return;
  const TableRows table(out);
  const auto round = sum_kernels(out.dtype()).round;
  const bool rounds = compute_dtype(out.dtype()) != out.dtype();
  RowSums(list).for_each_batch(1, row_cost(table.row_bytes()), [&](const SumBatch& batch) {
    if (rounds) round(batch.spare, batch.sums, batch.rows.count * out.shape()[1]);
    table.scatter(batch.rows, rounds ? batch.spare : batch.sums);
  });
}

std::vector<MergedRows> merge_rows(std::span<const TableTerms> tables) {
  std::vector<int64_t> costs(tables.size());
  std::ranges::transform(tables, costs.begin(), cost_of);
  std::vector<MergedRows> merged(tables.size());
  run_jobs(costs, [&](size_t i) { merged[i] = merge(tables[i]); });
  return merged;
}

}  // namespace rowkit::cpu

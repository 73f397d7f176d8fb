// Plain lookup. It only moves bits, so it takes each row as words, the widest that its layout
// allows.
#include "backends/cuda/divisor.cuh"
#include "backends/cuda/rows.cuh"

namespace rowkit::cuda {
namespace {

/// The columns of both matrices are words.
struct GatherPlan {
  Matrix table;
  Matrix out;
  Integers ids;
  IdBounds bounds;
  Divisor words_per_row;
  int64_t words;
};

/// Only a word that is one element may be unaligned.
template <class Word, bool kAligned>
ROWKIT_KERNEL void gather_kernel(const GatherPlan plan) {
  const int64_t stride = thread_count() * kInFlight;
  for (int64_t first = int64_t{blockIdx.x} * kThreads * kInFlight + threadIdx.x; first < plan.words;
       first += stride) {
    std::array<int64_t, kInFlight> row;
    std::array<int64_t, kInFlight> column;
    std::array<int64_t, kInFlight> id;
    std::array<Word, kInFlight> word{};
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      row[i] = lesser(first + i * kThreads, plan.words - 1);
      column[i] = plan.words_per_row.split(row[i]);
      id[i] = plan.ids[row[i]];
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (!names_row(plan.bounds, id[i])) continue;
      word[i] = load_one<Word, kAligned>(plan.table.at(id[i], column[i]));
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (first + i * kThreads >= plan.words) continue;
      store_one<Word, kAligned>(plan.out.at(row[i], column[i]), word[i]);
    }
  }
}

bool is_aligned(const Matrix& rows, int bytes) {
  return cuda::is_aligned(rows.data, rows.row_stride | rows.step, bytes);
}

/// Launches with the first of the words that the rows are made of, or else with single elements.
template <class Word, class... Narrower>
void gather_words(const Queue& queue, GatherPlan plan, int64_t rows, int64_t width, int element) {
  constexpr int kWord = kBytes<Word>;
  GatherPlan joined = plan;
  joined.table.step = kWord == element ? plan.table.step : kWord;
  joined.out.step = kWord;
  const bool aligned = is_aligned(joined.table, kWord) && is_aligned(joined.out, kWord);
  if constexpr (sizeof...(Narrower) > 0) {
    const bool fits = aligned && plan.table.step == element && width * element % kWord == 0;
    if (kWord != element && !fits)
      return gather_words<Narrower...>(queue, plan, rows, width, element);
  }
  joined.words_per_row = Divisor(width * element / kWord);
  joined.words = rows * (width * element / kWord);
  launch(queue, aligned ? gather_kernel<Word, true> : gather_kernel<Word, kWord == kPackBytes>,
         grid_for(queue, ceil_div(joined.words, kInFlight)), joined);
}

}  // namespace

void gather(const Queue& queue, const Tensor& table, const Tensor& ids, int64_t padding,
            const Tensor& out) {
  const GatherPlan plan{
      Matrix::of(table), Matrix::of(out), Integers::of(ids), {table.shape()[0], padding}, {}, 0};
  gather_words<uint4, uint64_t, uint32_t, uint16_t>(queue, plan, ids.size(), table.shape()[1],
                                                    static_cast<int>(size_of(table.dtype())));
}

}  // namespace rowkit::cuda

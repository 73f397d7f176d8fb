// An optimizer step: each batch of summed gradients is applied while it is in the cache.
#include <algorithm>
#include <optional>
#include <vector>

#include "backends/cpu/primitives.h"
#include "backends/cpu/row_sums.h"
#include "backends/cpu/simd/update.h"
#include "backends/cpu/tuning.h"

namespace rowkit::cpu {
namespace {

/// A gradient that has been through a framework has lost the mark that spares it the sort.
bool turns_out_merged(const RowTerms& terms) {
  if (terms.merged || terms.bags || terms.padding != kNoPadding ||
      terms.ids.dtype() != DType::int64) {
    return false;
  }
  const std::span ids(terms.ids.data<const int64_t>(), static_cast<size_t>(terms.ids.size()));
  return std::ranges::adjacent_find(ids, std::greater_equal{}) == ids.end();
}

class Updater {
 public:
  /// Spare buffers: a packed copy of each of `arrays_`, the noise, and normalised gradients.
  enum Spare : uint8_t { kNoise = 3, kScaled, kSpares };

  explicit Updater(const RowUpdate& update)
      : update_(update), kernels_(update_kernels(update.table.dtype(), update.rule)) {
    arrays_.emplace_back(update.table);
    int64_t all_bytes = update.table.bytes();
    for (const Tensor& state : update.state) {
      if (state.rank() != 2) continue;
      arrays_.emplace_back(state);
      all_bytes += state.bytes();
    }
    for (const TableRows& array : arrays_) row_bytes_ += array.row_bytes();
    // Each of these lines is both read and written back, so it counts double.
    distance_ = prefetch_distance(2 * row_bytes_, all_bytes);
  }

  int64_t cost_per_row() const { return row_cost(2 * row_bytes_); }

  void operator()(const SumBatch& sums) const {
    const auto spare = [&](size_t i) {
      return sums.spare + static_cast<int64_t>(i) * sums.spare_stride;
    };
    UpdateBatch batch{.table = update_.table.data(),
                      .table_stride = update_.table.strides()[0],
                      .state = {update_.state[0].data(), update_.state[1].data()},
                      .width = update_.table.shape()[1],
                      .rows = static_cast<const int64_t*>(sums.rows.ids),
                      .count = sums.rows.count,
                      .visible = sums.rows.visible,
                      .distance = distance_,
                      .sums = sums.sums,
                      .noise = nullptr};
    if (update_.rule == optim::Rule::rowwise_adagrad) {
      kernels_.normalise(update_, batch, spare(kScaled));
      batch.sums = spare(kScaled);
    }
    if (size_of(update_.table.dtype()) == 2) {
      auto* noise = reinterpret_cast<uint32_t*>(spare(kNoise));
      kernels_.count_noise(update_, batch, noise);
      batch.noise = noise;
    }
    if (batch.width >= kernels_.least_width && arrays_[0].has_contiguous_rows()) {
      return kernels_.apply(update_, batch);
    }

    // Packed end to end, short or strided rows become one long row of whole vectors.
    for (size_t i = 0; i < arrays_.size(); ++i) {
      arrays_[i].gather(sums.rows, spare(i), arrays_[i].row_bytes());
    }
    const int64_t only_row = 0;
    kernels_.apply(update_, {.table = spare(0),
                             .table_stride = 0,
                             .state = {spare(1), spare(2)},
                             .width = std::max(batch.count * batch.width, kernels_.least_width),
                             .rows = &only_row,
                             .count = 1,
                             .visible = 1,
                             .distance = 0,
                             .sums = batch.sums,
                             .noise = batch.noise});
    const IdRange in_cache{sums.rows.ids, batch.count, 0};
    for (size_t i = 0; i < arrays_.size(); ++i) arrays_[i].scatter(in_cache, spare(i));
  }

 private:
  const RowUpdate& update_;
  UpdateKernels kernels_;
  /// The table, then each state array that has a value for each of its elements.
  std::vector<TableRows> arrays_;
  int64_t row_bytes_ = 0;
  int64_t distance_ = 0;
};

}  // namespace

void update_rows(std::span<const RowUpdate> updates) {
  std::vector<int64_t> costs;
  for (const RowUpdate& update : updates) costs.push_back(2 * cost_of(update.terms));
  run_jobs(costs, [&](size_t i) {
    TableTerms terms = updates[i].terms;
    std::optional<RowTerms> marked;
    if (terms.size() == 1 && turns_out_merged(*terms[0])) {
      marked.emplace(*terms[0]).merged = true;
      terms[0] = &*marked;
    }
    const Updater updater(updates[i]);
    const TermList list(terms);
    RowSums(list).for_each_batch(Updater::kSpares, updater.cost_per_row(), updater);
  });
}

}  // namespace rowkit::cpu

// Pooled lookup and its gradients. A single table is a batch of one feature.
#include "rowkit/pooled.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "core/layout.h"
#include "ops/bags.h"
#include "ops/lookup.h"
#include "ops/table_grad.h"
#include "rowkit/features.h"

namespace rowkit {
namespace {

/// Whether a call reads the table in every mode, or only to find the winners in the mode max.
enum class Needs : uint8_t { rows, winners };

/// A batch, checked but for its ids: what to pool for each feature, and where that goes in the
/// result.
class Pooling {
 public:
  Pooling(const Call& call, std::span<const Table> tables, std::span<const Feature> features,
          const FeatureBatch& batch, Needs needs = Needs::rows)
      : call_(call), ids_(batch.ids) {
    expect_features(call, std::ssize(tables), features, batch);
    for (const Table& table : tables) {
      if (table.source() == nullptr) call.expect_values("a table", table.values());
      call.expect_rank("table", table.values(), 2);
    }
    call.expect_ids("ids", batch.ids);
    if (call.async() != nullptr && std::ranges::all_of(tables, &Table::is_dense)) {
      if (auto bags = plan_screening(call, batch, std::ssize(features)))
        screened_ = {batch, *std::move(bags)};
    }
    const std::vector<FeatureBags> cuts =
        screened_ ? window_bags(batch, screened_->bags.offsets, std::ssize(features))
                  : split_bags(call, batch, std::ssize(features));
    const Tensor ids = call.flat(batch.ids);
    std::optional<Tensor> weights;
    if (batch.weights) weights = call.flat(*batch.weights);

    shape_ = {cuts[0].offsets.size() - 1, 0};
    parts_.reserve(features.size());
    for (size_t i = 0; i < features.size(); ++i) {
      const auto [index, mode, padding_idx] = features[i];
      const FeatureBags& cut = cuts[i];
      const Table& table = tables[static_cast<size_t>(index)];
      const int64_t padding = Padding{padding_idx}.resolve(call, table.height());
      const IdList list{"ids", batch.ids, cut.first_id, slice(ids, cut.first_id, cut.id_count)};
      Bags bags{cut.offsets, cut.longest, mode, {}, screened_.has_value()};
      if (weights) bags.weights = slice(*weights, cut.first_id, cut.id_count);
      const bool unfetched =
          table.source() != nullptr && needs == Needs::winners && mode != PoolMode::max;
      RowPositions found = table.is_dense() || unfetched
                               ? RowPositions{table.values(), list.ids, padding}
                               : locate_rows(call, table, list, padding);
      parts_.push_back(
          {{std::move(found.rows), std::move(found.positions), found.padding, std::move(bags)},
           list.ids,
           table.height(),
           padding,
           cut.first_id,
           shape_[1]});
      shape_[1] += table.values().shape()[1];
    }
  }

  const Dims& shape() const { return shape_; }

  /// All the features at once, and one by one only to name a bad id.
  void check_ids() const {
    if (screened_) return screen(*screened_, [] {});
    std::vector<IdCheck> lists;
    lists.reserve(parts_.size());
    for (const Part& part : parts_) {
      if (part.ids.size() > 0) lists.push_back({part.ids, part.height, part.padding});
    }
    if (call_.run([&](Backend& backend, const Stream& stream) {
          return backend.all_ids_valid(stream, lists);
        }))
      return;
    for (const Part& part : parts_)
      IdList{"ids", ids_, part.first_id, part.ids}.check(call_, part.height, part.padding);
  }

  /// After `check_ids`. `out` has contiguous rows.
  void pool_into(const Tensor& out) const { pool(jobs_for(out)); }

  Tensor pooled() const {
    Tensor out = call_.empty(shape_);
    const std::vector<PoolJob> jobs = jobs_for(out);
    if (screened_) {
      screen(*screened_, [&] { pool(jobs); });
      return out;
    }
    const bool valid = jobs.empty() || call_.run([&](Backend& backend, const Stream& stream) {
      return backend.try_pool(stream, jobs);
    });
    // A feature of width 0 has no job, but its ids count all the same.
    if (!valid || jobs.size() < parts_.size()) check_ids();
    return out;
  }

  /// One for each feature.
  std::vector<RowTerms> terms(const Tensor& grad) const {
    const Tensor rows = checked_rows(grad);
    std::vector<RowTerms> all;
    all.reserve(parts_.size());
    std::vector<PoolJob> contests;
    for (const Part& part : parts_) {
      const Bags& bags = part.job.bags;
      RowTerms& terms =
          all.emplace_back(part.ids, columns_of(rows, part), part.height, part.padding);
      if (bags.are_single(part.ids.size())) continue;
      terms.bags = bags;
      if (bags.mode != PoolMode::max || terms.values.size() == 0) continue;
      if (bags.longest > std::numeric_limits<int32_t>::max()) {
        call_.fail("a bag has 2^31 ids or more, expected fewer in the mode max");
      }
      const DType index = call_.dtype() == DType::float64 ? DType::int64 : DType::int32;
      terms.winners = Tensor::empty(terms.values.shape(), index, call_.device());
      contests.emplace_back(part.job).pooled = call_.empty(terms.values.shape());
      contests.back().winners = terms.winners;
    }
    pool(contests);
    return all;
  }

  Tensor weights_grad(const Tensor& grad, const Dims& ids_shape) const {
    const Tensor rows = checked_rows(grad);
    Tensor out = call_.zeros(ids_shape);
    for (const Part& part : parts_) {
      PoolJob job = part.job;
      job.pooled = columns_of(rows, part);
      if (job.pooled.size() == 0 || part.ids.size() == 0) continue;
      call_.run([&](Backend& backend, const Stream& stream) {
        backend.pool_dots(stream, job, slice(call_.flat(out), part.first_id, part.ids.size()));
      });
    }
    return out;
  }

 private:
  /// A batch whose offsets too are yet to be checked, and only on the device.
  struct Screened {
    FeatureBatch batch;
    BagScreening bags;
  };

  struct Part {
    /// Its ids are positions among the stored rows, which are `ids` only in a dense table.
    PoolJob job;
    Tensor ids;
    int64_t height;
    int64_t padding;
    int64_t first_id;
    int64_t first_column;
  };

  static Tensor slice(const Tensor& list, int64_t first, int64_t count) {
    return list.view({count}, list.strides(), first * list.strides()[0]);
  }

  static Tensor columns_of(const Tensor& rows, const Part& part) {
    return rows.view({rows.shape()[0], part.job.table.shape()[1]}, rows.strides(),
                     part.first_column * rows.strides()[1]);
  }

  /// Checks the offsets and the ids on the device, and `meanwhile` queues work behind that.
  void screen(const Screened& screened, Callback<> meanwhile) const {
    std::vector<IdBounds> bounds;
    bounds.reserve(parts_.size());
    for (const Part& part : parts_) bounds.push_back({part.height, part.padding});
    const Tensor& ids = parts_[0].ids;
    if (call_.screen(ids, bounds, screened.bags, meanwhile)) return;
    // The device says only that something is wrong. The host's checks say what.
    for (size_t i = 0;
         const FeatureBags& cut : split_bags(call_, screened.batch, std::ssize(parts_))) {
      const IdList list{"ids", ids_, cut.first_id, slice(ids, cut.first_id, cut.id_count)};
      list.check_at_once(call_, bounds[i].height, bounds[i].padding);
      ++i;
    }
  }

  std::vector<PoolJob> jobs_for(const Tensor& out) const {
    std::vector<PoolJob> jobs;
    jobs.reserve(parts_.size());
    for (const Part& part : parts_) {
      if (Tensor columns = columns_of(out, part); columns.size() > 0)
        jobs.emplace_back(part.job).pooled = std::move(columns);
    }
    return jobs;
  }

  Tensor checked_rows(const Tensor& grad) const {
    call_.expect_values("grad", grad);
    call_.expect_shape("grad", grad, shape_);
    check_ids();
    return as_rows(call_, grad);
  }

  void pool(std::span<const PoolJob> jobs) const {
    if (jobs.empty()) return;
    call_.run([&](Backend& backend, const Stream& stream) { backend.pool(stream, jobs); });
  }

  const Call& call_;
  Tensor ids_;
  std::optional<Screened> screened_;
  std::vector<Part> parts_;
  Dims shape_;
};

Pooling one_feature(const Call& call, const Table& table, const Tensor& ids, const Tensor& offsets,
                    const PoolOptions& options, Needs needs = Needs::rows) {
  const Feature feature{0, options.mode, options.padding_idx};
  return {
      call, {&table, 1}, {&feature, 1}, {ids, offsets, BagFormat::offsets, options.weights}, needs};
}

Call features_call(std::string_view op, std::span<const Tensor> tables) {
  if (tables.empty()) fail<ValueError>(op, ": there are no tables, expected at least one");
  return {op, "the first table", tables[0], Takes::floats};
}

std::vector<Table> as_tables(std::span<const Tensor> tables) {
  return {tables.begin(), tables.end()};
}

}  // namespace

Tensor pooled_lookup(const Table& table, const Tensor& ids, const Tensor& offsets,
                     const PoolOptions& options) {
  const Call call = table_call("pooled_lookup", "table", table, ids);
  const OneThread alone = spare_the_pool(table, ids);
  const Pooling pooling = one_feature(call, table, ids, offsets, options);
  if (!options.out) return pooling.pooled();
  Tensor out = call.output(pooling.shape(), options.out);
  call.expect_apart("out", out, "table", table.values());
  call.expect_apart("out", out, "ids", ids);
  call.expect_apart("out", out, "offsets", offsets);
  if (options.weights) call.expect_apart("out", out, "weights", *options.weights);
  pooling.check_ids();

  write_rows(call, out, [&](const Tensor& rows) { pooling.pool_into(rows); });
  return out;
}

Tensor pooled_lookup_grad(const Tensor& grad, const Table& table, const Tensor& ids,
                          const Tensor& offsets, const PoolOptions& options) {
  const Call call = table_call("pooled_lookup_grad", "table", table, ids);
  return dense_sum(call,
                   one_feature(call, table, ids, offsets, options, Needs::winners).terms(grad)[0]);
}

SparseRows sparse_pooled_lookup_grad(const Tensor& grad, const Table& table, const Tensor& ids,
                                     const Tensor& offsets, const PoolOptions& options) {
  const Call call = table_call("pooled_lookup_grad", "table", table, ids);
  return sparse_sum(call,
                    one_feature(call, table, ids, offsets, options, Needs::winners).terms(grad)[0]);
}

Tensor pooled_weights_grad(const Tensor& grad, const Table& table, const Tensor& ids,
                           const Tensor& offsets, const LookupGradOptions& options) {
  const Call call = table_call("pooled_weights_grad", "table", table, ids);
  return one_feature(call, table, ids, offsets, {.padding_idx = options.padding_idx})
      .weights_grad(grad, ids.shape());
}

Tensor pool_features(std::span<const Tensor> tables, std::span<const Feature> features,
                     const FeatureBatch& batch) {
  const Call call = features_call("pooled_lookup", tables);
  return Pooling(call, as_tables(tables), features, batch).pooled();
}

std::vector<TableGrad> pool_features_grad(const Tensor& grad, std::span<const Tensor> tables,
                                          std::span<const Feature> features,
                                          const FeatureBatch& batch) {
  const Call call = features_call("pooled_lookup_grad", tables);
  FeatureBatch own = batch;
  own.ids = call.copy(batch.ids);
  if (batch.weights) own.weights = call.copy(*batch.weights);
  std::vector<RowTerms> terms = Pooling(call, as_tables(tables), features, own).terms(grad);
  std::vector<TableGrad> grads(tables.size());
  for (size_t i = 0; i < features.size(); ++i) {
    grads[static_cast<size_t>(features[i].table)] += TableGradAccess::of(std::move(terms[i]));
  }
  return grads;
}

Tensor pool_features_weights_grad(const Tensor& grad, std::span<const Tensor> tables,
                                  std::span<const Feature> features, const FeatureBatch& batch) {
  const Call call = features_call("pooled_weights_grad", tables);
  return Pooling(call, as_tables(tables), features, batch).weights_grad(grad, batch.ids.shape());
}

}  // namespace rowkit

// Pooled lookup in many tables at once.
#include <algorithm>

#include "conformance/bags.h"

namespace rowkit::test {
namespace {

constexpr std::array kFormats{BagFormat::offsets, BagFormat::starts, BagFormat::lengths,
                              BagFormat::rows};

void append(std::vector<double>& list, const std::vector<double>& more) {
  list.insert(list.end(), more.begin(), more.end());
}

/// Side by side. Where only some parts have slack, the others get none.
Array joined(const std::vector<Array>& parts) {
  Array whole{parts[0].dtype, {parts[0].shape[0], 0}};
  for (const Array& part : parts) whole.shape[1] += part.shape[1];
  for (int64_t row = 0; row < whole.shape[0]; ++row) {
    for (const Array& part : parts) {
      for (int64_t i = row * part.shape[1]; i < (row + 1) * part.shape[1]; ++i) {
        whole.values.push_back(part.values[i]);
        whole.slack.push_back(part.slack.empty() ? 0 : part.slack[i]);
      }
    }
  }
  return whole;
}

/// A random batch, with what the reference makes of it feature by feature.
class Model {
 public:
  /// Several features share table 0, and none uses table 2.
  Model(Conformance& test, BagFormat format, bool weighted, int64_t bags, int64_t longest)
      : format_(format), weighted_(weighted) {
    for (const Dims& shape : {Dims{30, 19}, {3, 1}, {5, 4}, {400, 16}, {2, 0}}) {
      tables_.push_back(test.draw(shape));
    }
    terms_.resize(tables_.size());
    Random& random = test.random();
    const int64_t first_mode = random.below(4);
    for (const int64_t table : {3, 0, 1, 0, 4, 0, 3}) {
      const PoolMode mode = weighted ? PoolMode::sum : kModes[(first_mode + features_.size()) % 4];
      // Some features have no ids at all, and some one in each bag.
      const int64_t kind = random.below(5);
      const Lengths lengths = format == BagFormat::rows ? Lengths(bags, longest)
                              : kind < 2                ? Lengths(bags, kind)
                                                        : ragged(random, bags, longest);
      add_feature(test, table, draw_bags(test, tables_[table], lengths, mode, weighted));
      lengths_.insert(lengths_.end(), lengths.begin(), lengths.end());
    }
    const Dims shape = format == BagFormat::rows ? Dims{std::ssize(lengths_), longest}
                                                 : Dims{std::ssize(ids_.values)};
    ids_.shape = weights_.shape = weights_grad_.shape = shape;
    ids_.dtype = random.one_in(2) ? DType::int32 : DType::int64;
    weights_.dtype = weights_grad_.dtype = test.dtype();
  }

  void check(Conformance& test) const {
    std::vector<Array> inputs = tables_;
    std::vector<int64_t> cuts = format_ == BagFormat::lengths ? lengths_ : offsets_of(lengths_);
    if (format_ == BagFormat::starts) cuts.pop_back();
    inputs.insert(inputs.end(), {joined(grads_), ids_, integers(test.random(), cuts)});
    if (weighted_) inputs.push_back(weights_);

    std::vector<Array> want{joined(pooled_)};
    for (size_t i = 0; i < tables_.size(); ++i) {
      want.insert(want.end(), {terms_[i].dense(tables_[i]), terms_[i].rows()});
    }
    if (weighted_) want.push_back(weights_grad_);
    test.check(inputs, want, [&](const Tensors& in) { return run(in); });
  }

 private:
  void add_feature(Conformance& test, int64_t table, const reference::Pooling& pooling) {
    features_.push_back({table, pooling.mode, pooling.padding});
    append(ids_.values, pooling.ids.values);
    pooled_.push_back(reference::pooled_lookup(pooling));
    const Array& grad = grads_.emplace_back(test.draw(pooled_.back().shape));
    terms_[table] += reference::pooled_terms(grad, pooling);
    if (!pooling.weights) return;
    append(weights_.values, pooling.weights->values);
    const Array of_weights = reference::pooled_weights_grad(grad, pooling);
    append(weights_grad_.values, of_weights.values);
    append(weights_grad_.slack, of_weights.slack);
  }

  Tensors run(const Tensors& in) const {
    const std::span tables(in.data(), tables_.size());
    const std::span rest = std::span(in).subspan(tables.size());
    const Tensor& grad = rest[0];
    const FeatureBatch batch{rest[1], format_ == BagFormat::rows ? Tensor() : rest[2], format_,
                             weighted_ ? Out(rest[3]) : Out()};
    Tensors results{pool_features(tables, features_, batch)};
    const std::vector<TableGrad> grads = pool_features_grad(grad, tables, features_, batch);
    const Tensors dense = dense_grads(tables, grads);
    const std::vector<SparseRows> sparse = sparse_grads(tables, grads);
    for (size_t i = 0; i < tables.size(); ++i) {
      EXPECT_TRUE(same_bits(sparse.at(i).values(), lookup(dense.at(i), sparse[i].rows())));
      results.insert(results.end(), {dense[i], sparse[i].rows()});
    }
    if (weighted_) results.push_back(pool_features_weights_grad(grad, tables, features_, batch));
    return results;
  }

  BagFormat format_;
  bool weighted_;
  std::vector<Array> tables_;
  std::vector<Feature> features_;
  Lengths lengths_;
  Array ids_;
  Array weights_;
  /// For each feature.
  std::vector<Array> grads_;
  std::vector<Array> pooled_;
  /// For each table.
  std::vector<reference::Terms> terms_;
  Array weights_grad_;
};

CONFORMANCE_SUITE(Features, .over = Over::floats, .needs = Needs::pool, .thinned = true);

TEST_P(Features, EachFormat) {
  for (const BagFormat format : kFormats) {
    for (const auto& [bags, longest] : {std::pair{0, 3}, {3, 0}, {5, 1}, {13, 6}, {2, 200}}) {
      SCOPED_TRACE(testing::Message() << "format " << static_cast<int>(format) << ", " << bags
                                      << " bags of up to " << longest);
      for (const bool weighted : {false, true}) {
        Model(*this, format, weighted, bags, longest).check(*this);
      }
    }
  }
}

TEST_P(Features, EnoughWorkForThreads) {
  for (const bool weighted : {false, true}) {
    Model(*this, random().pick(kFormats), weighted, 200, 12).check(*this);
  }
}

TEST_P(Features, AFeatureHasTheBitsOfItsOwnPooledLookup) {
  const Tensors tables{put(random().reals(dtype(), {50, 19}))};
  const Tensor rows = put(random().ids({400}, 50));
  const Tensor last_rows = rows.view({390}, rows.strides(), 10 * rows.strides()[0]);
  for (const PoolMode mode : kModes) {
    const std::vector<Feature> features{{0}, {0, mode}};
    const Tensor both = pool_features(tables, features, {rows, ids({0, 7, 10, 30, 400})});
    EXPECT_TRUE(same_bits(both.view({2, 19}, both.strides(), 19 * both.strides()[1]),
                          pooled_lookup(tables[0], last_rows, ids({0, 20, 390}), {mode})));
  }
}

CONFORMANCE_SUITE(FeatureErrors, .needs = Needs::pool);

TEST_P(FeatureErrors, Bags) {
  const Tensors tables{ones({9, 2}), ones({3, 1})};
  const std::vector<Feature> features{{0}, {1}};
  const auto pool = [&](const Tensor& keys, const Lengths& bags, BagFormat format) {
    return pool_features(tables, features, {keys, ids(bags), format});
  };
  using enum BagFormat;
  const Tensor keys = ids({8, 1, 2});
  EXPECT_TRUE(holds(pool(keys, {1, 2}, lengths), {1, 3}, {1, 1, 2}));
  EXPECT_REFUSED(IndexError, pool(ids({8, 1, 3}), {1, 2}, lengths), "ids[2] is 3", "3 rows");
  EXPECT_REFUSED(ValueError, pool(keys, {1, 1, 1}, lengths), "3 bags", "2 features");
  EXPECT_REFUSED(ValueError, pool(keys, {-1, 4}, lengths), "lengths[0] is -1");
  EXPECT_REFUSED(ValueError, pool(keys, {1, INT64_MAX}, lengths), "lengths[1]");
  EXPECT_REFUSED(ValueError, pool(keys, {1, 1}, lengths), "lengths adds up to 2");
  EXPECT_REFUSED(ValueError, pool(keys, {1, 2}, starts), "offsets[0] is 1");
  EXPECT_REFUSED(ValueError, pool(keys, {0, 4}, starts), "offsets[1] is 4");
  EXPECT_REFUSED(ValueError, pool(keys, {}, starts), "offsets is empty");
  EXPECT_REFUSED(ValueError, pool(keys, {0, 1, 2}, offsets), "offsets ends at 2");
  EXPECT_REFUSED(ValueError, pool(keys, {}, rows), "ids");
  EXPECT_REFUSED(ValueError, pool(keys.reshape({3, 1}), {}, rows), "3 bags");
}

TEST_P(FeatureErrors, TablesAndFeatures) {
  const FeatureBatch batch{ids({0}), ids({0, 1})};
  const auto pool = [&](const Tensors& tables, const std::vector<Feature>& features) {
    return pool_features(tables, features, batch);
  };
  const Tensor table = ones({2, 2});
  const Feature plain;
  EXPECT_REFUSED(ValueError, pool({}, {plain}), "no tables");
  EXPECT_REFUSED(ValueError, pool({table}, {}), "no features");
  EXPECT_REFUSED(ValueError, pool({table}, {{1}}), "names table 1");
  EXPECT_REFUSED(ValueError, pool({table}, {{-1}}), "names table -1");
  EXPECT_REFUSED(ValueError, pool({table}, {{0, PoolMode::sum, 2}}), "padding_idx");
  EXPECT_REFUSED(ValueError, pool({table, ones({2})}, {plain}), "table");
  EXPECT_REFUSED(TypeError, pool({table, ids({0}).reshape({1, 1})}, {plain}), "table");
  EXPECT_REFUSED(ValueError, pool_features_grad(table, {&table, 1}, {&plain, 1}, batch), "grad");
}

}  // namespace
}  // namespace rowkit::test

// Sizes at which this back end changes its plan, against the CPU's results.
#include <numeric>

#include "cuda/fixture.h"
#include "support/placed.h"
#include "support/random.h"

namespace rowkit::test {
namespace {

using Limits = OnCuda;

TEST_F(Limits, MoreFeaturesThanOneLaunchTakes) {
  constexpr int64_t kFeatures = 250;
  Random random("features");
  const Array table = random.wholes(DType::float32, {5, 4});
  const Array ids = random.ids({kFeatures * 2, 3}, 5);
  const auto train_on = [&](Device device) {
    std::vector<Tensor> tables;
    std::vector<Feature> features;
    for (int64_t i = 0; i < kFeatures; ++i) {
      if (i < 100) tables.push_back(to_tensor(table, device).clone());
      features.push_back({i % 100});
    }
    const FeatureBatch batch{to_tensor(ids, device), {}, BagFormat::rows};
    const Tensor out = pool_features(tables, features, batch);
    std::vector<optim::TableStep> steps;
    for (const TableGrad& grad : pool_features_grad(out, tables, features, batch)) {
      steps.push_back({tables[steps.size()], {}, 1, grad});
    }
    optim::step_tables(optim::Rule::sgd, {.lr = 1}, steps);
    return to_array(pool_features(tables, features, batch)).values;
  };
  EXPECT_EQ(train_on(kGpu), train_on({}));
}

TEST_F(Limits, RunsThatEndRoundABlock) {
  std::vector<int64_t> ids;
  Floats counts;
  for (const int length : {63, 64, 65, 1, 65, 128, 129, 4095, 4096, 4097, 65, 4097, 2}) {
    ids.insert(ids.end(), length, std::ssize(counts));
    counts.push_back(static_cast<float>(length));
  }
  EXPECT_EQ(
      lookup_grad(column(Floats(ids.size(), 1)), ints(ids), std::ssize(counts)).to_vector<float>(),
      counts);
}

TEST_F(Limits, BagsThatEndRoundASegment) {
  const std::vector<int64_t> lengths{127, 128, 129, 0, 129, 1, 255, 256, 257, 0, 0, 129, 640, 2};
  const int64_t count = std::reduce(lengths.begin(), lengths.end());
  Random random("segments");
  const Array ids = random.ids({count}, 300);
  const std::array arrays{random.wholes(DType::float32, {300, 12}),
                          random.wholes(DType::float32, {300, 4})};
  for (const PoolMode mode : {PoolMode::sum, PoolMode::max}) {
    const auto pool_on = [&](Device device) {
      const std::vector tables{to_tensor(arrays[0], device), to_tensor(arrays[1], device)};
      const std::vector<Feature> features{{0, mode}, {1, mode, 7}};
      const FeatureBatch batch{to_tensor(ids, device), Tensor::from(lengths).to(device),
                               BagFormat::lengths};
      const Tensor out = pool_features(tables, features, batch);
      const auto grads = dense_grads(tables, pool_features_grad(out, tables, features, batch));
      return std::array{to_array(out).values, to_array(grads[0]).values, to_array(grads[1]).values};
    };
    EXPECT_EQ(pool_on(kGpu), pool_on({}));
  }
}

TEST_F(Limits, KeysRoundThirtyTwoBits) {
  for (const int bits : {30, 31, 32, 33}) {
    const int64_t height = (int64_t{1} << bits) - 1;
    const Tensor ids = ints({height - 1, 5, 0, height - 1});
    const SparseRows sum =
        sparse_lookup_grad(column({1, 2, 4, 8}), ids, height, {.padding_idx = 5});
    EXPECT_EQ(sum.rows().to_vector<int64_t>(), (std::vector<int64_t>{0, height - 1}));
    EXPECT_EQ(sum.values().to_vector<float>(), (Floats{4, 9}));
  }
}

TEST_F(Limits, TablesWhoseKeysDoNotFitOneSort) {
  constexpr int64_t kHeight = std::numeric_limits<int64_t>::max() / 4;
  const std::vector tables(20, column({0}).view({kHeight, 1}, {0, 0}));
  std::vector<TableGrad> grads;
  for (int64_t i = 1; i <= std::ssize(tables); ++i) {
    grads.push_back(
        TableGrad::of_lookup(column({1, 2}), ints({kHeight - i, kHeight - i}), kHeight));
  }
  for (int64_t i = 1; const SparseRows& sum : sparse_grads(tables, grads)) {
    EXPECT_EQ(sum.rows().to_vector<int64_t>(), std::vector{kHeight - i++});
    EXPECT_EQ(sum.values().to_vector<float>(), Floats{3});
  }
}

TEST_F(Limits, StochasticRoundingDrawsTheNumbersOfTheCpu) {
  Random random("rounding");
  for (const DType dtype : {DType::float16, DType::bfloat16}) {
    const Array table = random.reals(dtype, {50, 24});
    const Array grad = random.reals(dtype, {50, 24});
    const auto step_on = [&](Device device) {
      optim::SGD sgd(to_tensor(table, device).clone(), {.lr = 1e-3, .seed = 7});
      for (int step = 0; step < 2; ++step) sgd.step(TableGrad::of_dense(to_tensor(grad, device)));
      return bytes_of(sgd.table());
    };
    EXPECT_EQ(step_on(kGpu), step_on({}));
  }
}

}  // namespace
}  // namespace rowkit::test

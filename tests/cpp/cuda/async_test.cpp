// Streams, waits, deferred errors and graph capture.
#include <numeric>

#include "core/async_ops.h"
#include "cuda/fixture.h"
#include "ops/table_grad.h"

namespace rowkit::test {
namespace {

using Streams = OnCuda;
using DeferredErrors = OnCuda;
using Capture = OnCuda;

/// Three features, two of which share a table, with two bags each.
struct Model {
  std::vector<Tensor> tables{Tensor::from(Floats{1, 2, 3}, Dims{3, 1}).to(kGpu),
                             Tensor::from(Floats{10, 20}, Dims{2, 1}).to(kGpu)};
  std::vector<Feature> features{{0}, {1}, {0}};
  FeatureBatch batch{Tensor::from<int64_t>({0, 2, 1, 1, 0, 2}).to(kGpu),
                     Tensor::from<int32_t>({2, 1, 1, 1, 0, 1}).to(kGpu), BagFormat::lengths};

  Tensor forward() const { return pool_features(tables, features, batch); }
  std::vector<TableGrad> backward(const Tensor& grad) const {
    const TrustedIds trusted;
    return pool_features_grad(grad, tables, features, batch);
  }
};

TEST_F(Streams, TheKernelRunsBehindTheCheck) {
  const Tensor table = column({1, 2, 3});
  const Tensor ids = ints({2, 0});
  // The first check on a device also waits for its set-up.
  Tensor rows = lookup(table, ids);
  EXPECT_EQ(waits_in([&] { rows = lookup(table, ids); }), 1);
  EXPECT_GT(emulated_backlog(stream()), 0);
  EXPECT_EQ(rows.to_vector<float>(), (Floats{3, 1}));
}

TEST_F(Streams, OnlyTheCheckAndTheCountOfRowsAreWaitedFor) {
  const Model model;
  Tensor out = model.forward();
  optim::Adam adam(model.tables[0]);
  std::vector<TableGrad> grads;
  EXPECT_EQ(waits_in([&] { out = model.forward(); }), 1);
  EXPECT_EQ(waits_in([&] { grads = model.backward(out); }), 0);
  EXPECT_EQ(waits_in([&] { sparse_grads(model.tables, grads); }), 1);
  EXPECT_EQ(waits_in([&] { dense_grads(model.tables, grads); }), 0);
  EXPECT_EQ(waits_in([&] { adam.step(grads[0]); }), 0);
  EXPECT_EQ(waits_in([&] { sum(mul(tile(out, {2, 1}), 2)); }), 0);
  EXPECT_EQ(out.to_vector<float>(), (Floats{4, 20, 0, 2, 10, 3}));
}

TEST_F(Streams, TheRowsOfManyGradientsShareOneWait) {
  std::vector<GivenRows> lists(40, {ints({2, 0}), column({1, 2}), 3});
  borrow_rows(lists);
  EXPECT_EQ(waits_in([&] { borrow_rows(lists); }), 1);
  lists.back().rows = ints({2, 3});
  EXPECT_THROW(borrow_rows(lists), IndexError);
}

TEST_F(Streams, KeysAndRowNumbersStayOnTheDevice) {
  const Tensor keys = Tensor::from<int32_t>({70, 5, 70}).to(kGpu);
  const Tensor values = Tensor::from<float>({1, 2, 3}, Dims{3, 1}).to(kGpu);
  const Tensor ids = Tensor::from<int64_t>({5, 9, 70}).to(kGpu);
  const SparseRows table(keys, values, 100);
  EXPECT_EQ(waits_in([&] { SparseRows(keys, values, 100); }), 1);
  // The first lookup builds the index.
  Tensor rows = lookup(table, ids, {.padding_idx = 9});
  EXPECT_EQ(waits_in([&] { rows = lookup(table, ids, {.padding_idx = 9}); }), 1);
  EXPECT_EQ(rows.to_vector<float>(), (std::vector<float>{2, 0, 1}));

  constexpr int64_t kHeight = 10'001;
  std::vector<float> numbers(kHeight);
  std::iota(numbers.begin(), numbers.end(), 0.0F);
  const std::vector dense{Tensor::from(numbers, Dims{kHeight, 1}).to(kGpu)};
  std::vector<TableGrad> grads;
  EXPECT_EQ(waits_in([&] { grads = {TableGrad::of_dense(dense[0])}; }), 0);
  EXPECT_EQ(dense_grads(dense, grads)[0].to_vector<float>(), numbers);
}

TEST_F(Streams, WorkGoesToTheTensorsDeviceWithTheSameBits) {
  Floats values(300'000);
  for (size_t i = 0; i < values.size(); ++i) values[i] = 1.0F / static_cast<float>(i + 1);
  const Tensor here = Tensor::from(values).to(kGpu);
  const Tensor there = here.to({DeviceKind::cuda, 1});
  EXPECT_EQ(sum(there).to_vector<float>(), sum(here).to_vector<float>());
  int current = -1;
  cudaGetDevice(&current);
  EXPECT_EQ(current, 0);
  EXPECT_REFUSED(ValueError, add(here, there), "y is on cuda:1, expected cuda:0");
}

TEST_F(DeferredErrors, ABadIdGivesZerosAndBlocksUpdatesUntilItIsRaised) {
  const Tensor table = column({1, 2, 3});
  optim::SGD sgd(table, {.lr = 1});
  const TableGrad good = TableGrad::of_lookup(column({1}), ints({0}), 3);
  const Tensor ids = ints({2, int64_t{1} << 40});
  set_deferred_errors(true);
  Tensor rows;
  EXPECT_EQ(waits_in([&] { rows = lookup(table, ids); }), 0);
  sgd.step(good);
  EXPECT_REFUSED(IndexError, synchronize(),
                 "lookup: ids[1] is 1099511627776, outside the table's 3");
  EXPECT_EQ(rows.to_vector<float>(), (Floats{3, 0}));
  EXPECT_EQ(table.to_vector<float>(), (Floats{1, 2, 3}));
  EXPECT_EQ(sgd.state_dict().step, 0);

  sgd.step(good);
  synchronize(kGpu);
  EXPECT_EQ(table.to_vector<float>(), (Floats{0, 2, 3}));
}

TEST_F(DeferredErrors, TheFirstCallAfterTheKernelRaises) {
  const Tensor table = column({1, 2});
  set_deferred_errors(true);
  for (const PoolMode mode : {PoolMode::sum, PoolMode::max}) {
    const Tensor pooled = pooled_lookup(table, ints({0, -1, 1}), ints({0, 2, 3}), {mode});
    EXPECT_EQ(pooled.to_vector<float>(), (Floats{0, 2}));
    EXPECT_REFUSED(IndexError, add(table, table), "pooled_lookup: ids[1] is -1");
    EXPECT_EQ(add(table, table).to_vector<float>(), (Floats{2, 4}));
  }
}

TEST_F(DeferredErrors, BadBagsAreAllEmpty) {
  constexpr int64_t kHuge = std::numeric_limits<int64_t>::max();
  const std::vector tables{column({1, 2})};
  const std::vector<Feature> features{{0}};
  set_deferred_errors(true);
  using enum BagFormat;
  for (const auto& [format, bags] :
       std::vector<std::pair<BagFormat, std::vector<int64_t>>>{{offsets, {0, kHuge, 3}},
                                                               {offsets, {-9, 1, 3}},
                                                               {offsets, {0, 1, 2}},
                                                               {starts, {0, 4}},
                                                               {lengths, {kHuge, kHuge}},
                                                               {lengths, {-1, 4}},
                                                               {lengths, {1, 1}}}) {
    const FeatureBatch batch{ints({0, 1, 1}), ints(bags), format};
    const Tensor out = pool_features(tables, features, batch);
    const Tensor grad =
        dense_grads(tables, pool_features_grad(column({1, 1}), tables, features, batch))[0];
    EXPECT_REFUSED(ValueError, synchronize(), format == lengths ? "lengths" : "offsets[");
    EXPECT_EQ(out.to_vector<float>(), (Floats{0, 0}));
    EXPECT_EQ(grad.to_vector<float>(), (Floats{0, 0}));
  }
}

TEST_F(Capture, ReplaysFollowTheStepCountTheRateAndTheIds) {
  const auto train = [](const Model& model, optim::Optimizer& optimizer) {
    optimizer.step(model.backward(model.forward())[0]);
  };
  const Model eager;
  const Model replayed;
  optim::Adam eager_adam(eager.tables[0]);
  optim::Adam replayed_adam(replayed.tables[0]);
  const auto graph = capture([&] { train(replayed, replayed_adam); });
  for (const int64_t id : {0, 1, 2}) {
    for (const Model* model : {&eager, &replayed})
      model->batch.ids.copy_from(ints({id, 2, id, 1, 0, 0}));
    for (auto* adam : {&eager_adam, &replayed_adam})
      adam->set_lr(0.1 * static_cast<double>(id + 1));
    train(eager, eager_adam);
    cudaGraphLaunch(graph.get(), stream());
  }
  const Floats trained = eager.tables[0].to_vector<float>();
  EXPECT_NE(trained, (Floats{1, 2, 3}));
  EXPECT_EQ(replayed.tables[0].to_vector<float>(), trained);

  // The second table has no row 2.
  replayed.batch.ids.copy_from(ints({0, 0, 0, 2, 0, 0}));
  cudaGraphLaunch(graph.get(), stream());
  EXPECT_REFUSED(IndexError, synchronize(), "ids[3] is 2, outside the table's 2 rows");
  EXPECT_EQ(replayed.tables[0].to_vector<float>(), trained);
  EXPECT_EQ(replayed_adam.state_dict().step, 3);
}

TEST_F(Capture, RefusesWhatCannotBeReplayed) {
  const Tensor table = column({1, 2});
  const Tensor ids = ints({0, 1});
  const optim::TableStep step{
      table, {column({0, 0}), column({0, 0})}, 1, TableGrad::of_lookup(column({1, 1}), ids, 2)};
  capture([&] {
    EXPECT_REFUSED(DeviceError, sparse_lookup_grad(table, ids, 2), "graph capture forbids");
    EXPECT_REFUSED(DeviceError, optim::step_tables(optim::Rule::adam, {}, {&step, 1}), "counter");
    set_caller({current_stream(kGpu)});
    EXPECT_REFUSED(DeviceError, add(table, table), "needs the caller's allocator");
  });
}

}  // namespace
}  // namespace rowkit::test

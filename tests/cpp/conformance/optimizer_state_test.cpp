// The optimizers' options and state, and what they refuse.
#include <cmath>

#include "conformance/conformance.h"
#include "conformance/optimizers.h"

namespace rowkit::test {
namespace {

using optim::Optimizer;
using optim::Rule;
using optim::State;

SparseRows any_gradient(Conformance& test) {
  return {test.put(test.random().ids({9}, 6)), test.put(test.draw({9, 5})), 6};
}

/// Two optimizers in the same state, each with its own [6, 5] table.
std::pair<Optimizer, Optimizer> twins(Conformance& test, Rule rule) {
  const Array table = test.draw({6, 5});
  const SparseRows grad = any_gradient(test);
  std::pair pair{Optimizer(rule, test.put(table)), Optimizer(rule, test.put(table))};
  pair.first.step(grad);
  pair.second.step(grad);
  return pair;
}

CONFORMANCE_SUITE(OptimizerSetUp, .over = Over::floats, .thinned = true);

TEST_P(OptimizerSetUp, FillsInDefaults) {
  const Tensor table = ones({2, 3});
  EXPECT_EQ(optim::SGD(table).options().lr, 1e-3);
  EXPECT_EQ(optim::Adagrad(table).options().lr, 1e-2);
  EXPECT_EQ(optim::Adagrad(table).options().eps, 1e-10);
  EXPECT_EQ(optim::RowwiseAdagrad(table).options().eps, 1e-8);
  const optim::Options adam = optim::Adam(table).options();
  EXPECT_EQ(adam.lr, 1e-3);
  EXPECT_EQ(adam.eps, 1e-8);
  EXPECT_EQ(adam.betas, (std::array{0.9, 0.999}));
}

TEST_P(OptimizerSetUp, KeepsLoadedStateInFullPrecision) {
  optim::Adagrad optimizer(ones({2, 3}));
  const DType wide = dtype() == DType::float64 ? DType::float64 : DType::float32;
  State state = optimizer.state_dict();
  EXPECT_TRUE(matches(state.arrays.at("sum"), filled(wide, {2, 3}, 0)));
  const Array sum = filled(wide, {2, 3}, 1.001);
  state.arrays["sum"] = place(sum, Layout::transposed, Role::input).tensor();
  optimizer.load_state_dict(state);
  EXPECT_TRUE(matches(optimizer.state_dict().arrays.at("sum"), sum));
}

TEST_P(OptimizerSetUp, RefusesBadTablesAndOptions) {
  const Tensor table = ones({2, 3});
  EXPECT_REFUSED(ValueError, optim::SGD(ones({6})), "SGD", "table");
  EXPECT_REFUSED(ValueError, optim::Adam(table.read_only()), "Adam", "table");
  EXPECT_REFUSED(ValueError, optim::SGD(table.view({2, 3}, {0, size_of(dtype())})), "table");
  EXPECT_REFUSED(TypeError, optim::SGD(ids({1, 2}).reshape({2, 1})), "table", "int64");
  for (const double bad : {-1.0, std::nan(""), HUGE_VAL}) {
    EXPECT_REFUSED(ValueError, optim::SGD(table, {.lr = bad}), "lr");
    EXPECT_REFUSED(ValueError, optim::SGD(table).set_lr(bad), "lr");
    EXPECT_REFUSED(ValueError, optim::Adagrad(table, {.eps = bad}), "eps");
    EXPECT_REFUSED(ValueError, optim::SGD(table, {.decoupled_weight_decay = bad}), "decay");
    EXPECT_REFUSED(ValueError, optim::Adam(table, {.betas = {bad, 0.9}}), "betas");
  }
  EXPECT_REFUSED(ValueError, optim::Adam(table, {.betas = {0.9, 1}}), "betas");
}

CONFORMANCE_SUITE(OptimizerState, .over = Over::floats, .needs = Needs::update_rows,
                  .thinned = true);

TEST_P(OptimizerState, ResumesWithTheSameBits) {
  for (const Rule rule : kRules) {
    Optimizer original(rule, put(draw({6, 5})), {0.03, 0.01, {0.7, 0.8}, 0.2, 12345});
    original.step(any_gradient(*this));
    const State saved = original.state_dict();
    const Tensor saved_table = original.table().clone();
    const SparseRows next = any_gradient(*this);
    original.step(next);

    // The second round fails if the first one's step wrote to `saved`.
    for (int round = 0; round < 2; ++round) {
      Optimizer resumed(rule, saved_table.clone());
      resumed.load_state_dict(saved);
      resumed.step(next);
      EXPECT_TRUE(same_training(resumed, original));
    }
  }
}

TEST_P(OptimizerState, RefusedLoadChangesNothing) {
  const Optimizer other = twins(*this, Rule::adam).first;
  auto pair = twins(*this, Rule::adam);
  Optimizer& optimizer = pair.first;
  State good = other.state_dict();
  good.step = 7;
  good.options.lr = 0.5;
  const auto load = [&](const std::function<void(State&)>& spoil) {
    State state = good;
    spoil(state);
    optimizer.load_state_dict(state);
  };
  const Tensor moment = good.arrays.at("exp_avg");
  const Tensor reshaped = moment.reshape({5, 6});
  const Tensor integers = Tensor::zeros({6, 5}, DType::int32, device());
  EXPECT_REFUSED(ValueError, load([](State& s) { s.arrays.erase("exp_avg_sq"); }), "exp_avg_sq");
  EXPECT_REFUSED(ValueError, load([&](State& s) { s.arrays["sum"] = moment; }), "sum");
  EXPECT_REFUSED(ValueError, load([&](State& s) { s.arrays["exp_avg_sq"] = reshaped; }), "(5, 6)");
  EXPECT_REFUSED(TypeError, load([&](State& s) { s.arrays["exp_avg_sq"] = integers; }), "int32");
  EXPECT_REFUSED(ValueError, load([](State& s) { s.step = -1; }), "step");
  EXPECT_REFUSED(ValueError, load([](State& s) { s.options.eps = -1; }), "eps");
  EXPECT_TRUE(same_training(optimizer, pair.second));
}

TEST_P(OptimizerState, RefusedStepChangesNothing) {
  const DType other = dtype() == DType::float32 ? DType::float64 : DType::float32;
  for (const Rule rule : kRules) {
    auto pair = twins(*this, rule);
    const auto step = [&](const Tensor& values, int64_t height) {
      pair.first.step(SparseRows(ids({1, 0}), values, height));
    };
    const Tensor& table = pair.first.table();
    EXPECT_REFUSED(ValueError, step(ones({2, 5}), 7), "grad", "7");
    EXPECT_REFUSED(ValueError, step(ones({2, 4}), 6), "grad", "4");
    EXPECT_REFUSED(TypeError, step(Tensor::zeros({2, 5}, other, device()), 6), name_of(other));
    EXPECT_REFUSED(ValueError, pair.first.set_table(ones({6, 4})), "table");
    EXPECT_REFUSED(ValueError, pair.first.set_table(table.read_only()), "table");
    EXPECT_TRUE(same_training(pair.first, pair.second));
  }
}

TEST_P(OptimizerState, GradientThatViewsTheTableIsRefusedOrReadFirst) {
  const Tensor table = tensor({2, 1}, {1, 4});
  try {
    optim::SGD(table, {.lr = 1}).step(SparseRows(ids({1, 0}), table, 2));
    EXPECT_TRUE(holds(table, {2, 1}, {-3, 3}));
  } catch (const ValueError&) {
    EXPECT_TRUE(holds(table, {2, 1}, {1, 4}));
  }
}

TEST_P(OptimizerState, FollowsANewRateAndAMovedTable) {
  const Tensor first = tensor({1, 1}, {8});
  const SparseRows grad(ids({0}), ones({1, 1}), 1);
  optim::SGD optimizer(first, {.lr = 1});
  optimizer.step(grad);
  const Tensor second = first.clone();
  optimizer.set_table(second);
  optimizer.set_lr(2);
  optimizer.step(grad);
  EXPECT_TRUE(holds(first, {1, 1}, {7}));
  EXPECT_TRUE(holds(second, {1, 1}, {5}));
}

}  // namespace
}  // namespace rowkit::test

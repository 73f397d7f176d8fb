// The sparse optimizers' arithmetic.
#include <cmath>
#include <numeric>

#include "conformance/conformance.h"
#include "conformance/optimizers.h"
#include "support/numbers.h"
#include "support/reference_optimizer.h"

namespace rowkit::test {
namespace {

using optim::Optimizer;
using optim::Rule;

struct Problem {
  Dims table;
  /// Ids in a step.
  int64_t count = 0;
};

void check_formula(Conformance& test, Rule rule, const Problem& problem) {
  Random& random = test.random();
  const auto [height, width] = std::pair(problem.table[0], problem.table[1]);
  const optim::Options options{.lr = 0.05,
                               .eps = random.one_in(2) ? 1e-8 : 0.3,
                               .betas = {0.8, random.one_in(2) ? 0.999 : 0.9},
                               .decoupled_weight_decay = random.one_in(2) ? 0.7 : 0};
  Array table = random.reals(test.dtype(), problem.table);
  const Placed placed = test.place(
      table, random.one_in(2) ? Layout::contiguous : random.pick(kLayouts), Role::output);
  SCOPED_TRACE("rule " + std::to_string(static_cast<int>(rule)) + ", " + placed.description());
  Optimizer optimizer(rule, placed.tensor(), options);
  reference::Optimizer model(rule, table, options);

  // The empty step still counts towards Adam's bias correction.
  for (const int64_t count : {problem.count, int64_t{0}, problem.count}) {
    const Array ids = random.ids({count}, height, random.pick(kIdOrders));
    const Array grad = random.wholes(table.dtype, {count, width});
    const Placed values = test.place(grad, random.pick(kLayouts), Role::input);
    set_num_threads(random.between(1, 7));
    optimizer.step(SparseRows(test.put(ids), values.tensor(), height));
    const Tensor now = placed.snapshot();
    ASSERT_TRUE(matches(now, model.step(table, ids, grad)));
    ASSERT_TRUE(values.unchanged());
    table = to_array(now);
  }
  EXPECT_TRUE(placed.guards_intact());
  const optim::State state = optimizer.state_dict();
  EXPECT_EQ(state.step, 3);
  ASSERT_EQ(state.arrays.size(), model.state().size());
  for (const auto& [name, want] : model.state()) {
    EXPECT_TRUE(matches(state.arrays.at(name), want)) << name;
  }
}

void check_same_bits(Conformance& test, Rule rule, const Problem& problem) {
  Random& random = test.random();
  const Array table = random.reals(test.dtype(), problem.table);
  const Array ids = random.ids({problem.count}, problem.table[0], IdOrder::skewed);
  const Array grad = random.reals(table.dtype, {problem.count, problem.table[1]});
  const auto trained = [&](Layout layout, int64_t threads) {
    set_num_threads(threads);
    Optimizer optimizer(rule, test.place(table, layout, Role::output).tensor(),
                        {.lr = 0.05, .decoupled_weight_decay = 0.1});
    optimizer.step(SparseRows(test.put(ids), test.place(grad, layout, Role::input).tensor(),
                              problem.table[0]));
    return optimizer;
  };
  EXPECT_TRUE(same_training(trained(Layout::contiguous, 1),
                            trained(random.pick(kLayouts), random.between(2, 7))));
}

CONFORMANCE_SUITE(Optimizers, .over = Over::floats, .needs = Needs::update_rows);

TEST_P(Optimizers, FollowTheirFormulasAtEveryWidth) {
  for (const Rule rule : kRules) {
    for (const int64_t width : kWidths) {
      if (!HasFailure()) check_formula(*this, rule, {{2 + 200 / width, width}, 2 + 300 / width});
    }
  }
}

TEST_P(Optimizers, GiveTheSameBitsInAnyLayout) {
  for (const Rule rule : kRules) {
    for (const int64_t width : {1, 3, 7, 16, 33, 129}) {
      check_same_bits(*this, rule, {{20, width}, 40});
    }
  }
}

TEST_P(Optimizers, LeaveOtherRowsAloneWhateverTheyHold) {
  for (const Rule rule : kRules) {
    const Tensor table = tensor({3, 1}, {std::nan(""), 1, -0.0});
    Optimizer(rule, table, {.lr = 0.5, .decoupled_weight_decay = 1})
        .step(SparseRows(ids({1}), tensor({1, 1}, {0}), 3));
    EXPECT_TRUE(holds(table, {3, 1}, {std::nan(""), 0.5, -0.0}));
  }
}

TEST_P(Optimizers, PassOnNaNAndInfinity) {
  const Tensor table = ones({1, 3});
  optim::SGD(table, {.lr = 1})
      .step(SparseRows(ids({0}), tensor({1, 3}, {std::nan(""), HUGE_VAL, -HUGE_VAL}), 1));
  EXPECT_TRUE(holds(table, {1, 3}, {std::nan(""), -HUGE_VAL, HUGE_VAL}));
}

TEST_P(Optimizers, TakeEmptyTables) {
  for (const Rule rule : kRules) {
    Optimizer narrow(rule, ones({3, 0}));
    narrow.step(SparseRows(ids({1}), ones({1, 0}), 3));
    Optimizer flat(rule, ones({0, 3}));
    flat.step(SparseRows(ids({}), ones({0, 3}), 0));
    EXPECT_EQ(narrow.state_dict().step, 1);
    EXPECT_EQ(flat.state_dict().step, 1);
  }
}

TEST_P(Optimizers, SumRepeatsBeforeTheStep) {
  optim::Adagrad optimizer(tensor({1, 1}, {0}), {.lr = 0.1});
  optimizer.step(SparseRows(ids({0, 0}), ones({2, 1}), 1));
  EXPECT_NEAR(to_array(optimizer.table()).values.at(0), -0.1, 1e-3);
  EXPECT_TRUE(holds(optimizer.state_dict().arrays.at("sum"), {1, 1}, {4}));
}

CONFORMANCE_SUITE(LargeOptimizers, .over = Over::floats, .needs = Needs::update_rows,
                  .thinned = true);

TEST_P(LargeOptimizers, LongRunsAndThreads) {
  for (const Rule rule : kRules) {
    for (const Problem& problem : {Problem{{3, 5}, 15001}, {{1500, 17}, 4001}}) {
      check_formula(*this, rule, problem);
      check_same_bits(*this, rule, problem);
    }
  }
}

CONFORMANCE_SUITE(StochasticRounding, .over = Over::halves, .needs = Needs::update_rows);

/// A table that starts at `start`, after SGD steps on `rows` that each move them away from zero by
/// `fraction` of the gap to the next value.
Array nudged(const Dims& shape, const Array& rows, double start, double fraction, int steps = 1,
             uint64_t seed = 0) {
  const DType dtype = Conformance::dtype();
  optim::SGD optimizer(Conformance::put(filled(dtype, shape, start)),
                       {.lr = fraction * spacing16(dtype, start), .seed = seed});
  const Array grad = filled(dtype, {rows.shape[0], shape[1]}, start < 0 ? 1 : -1);
  const SparseRows sparse(Conformance::put(rows), Conformance::put(grad), shape[0]);
  for (int i = 0; i < steps; ++i) optimizer.step(sparse);
  return to_array(optimizer.table());
}

/// The values moved by `steps * fraction` gaps on average, within six standard deviations.
void expect_mean_move(const Array& table, double start, double fraction, int steps = 1) {
  const auto count = static_cast<double>(table.values.size());
  const double mean = std::accumulate(table.values.begin(), table.values.end(), 0.0) / count;
  EXPECT_NEAR((std::abs(mean) - std::abs(start)) / spacing16(table.dtype, start), steps * fraction,
              6 * std::sqrt(steps * fraction * (1 - fraction) / count))
      << text_of(table.shape) << " from " << start;
}

TEST_P(StochasticRounding, IsUnbiasedAlongRowsAndColumns) {
  for (const Dims& shape : {Dims{8192, 1}, Dims{1, 8192}, Dims{160, 50}}) {
    const Array rows = counting(DType::int64, {shape[0]});
    // The last is subnormal in float16.
    for (const double start : {1.0, -1.25, 0x1p-20}) {
      const double fraction = random().pick(std::array{1.0 / 64, 0.25, 0.875});
      expect_mean_move(nudged(shape, rows, start, fraction), start, fraction);
    }
  }
}

TEST_P(StochasticRounding, SmallStepsAddUpInEveryElement) {
  constexpr int kSteps = 400;
  const Array table = nudged({2, 9}, counting(DType::int64, {2}), 1, 0.125, kSteps);
  for (const double value : table.values) {
    expect_mean_move({dtype(), {}, {value}}, 1, 0.125, kSteps);
  }
}

TEST_P(StochasticRounding, DependsOnSeedRowAndColumnAlone) {
  const Dims shape{6, 70};
  const Array all = counting(DType::int64, {6});
  const Array first = nudged(shape, all, 1, 0.5);
  EXPECT_EQ(nudged(shape, all, 1, 0.5).values, first.values);
  EXPECT_NE(nudged(shape, all, 1, 0.5, 1, 1).values, first.values);
  EXPECT_NE(nudged(shape, all, 1, 0.5, 1, uint64_t{1} << 40).values, first.values);

  const Array row{DType::int32, {1}, {4}};
  const std::vector<double> in_batch = reference::lookup(first, row).values;
  EXPECT_EQ(reference::lookup(nudged({9, 70}, row, 1, 0.5), row).values, in_batch);
  EXPECT_NE(reference::lookup(first, {DType::int32, {1}, {3}}).values, in_batch);
}

TEST_P(StochasticRounding, CountsAShardsRowsFromItsPlaceInTheTable) {
  const Array whole = nudged({6, 70}, counting(DType::int64, {6}), 1, 0.5);
  const optim::TableStep step{.table = ones({2, 70}),
                              .state = {},
                              .grad = TableGrad::of_dense(put(filled(dtype(), {2, 70}, -1))),
                              .first_row = 4};
  optim::step_tables(optim::Rule::sgd, {.lr = 0.5 * spacing16(dtype(), 1)}, {&step, 1});
  EXPECT_EQ(to_array(step.table).values,
            reference::lookup(whole, {DType::int32, {2}, {4, 5}}).values);
}

}  // namespace
}  // namespace rowkit::test

// Gradients of several parts, their sums, and steps on many tables at once.
#include <algorithm>

#include "conformance/bags.h"
#include "conformance/optimizers.h"

namespace rowkit::test {
namespace {

using optim::Rule;
using optim::TableStep;

struct Gradient {
  TableGrad actual;
  reference::Terms want;
};

Gradient pooled_part(Conformance& test, const Array& table, int64_t bags, PoolMode mode,
                     bool weighted) {
  const auto pooling = draw_bags(test, table, ragged(test.random(), bags, 6), mode, weighted);
  const Array grad = test.draw({bags, table.shape[1]});
  FeatureBatch batch{test.put(pooling.ids), test.put(pooling.offsets)};
  if (pooling.weights) batch.weights = test.put(*pooling.weights);
  const Tensor values = test.put(table);
  const Feature feature{0, mode, pooling.padding};
  return {pool_features_grad(test.put(grad), {&values, 1}, {&feature, 1}, batch).at(0),
          reference::pooled_terms(grad, pooling)};
}

Gradient lookup_part(Conformance& test, const Array& table, int64_t count, bool as_sparse_rows) {
  const int64_t height = table.shape[0];
  Array rows = test.random().ids({count}, height, test.random().pick(kIdOrders));
  const Array grad = test.draw({count, table.shape[1]});
  if (as_sparse_rows) {
    return {TableGrad(SparseRows(test.put(rows), test.put(grad), height)),
            {rows.values, grad.values}};
  }
  const TableGrad actual = TableGrad::of_lookup(test.put(grad), test.put(rows), height, {0});
  std::ranges::replace(rows.values, 0, -1);
  return {actual, {rows.values, grad.values}};
}

/// A part of each kind, one of them twice and one empty, with about `count` ids or bags in each.
Gradient mixed(Conformance& test, const Array& table, int64_t count) {
  std::vector parts{lookup_part(test, table, count, false), lookup_part(test, table, count, true),
                    lookup_part(test, table, 0, false),
                    pooled_part(test, table, count, PoolMode::sum, true)};
  for (const PoolMode mode : kModes) parts.push_back(pooled_part(test, table, count, mode, false));
  Gradient total = test.random().pick(parts);
  std::ranges::rotate(parts, parts.begin() + test.random().below(std::ssize(parts)));
  for (const Gradient& part : parts) {
    total.actual += part.actual;
    total.want += part.want;
  }
  return total;
}

/// Tables of several shapes with mixed gradients. The last has no terms.
struct Tables {
  Tables(Conformance& test, int64_t count) {
    for (const Dims& shape : {Dims{2000, 16}, {3, 1}, {60, 50}, {4, 0}, {7, 3}, {5, 2}}) {
      arrays.push_back(test.random().reals(test.dtype(), shape));
      tensors.push_back(test.put(arrays.back()));
      const Gradient gradient = shape[0] == 5 ? Gradient{} : mixed(test, arrays.back(), count);
      grads.push_back(gradient.actual);
      terms.push_back(gradient.want);
    }
  }

  std::vector<Array> arrays;
  Tensors tensors;
  std::vector<TableGrad> grads;
  std::vector<reference::Terms> terms;
};

/// The next step of an optimizer, on copies of its table and state.
TableStep next_step(const optim::Optimizer& optimizer, const TableGrad& grad) {
  const optim::State state = optimizer.state_dict();
  TableStep step{optimizer.table().clone(), {}, state.step + 1, grad};
  for (const auto& [name, array] : state.arrays) step.state.push_back(array);
  return step;
}

void expect_same_arrays(const TableStep& step, const optim::Optimizer& optimizer) {
  const TableStep other = next_step(optimizer, {});
  EXPECT_TRUE(same_bits(step.table, other.table));
  for (size_t i = 0; i < step.state.size(); ++i) {
    EXPECT_TRUE(same_bits(step.state[i], other.state.at(i))) << "state " << i;
  }
}

const optim::Options kOptions{.lr = 0.05, .decoupled_weight_decay = 0.1, .seed = 7};

CONFORMANCE_SUITE(TableGrads, .over = Over::floats, .needs = Needs::pool, .thinned = true);

TEST_P(TableGrads, PartsAddUp) {
  for (const int64_t count : {3, 300}) {
    const Tables tables(*this, count);
    set_num_threads(1);
    const Tensors dense = dense_grads(tables.tensors, tables.grads);
    set_num_threads(random().between(2, 7));
    const std::vector<SparseRows> sparse = sparse_grads(tables.tensors, tables.grads);
    for (size_t i = 0; i < tables.arrays.size(); ++i) {
      SCOPED_TRACE(text_of(tables.arrays[i].shape));
      EXPECT_TRUE(matches(dense.at(i), tables.terms[i].dense(tables.arrays[i])));
      EXPECT_TRUE(matches(sparse.at(i).rows(), tables.terms[i].rows()));
      EXPECT_TRUE(same_bits(sparse[i].to_dense(), dense[i]));
      const Tensors alone = dense_grads({&tables.tensors[i], 1}, {&tables.grads[i], 1});
      EXPECT_TRUE(same_bits(alone.at(0), dense[i]));
    }
  }
}

TEST_P(TableGrads, ADensePartTouchesEveryRow) {
  const Tensors tables{ones({3, 1})};
  std::vector grads{TableGrad::of_dense(tensor({3, 1}, {1, 0, 2}))};
  grads[0] += TableGrad::of_lookup(tensor({1, 1}, {5}), ids({2}), 3);
  const TableGrad& itself = grads[0];
  grads[0] += itself;
  const SparseRows sum = sparse_grads(tables, grads).at(0);
  EXPECT_TRUE(holds(sum.rows(), {3}, {0, 1, 2}));
  EXPECT_TRUE(holds(sum.values(), {3, 1}, {2, 0, 14}));
}

TEST_P(TableGrads, InputsOtherThanTheGradientMayChangeLater) {
  const Tensors tables{tensor({3, 1}, {1, 9, 2})};
  const Tensor grad = tensor({2, 1}, {1, 10});
  const FeatureBatch batch{ids({0, 1, 2}), ids({0, 2, 3})};
  const FeatureBatch weighted{batch.ids, batch.bags, batch.format, tensor({3}, {2, 3, 4})};
  const Tensor rows = ids({0, 0});
  auto grads = pool_features_grad(grad, tables, std::vector<Feature>{{0, PoolMode::max}}, batch);
  grads[0] += pool_features_grad(grad, tables, std::vector<Feature>(1), weighted).at(0);
  grads[0] += TableGrad::of_lookup(grad, rows, 3);

  tables[0].copy_from(tensor({3, 1}, {9, 1, 2}));
  batch.ids.copy_from(ids({2, 2, 2}));
  batch.bags.copy_from(ids({0, 0, 3}));
  weighted.weights.value_or(Tensor()).copy_from(ones({3}));
  rows.copy_from(ids({1, 1}));
  EXPECT_TRUE(holds(dense_grads(tables, grads).at(0), {3, 1}, {13, 4, 50}));
}

TEST_P(TableGrads, MustFitTheirTables) {
  const Tensors tables{ones({3, 2})};
  const auto of = [](const Tensor& grad) { return std::vector{TableGrad::of_dense(grad)}; };
  EXPECT_REFUSED(ValueError, sparse_grads(tables, {}), "0 gradients for 1 tables");
  EXPECT_REFUSED(ValueError, sparse_grads(tables, of(ones({4, 2}))), "sparse_grads", "shape");
  EXPECT_REFUSED(ValueError, dense_grads(tables, of(ones({3, 1}))), "dense_grads", "shape");
  EXPECT_REFUSED(IndexError, TableGrad::of_lookup(ones({1, 2}), ids({3}), 3), "ids[0] is 3");
}

CONFORMANCE_SUITE(StepTables, .over = Over::floats, .needs = Needs::pool_and_update,
                  .thinned = true);

TEST_P(StepTables, EqualsSeparateSteps) {
  const Tables tables(*this, random().pick(std::array{20, 300}));
  for (const Rule rule : kRules) {
    set_num_threads(1);
    std::vector<optim::Optimizer> separate;
    std::vector<TableStep> together;
    for (size_t i = 0; i < tables.arrays.size(); ++i) {
      auto& optimizer = separate.emplace_back(rule, put(tables.arrays[i]), kOptions);
      // The tables are at different steps, and most have state.
      for (size_t earlier = 0; earlier < i % 3; ++earlier) optimizer.step(tables.grads[i]);
      together.push_back(next_step(optimizer, tables.grads[i]));
      optimizer.step(tables.grads[i]);
    }
    set_num_threads(random().between(2, 7));
    optim::step_tables(rule, kOptions, together);
    for (size_t i = 0; i < together.size(); ++i) expect_same_arrays(together[i], separate[i]);
    EXPECT_FALSE(same_bits(together[0].table, tables.tensors[0]));
  }
}

TEST_P(StepTables, WritesOnlyItsTablesAtAnyLayout) {
  const Array table = random().reals(dtype(), {40, 19});
  const TableGrad grad = mixed(*this, table, 5).actual;
  for (const Layout layout : kLayouts) {
    optim::Optimizer plain(random().pick(kRules), put(table), kOptions);
    const Placed placed = place(table, layout, Role::output);
    TableStep step = next_step(plain, grad);
    step.table = placed.tensor();
    optim::step_tables(plain.rule(), kOptions, {&step, 1});
    plain.step(grad);
    expect_same_arrays(step, plain);
    EXPECT_TRUE(placed.guards_intact()) << placed.description();
  }
}

CONFORMANCE_SUITE(FusedSteps, .needs = Needs::pool_and_update);

TEST_P(FusedSteps, HaveTheBitsOfMergingFirst) {
  for (const int64_t count : {3, 300}) {
    const Tables tables(*this, count);
    const std::vector<SparseRows> merged = sparse_grads(tables.tensors, tables.grads);
    set_num_threads(random().between(2, 7));
    for (const Rule rule : kRules) {
      for (size_t i = 0; i < merged.size(); ++i) {
        optim::Optimizer fused(rule, put(tables.arrays[i]), kOptions);
        optim::Optimizer two_passes(rule, put(tables.arrays[i]), kOptions);
        for (int step = 0; step < 2; ++step) {
          fused.step(tables.grads[i]);
          two_passes.step(merged[i]);
        }
        EXPECT_TRUE(same_training(fused, two_passes)) << text_of(tables.arrays[i].shape);
      }
    }
  }
}

TEST_P(FusedSteps, AllTablesAreCheckedBeforeAnyIsChanged) {
  const optim::Adagrad untouched(ones({3, 2}));
  const TableGrad grad = TableGrad::of_dense(ones({3, 2}));
  const TableStep first = next_step(untouched, grad);
  const auto step_with = [&](const TableStep& second) {
    optim::step_tables(Rule::adagrad, {}, std::vector{first, second});
  };
  const Tensor table = ones({3, 2});
  const Tensor sum = ones({3, 2});
  const Tensor columns = ones({2, 3});
  const Tensor strided = columns.view({3, 2}, {columns.strides()[1], columns.strides()[0]}, 0);
  EXPECT_REFUSED(ValueError, step_with({ones({4, 2}), {ones({4, 2})}, 1, grad}), "grad");
  EXPECT_REFUSED(ValueError, step_with({table.read_only(), {sum}, 1, grad}), "table");
  EXPECT_REFUSED(ValueError, step_with({table, {sum}, 0, grad}), "step is 0");
  EXPECT_REFUSED(ValueError, step_with({table, {}, 1, grad}), "state");
  EXPECT_REFUSED(ValueError, step_with({table, {ones({3})}, 1, grad}), "sum");
  EXPECT_REFUSED(ValueError, step_with({table, {strided}, 1, grad}), "sum", "contiguous");
  EXPECT_REFUSED(ValueError, step_with({table, {table}, 1, grad}), "sum", "table");
  EXPECT_REFUSED(ValueError, step_with({table, {sum}, 1, TableGrad::of_dense(table)}), "grad");
  EXPECT_REFUSED(ValueError, step_with({table, first.state, 1, grad}), "sum", "overlaps");
  EXPECT_REFUSED(ValueError, step_with({table, {sum}, 1, TableGrad::of_dense(first.table)}), "grad",
                 "overlaps");
  expect_same_arrays(first, untouched);
}

TEST_P(FusedSteps, ATableGivenTwiceIsRefused) {
  const Tensor whole = ones({6, 2});
  const auto rows_from = [&](int64_t first) {
    return TableStep{whole.view({3, 2}, whole.strides(), first * whole.strides()[0]),
                     {},
                     1,
                     TableGrad::of_dense(ones({3, 2}))};
  };
  const auto step = [&](int64_t second) {
    optim::step_tables(Rule::sgd, {.lr = 1}, std::vector{rows_from(second), rows_from(0)});
  };
  EXPECT_REFUSED(ValueError, step(0), "SGD", "table");
  EXPECT_REFUSED(ValueError, step(2), "SGD", "table");
  EXPECT_TRUE(same_bits(whole, ones({6, 2})));
  step(3);
  EXPECT_TRUE(matches(whole, filled(dtype(), {6, 2}, 0)));
}

}  // namespace
}  // namespace rowkit::test

// Each gradient against differences of its own forward operator, with no reference involved.
#include <numeric>

#include "conformance/conformance.h"

namespace rowkit::test {
namespace {

using Function = std::function<Tensor(const Tensor&)>;

/// The operators are linear in each operand, and the values are small whole numbers, so a central
/// difference with a step of 1 is exact.
void check_gradient(Conformance& test, const Dims& shape, const Function& forward,
                    const Function& backward) {
  Array x = test.random().wholes(test.dtype(), shape);
  const Array weights = test.random().wholes(x.dtype, forward(test.put(x)).shape());
  const auto loss_after_moving = [&](double& value, double step) {
    value += step;
    const Array y = to_array(forward(test.put(x)));
    value -= step;
    return std::inner_product(y.values.begin(), y.values.end(), weights.values.begin(), 0.0);
  };
  Array want{x.dtype, shape};
  for (double& value : x.values) {
    want.values.push_back((loss_after_moving(value, 1) - loss_after_moving(value, -1)) / 2);
    want.slack.push_back(0);
  }
  EXPECT_TRUE(matches(backward(test.put(weights)), want));
}

CONFORMANCE_SUITE(FiniteDifferences, .over = Over::floats, .thinned = true);

TEST_P(FiniteDifferences, AddAndMul) {
  const Dims wide{2, 3, 1, 4};
  const Dims narrow{3, 5};
  constexpr int64_t kAxis = 1;
  const Tensor x = put(random().wholes(dtype(), wide));
  const Tensor y = put(random().wholes(dtype(), narrow));
  const auto of_add = [&](const Tensor& grad) { return add_grad(grad, wide, narrow, {kAxis}); };
  const auto of_mul = [&](const Tensor& grad) { return mul_grad(grad, x, y, {kAxis}); };
  using Gradients = std::function<BinaryGrads(const Tensor&)>;
  using Forward = Tensor (*)(const Operand&, const Operand&, const BinaryOptions&);
  for (const auto& op : {std::pair<Forward, Gradients>{add, of_add}, {mul, of_mul}}) {
    check_gradient(
        *this, wide, [&](const Tensor& at) { return op.first(at, y, {kAxis}); },
        [&](const Tensor& grad) { return op.second(grad).dx.value_or(Tensor()); });
    check_gradient(
        *this, narrow, [&](const Tensor& at) { return op.first(x, at, {kAxis}); },
        [&](const Tensor& grad) { return op.second(grad).dy.value_or(Tensor()); });
  }
}

TEST_P(FiniteDifferences, Tile) {
  for (const Dims& times : {Dims{2}, Dims{3, 1, 2}, Dims{2, 2, 2, 1}}) {
    check_gradient(
        *this, {2, 1, 3}, [&](const Tensor& at) { return tile(at, times); },
        [&](const Tensor& grad) { return tile_grad(grad, {2, 1, 3}, times); });
  }
}

TEST_P(FiniteDifferences, Lookup) {
  const Tensor rows = put(random().ids({4, 5}, 7));
  for (const auto padding : {std::optional<int64_t>(), {2}, {-1}}) {
    check_gradient(
        *this, {7, 3}, [&](const Tensor& at) { return lookup(at, rows, {padding}); },
        [&](const Tensor& grad) { return lookup_grad(grad, rows, 7, {padding}); });
  }
}

CONFORMANCE_SUITE(PooledFiniteDifferences, .over = Over::floats, .needs = Needs::pool,
                  .thinned = true);

TEST_P(PooledFiniteDifferences, TableAndWeights) {
  // Without id 6, the bags hold 4, 0, 1 and 4 ids, which keeps means and roots exact.
  const Tensor rows = ids({0, 2, 6, 2, 5, 6, 3, 1, 0, 4, 1});
  const Tensor offsets = ids({0, 5, 6, 7, 11});
  const Tensor table = put(random().wholes(dtype(), {7, 3}));
  const Tensor weights = put(random().wholes(dtype(), {11}));
  // The maximum is linear while its rivals are further away than the values and the step reach.
  const Tensor apart = tensor({7, 1}, {20, 0, 60, -20, 40, -40, 80});
  for (const PoolOptions& options : {PoolOptions{PoolMode::sum, {}, 6},
                                     {PoolMode::sum, weights, 6},
                                     {PoolMode::mean, {}, 6},
                                     {PoolMode::sqrt, {}, 6},
                                     {PoolMode::max, {}, 6}}) {
    const auto near = [&](const Tensor& at) {
      return options.mode == PoolMode::max ? add(at, apart) : at;
    };
    check_gradient(
        *this, {7, 3},
        [&](const Tensor& at) { return pooled_lookup(near(at), rows, offsets, options); },
        [&](const Tensor& grad) {
          return pooled_lookup_grad(grad, near(table), rows, offsets, options);
        });
  }
  check_gradient(
      *this, {11},
      [&](const Tensor& at) { return pooled_lookup(table, rows, offsets, {PoolMode::sum, at, 6}); },
      [&](const Tensor& grad) { return pooled_weights_grad(grad, table, rows, offsets, {6}); });
}

}  // namespace
}  // namespace rowkit::test

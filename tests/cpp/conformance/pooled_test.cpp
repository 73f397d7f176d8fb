// Pooled lookup in one table, and its gradients.
#include <limits>

#include "conformance/bags.h"

namespace rowkit::test {
namespace {

using reference::Pooling;

constexpr double kInf = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

/// Checks the result, both forms of the table's gradient and, with weights, their gradient.
void check_pooling(Conformance& test, const Pooling& pooling) {
  const auto& [table, ids, offsets, mode, weights, padding] = pooling;
  SCOPED_TRACE(testing::Message() << "mode " << static_cast<int>(mode) << ", weights "
                                  << weights.has_value() << ", padding " << padding.value_or(-1));
  PoolOptions shared{.mode = mode, .padding_idx = padding};
  if (padding && test.random().one_in(2)) shared.padding_idx = *padding - table.shape[0];
  std::vector inputs{table, ids, offsets};
  if (weights) inputs.push_back(*weights);
  const auto options = [&](const Tensors& in, const Out& out = {}) {
    return PoolOptions{shared.mode, pooling.weights ? Out(in[3]) : Out(), shared.padding_idx, out};
  };

  const Array pooled = reference::pooled_lookup(pooling);
  test.check_with_out(inputs, pooled, [&](const Tensors& in, const Out& out) {
    return pooled_lookup(in[0], in[1], in[2], options(in, out));
  });

  const Array grad = inputs.emplace_back(test.draw(pooled.shape));
  const reference::Terms terms = reference::pooled_terms(grad, pooling);
  test.check(inputs, {terms.dense(table), terms.rows()}, [&](const Tensors& in) {
    const Tensor dense = pooled_lookup_grad(in.back(), in[0], in[1], in[2], options(in));
    const auto sparse = sparse_pooled_lookup_grad(in.back(), in[0], in[1], in[2], options(in));
    EXPECT_EQ(sparse.height(), dense.shape()[0]);
    EXPECT_TRUE(same_bits(sparse.values(), lookup(dense, sparse.rows())));
    return Tensors{dense, sparse.rows()};
  });
  if (!weights) return;
  test.check(inputs, {reference::pooled_weights_grad(grad, pooling)}, [&](const Tensors& in) {
    return Tensors{pooled_weights_grad(in.back(), in[0], in[1], in[2], {shared.padding_idx})};
  });
}

void check_each_mode(Conformance& test, const Dims& shape, const Lengths& lengths) {
  const Array table = test.draw(shape);
  for (const PoolMode mode : kModes) {
    check_pooling(test, draw_bags(test, table, lengths, mode, false));
  }
  check_pooling(test, draw_bags(test, table, lengths, PoolMode::sum, true));
}

CONFORMANCE_SUITE(Pooled, .over = Over::floats, .needs = Needs::pool);

TEST_P(Pooled, Widths) {
  check_each_mode(*this, {4, 0}, {2, 0, 3});
  for (const int64_t width : kWidths) {
    if (width < 1000) check_each_mode(*this, {9, width}, {3, 0, 1, 2 + 300 / width});
  }
}

TEST_P(Pooled, ShortBags) {
  for (const Lengths& lengths :
       {Lengths{}, Lengths{0, 0}, Lengths(41, 1), Lengths{0, 2, 1}, ragged(random(), 50, 1),
        ragged(random(), 30, 9), ragged(random(), 300, 5), Lengths{31, 32, 33, 127, 128}}) {
    check_each_mode(*this, {random().between(1, 60), random().between(1, 20)}, lengths);
  }
}

TEST_P(Pooled, NanAndTiesInMax) {
  constexpr std::array kValues{kNan, -kInf, -kInf, -0.0, -0.0, 0.0, 0.0, -1.0, -1.0, kInf};
  for (const int64_t width : {1, 19}) {
    Array table = filled(dtype(), {30, width}, 0);
    for (double& value : table.values) value = random().pick(kValues);
    for (const Lengths& lengths : {ragged(random(), 40, 4), Lengths{300, 0, 2}}) {
      check_pooling(*this, draw_bags(*this, table, lengths, PoolMode::max, false));
    }
  }
}

TEST_P(Pooled, PaddingNeitherCountsNorCompetes) {
  const Tensor table = tensor({2, 1}, {kNan, -2});
  const Tensor rows = ids({0, 1, 1, 0, 1, 1, 0, 0});
  const Tensor offsets = ids({0, 6, 8});
  const Tensor grad = tensor({2, 1}, {1, kInf});
  const std::array<double, 4> counts{4, 1, 2, 1};
  for (size_t i = 0; i < kModes.size(); ++i) {
    const PoolOptions options{.mode = kModes[i], .padding_idx = 0};
    EXPECT_TRUE(holds(pooled_lookup(table, rows, offsets, options), {2, 1}, {-2 * counts[i], 0}));
    EXPECT_TRUE(
        holds(pooled_lookup_grad(grad, table, rows, offsets, options), {2, 1}, {0, counts[i]}));
  }
  EXPECT_TRUE(holds(pooled_weights_grad(grad, table, rows, offsets, {0}), {8},
                    {0, -2, -2, 0, -2, -2, 0, 0}));
}

TEST_P(Pooled, KeyedTableActsAsItsDenseForm) {
  // The second row for key 7 must not count, and the padding id is no key.
  const Tensor values = put(random().reals(dtype(), {4, 19}));
  const SparseRows keyed(ids({7, 2, 5, 7}), values, 9);
  const Tensor dense = lookup(values, ids({3, 3, 1, 3, 3, 2, 3, 0, 3}));
  const Tensor rows = ids({2, 7, 0, 7, 5, 0, 2});
  const Tensor offsets = ids({0, 3, 3, 7});
  const Tensor grad = put(draw({3, 19}));
  for (const PoolMode mode : kModes) {
    const PoolOptions options{.mode = mode, .padding_idx = 0};
    EXPECT_TRUE(same_bits(pooled_lookup(keyed, rows, offsets, options),
                          pooled_lookup(dense, rows, offsets, options)));
    EXPECT_TRUE(same_bits(pooled_lookup_grad(grad, keyed, rows, offsets, options),
                          pooled_lookup_grad(grad, dense, rows, offsets, options)));
  }
  EXPECT_TRUE(same_bits(pooled_weights_grad(grad, keyed, rows, offsets, {0}),
                        pooled_weights_grad(grad, dense, rows, offsets, {0})));
  EXPECT_REFUSED(IndexError, pooled_lookup(keyed, rows, offsets), "ids[2] is 0");
}

TEST_P(Pooled, SumsDoNotStall) {
  const Tensor rows = ids(Lengths(5000, 0));
  const Tensor one = ones({1, 1});
  EXPECT_TRUE(holds(pooled_lookup(one, rows, ids({0, 5000})), {1, 1}, {5000}));
  EXPECT_TRUE(holds(pooled_lookup_grad(one, one, rows, ids({0, 5000})), {1, 1}, {5000}));
}

CONFORMANCE_SUITE(LargePooled, .over = Over::floats, .needs = Needs::pool, .thinned = true);

TEST_P(LargePooled, LongBags) {
  check_each_mode(*this, {300, 17}, {129, 0, 1, 255, 256, 257, 3, 2049});
  check_each_mode(*this, {5, 300}, {2, 130});
}

TEST_P(LargePooled, OneGiantBag) { check_each_mode(*this, {1000, 3}, {20011}); }

TEST_P(LargePooled, ManyBags) { check_each_mode(*this, {700, 16}, ragged(random(), 600, 20)); }

TEST_P(LargePooled, WideRows) { check_each_mode(*this, {4, 5000}, {3, 0, 1, 5}); }

CONFORMANCE_SUITE(PooledCases, .needs = Needs::pool);

TEST_P(PooledCases, StridedTable) {
  const Tensor whole = put(counting(dtype(), {3, 4}));
  const Tensor pooled = pooled_lookup(whole.view({3, 3}, whole.strides(), 0), ids({0, 1, 2}),
                                      ids({0, 2, 3}), {PoolMode::mean});
  EXPECT_TRUE(holds(pooled, {2, 3}, {2, 3, 4, 8, 9, 10}));
}

TEST_P(PooledCases, EmptyBags) {
  const Tensor pooled = pooled_lookup(put(counting(dtype(), {5, 3})), ids({0, 1, 2, 3, 4}),
                                      ids({0, 1, 1, 3, 3, 5}), {PoolMode::mean});
  EXPECT_TRUE(holds(pooled, {5, 3}, {0, 1, 2, 0, 0, 0, 4.5, 5.5, 6.5, 0, 0, 0, 10.5, 11.5, 12.5}));
}

TEST_P(PooledCases, RefusalsLeaveOutAlone) {
  const Placed out = place(filled(dtype(), {2, 3}, 9), Layout::contiguous, Role::output);
  const auto pool = [&](const Tensor& rows, const Tensor& offsets, PoolOptions options = {}) {
    options.out = out.tensor();
    return pooled_lookup(ones({4, 3}), rows, offsets, options);
  };
  const Tensor rows = ids({0, 3, 1});
  const Tensor offsets = ids({0, 2, 3});
  EXPECT_REFUSED(IndexError, pool(ids({0, 1, 4}), offsets), "pooled_lookup: ids[2] is 4");
  EXPECT_REFUSED(IndexError, pool(ids({0, 1, -1}), offsets, {.padding_idx = -1}), "ids[2] is -1");
  EXPECT_REFUSED(ValueError, pool(ids({}), ids({0, 2, 0})), "offsets[1] is 2");
  EXPECT_REFUSED(ValueError, pool(rows, ids({})), "offsets is empty");
  EXPECT_REFUSED(ValueError, pool(rows, ids({1, 2, 3})), "offsets[0] is 1");
  EXPECT_REFUSED(ValueError, pool(rows, ids({0, 3, 2})), "offsets[2] is 2");
  EXPECT_REFUSED(ValueError, pool(rows, ids({0, 1, 2})), "offsets ends at 2");
  EXPECT_REFUSED(ValueError, pool(rows, ids({0, 3})), "out");
  EXPECT_REFUSED(TypeError, pool(rows, ones({3})), "offsets");
  EXPECT_REFUSED(ValueError, pool(rows, offsets, {.padding_idx = 4}), "padding_idx");
  EXPECT_REFUSED(ValueError, pool(rows, offsets, {.weights = ones({2})}), "weights");
  EXPECT_REFUSED(TypeError, pool(rows, offsets, {.weights = rows}), "weights");
  EXPECT_REFUSED(ValueError, pool(rows, offsets, {PoolMode::max, ones({3})}), "weights", "sum");
  const Tensor inside = out.tensor().view({3}, {size_of(dtype())}, 0);
  EXPECT_REFUSED(ValueError, pool(rows, offsets, {.weights = inside}), "out", "weights");
  EXPECT_TRUE(out.unchanged());

  EXPECT_REFUSED(ValueError, pooled_lookup_grad(ones({3, 3}), ones({4, 3}), rows, offsets),
                 "pooled_lookup_grad: grad");
  EXPECT_REFUSED(ValueError, pooled_weights_grad(ones({2, 4}), ones({4, 3}), rows, offsets),
                 "pooled_weights_grad: grad");
}

}  // namespace
}  // namespace rowkit::test

// Arrays of many blocks under every layout, at sizes where a back end walks memory in its own
// order.
#include "conformance/conformance.h"

namespace rowkit::test {
namespace {

using Call = std::function<Tensors(const Tensors&)>;

/// Each layout is given to the first input alone, and to all of them.
void check_every_layout(Conformance& test, const std::vector<Array>& inputs, const Call& call) {
  Tensors contiguous;
  for (const Array& input : inputs) contiguous.push_back(Conformance::put(input));
  const Tensors want = call(contiguous);
  for (const Layout layout : kLayouts) {
    Tensors tensors = contiguous;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Placed placed = test.place(inputs[i], layout, Role::input);
      tensors[i] = placed.tensor();
      if (i != 0 && i + 1 != inputs.size()) continue;
      set_num_threads(test.random().between(1, 3));
      const Tensors got = call(tensors);
      for (size_t k = 0; k < want.size(); ++k)
        ASSERT_TRUE(same_bits(got[k], want[k])) << placed.description() << ", result " << k;
    }
  }
}

CONFORMANCE_SUITE(Strides, .over = Over::floats, .thinned = true);

TEST_P(Strides, SumsKeepTheirBits) {
  const std::vector<std::pair<Dims, Dims>> cases{
      {{2100, 37}, {0}},         {{37, 2100}, {1}},        {{70, 1100}, {0}},
      {{2500, 3}, {0}},          {{1100, 7}, {1}},         {{3000, 3}, {1}},
      {{130, 301}, {0, 1}},      {{20, 2100}, {0}},        {{150, 7, 19}, {1}},
      {{9, 27, 100}, {1}},       {{3, 5, 2, 300}, {0, 2}}, {{700, 100}, {0}},
      {{9, 150, 33}, {1}},       {{19, 23, 51}, {1, 2}},   {{19, 23, 51}, {0, 1}},
      {{5, 6, 7, 9, 29}, {0, 3}}};
  for (const auto& [shape, axes] : cases) {
    const Array x = random().reals(dtype(), shape);
    const Call call = [&axes = axes](const Tensors& in) { return Tensors{sum(in[0], {axes})}; };
    EXPECT_TRUE(matches(call({put(x)})[0], reference::sum(x, axes, false)));
    check_every_layout(*this, {x}, call);
  }
}

TEST_P(Strides, ProductGradientsKeepTheirBits) {
  const std::vector<std::pair<Dims, Dims>> cases{{{35, 2100}, {35, 1}},
                                                 {{600, 21}, {600, 1}},
                                                 {{130, 150}, {150}},
                                                 {{130, 1}, {1, 150}},
                                                 {{11, 9, 14, 13}, {9, 1, 1}}};
  for (const auto& [x_shape, y_shape] : cases) {
    const Array x = random().reals(dtype(), x_shape);
    const Array y = random().reals(dtype(), y_shape);
    const Array grad = random().reals(dtype(), mul(put(x), put(y)).shape());
    check_every_layout(*this, {grad, x, y}, [](const Tensors& in) {
      const auto [dx, dy] = mul_grad(in[0], in[1], in[2]);
      return Tensors{dx.value_or(Tensor()), dy.value_or(Tensor())};
    });
  }
}

TEST_P(Strides, MapsKeepTheirBits) {
  for (const Dims& shape :
       {Dims{70, 301}, Dims{3000, 2}, Dims{3, 3000}, Dims{3000, 3}, Dims{2, 3000}, Dims{9, 1000},
        Dims{5, 3, 41, 4, 7}, Dims{4, 2500}, Dims{2500, 4}, Dims{900, 4, 2}, Dims{25, 200, 2}}) {
    const Array x = random().reals(dtype(), shape);
    const Array y = random().reals(dtype(), random().narrowed(shape));
    check_every_layout(*this, {x, y}, [](const Tensors& in) {
      return Tensors{add(in[0], in[1]), mul(in[1], in[0]), mul(in[0], 0.3), tile(in[0], {1}),
                     tile(in[0], {2, 1})};
    });
  }
}

TEST_P(Strides, OperandsThatAreUsedManyTimesKeepTheirBits) {
  const Array small = random().reals(dtype(), {37, 1, 130});
  const Array large = random().reals(dtype(), {37, 9, 130});
  check_every_layout(*this, {small, large}, [](const Tensors& in) {
    return Tensors{add(in[0], in[1]), mul(in[1], in[0]), tile(in[0], {2, 3, 2})};
  });
}

TEST_P(Strides, RowsWithGapsAreUpdatedInPlace) {
  for (const int64_t width : {33, 70, 129}) {
    const Array x = random().reals(dtype(), {50, width});
    for (const Dims& y_shape : {Dims{50, 1}, Dims{width}}) {
      const Tensor y = put(random().reals(dtype(), y_shape));
      const Placed both = place(x, Layout::row_strided, Role::output);
      add(both.tensor(), y, {.out = both.tensor()});
      EXPECT_TRUE(same_bits(both.snapshot(), add(put(x), y)));
      EXPECT_TRUE(both.guards_intact());
    }
  }
}

}  // namespace
}  // namespace rowkit::test

#include "conformance/conformance.h"

namespace rowkit::test {
namespace {

void check_sum(Conformance& test, const Array& x, const Dims& axes) {
  SCOPED_TRACE("axes " + text_of(axes));
  const bool keepdims = test.random().one_in(2);
  test.check({x}, {reference::sum(x, axes, keepdims)},
             [&](const Tensors& in) { return Tensors{sum(in[0], {axes, keepdims})}; });
}

CONFORMANCE_SUITE(Sum, .over = Over::numbers);

TEST_P(Sum, RandomAxes) {
  for (int i = 0; i < 150; ++i) {
    const Array x = draw(random().shape());
    const int rank = x.shape.size();
    Dims axes;
    for (int axis = 0; axis < rank; ++axis) {
      if (random().one_in(2)) axes.push_back(random().one_in(2) ? axis : axis - rank);
    }
    if (random().one_in(2)) std::ranges::reverse(axes);
    check_sum(*this, x, axes);
  }
}

TEST_P(Sum, EveryPatternAtEveryWidth) {
  for (const int64_t width : kWidths) {
    const Array x = draw({2, 2 + random().below(1 + 3000 / width), width});
    for (const Dims& axes : {Dims{0, 1}, Dims{1}, Dims{2}, Dims{0, 2}}) check_sum(*this, x, axes);
  }
}

TEST_P(Sum, LengthsRoundABlock) {
  for (const int64_t length : {2047, 2048, 2049, 4096, 4097}) {
    check_sum(*this, random().wholes(dtype(), {length}), {0});
    check_sum(*this, random().wholes(dtype(), {length, 3}), {0});
  }
}

TEST_P(Sum, NoAxesSumsEverything) {
  const Tensor x = put(counting(dtype(), {2, 3}));
  EXPECT_TRUE(holds(sum(x), {}, {15}));
  EXPECT_TRUE(holds(sum(x, {.keepdims = true}), {1, 1}, {15}));
  EXPECT_TRUE(holds(sum(ones({0, 3})), {}, {0}));
  EXPECT_TRUE(holds(sum(ones({})), {}, {1}));
}

CONFORMANCE_SUITE(IntegerSum, .over = Over::integers);

TEST_P(IntegerSum, EveryLayout) {
  const Array x = draw({5, 23, 4, 37});
  for (const Dims& axes : {Dims{0, 1, 2, 3}, Dims{0, 3}, Dims{1, 2}, Dims{0, 1, 3}}) {
    const Array want = reference::sum(x, axes, false);
    for (const Layout layout : kLayouts) {
      const Placed placed = place(x, layout, Role::input);
      EXPECT_TRUE(matches(sum(placed.tensor(), {axes}), want)) << placed.description();
    }
  }
}

CONFORMANCE_SUITE(LargeSum, .over = Over::floats, .thinned = true);

TEST_P(LargeSum, LosesNoTermAndKeepsItsOrder) {
  const std::vector<std::pair<Dims, Dims>> cases{{{2100001}, {0}},       {{70001, 2}, {0}},
                                                 {{9001, 17}, {0}},      {{3, 50001}, {1}},
                                                 {{301, 5, 67}, {0, 2}}, {{67, 2100}, {0}}};
  for (const auto& [shape, axes] : cases) {
    check_sum(*this, random().wholes(dtype(), shape), axes);
    check_sum(*this, random().reals(dtype(), shape), axes);
  }
}

}  // namespace
}  // namespace rowkit::test

// add, mul and their gradients, against the reference.
#include <algorithm>
#include <limits>
#include <utility>

#include "conformance/conformance.h"

namespace rowkit::test {
namespace {

struct Shapes {
  Dims x;
  Dims y;
  int64_t axis = -1;
};

/// The shapes that PaddlePaddle's own tests use, then the edges of the `axis` rule.
std::vector<Shapes> listed_shapes() {
  return {{{}, {}},
          {{}, {13, 17}},
          {{13, 17}, {}},
          {{100, 2, 3}, {100}, 0},
          {{2, 100, 3}, {100}, 1},
          {{2, 3, 100}, {100}},
          {{2, 10, 12, 3}, {10, 12}, 1},
          {{2, 3, 100}, {1, 1, 100}},
          {{2, 3, 4}, {1, 1}},
          {{100, 2, 1, 2}, {100, 1}, 0},
          {{10, 3, 12}, {10, 1, 12}},
          {{1, 1, 20, 5}, {20, 5, 1, 1}},
          {{10, 12}, {2, 2, 10, 12}, 2},
          {{2, 3, 4}, {4, 1}, 2},
          {{4, 1}, {2, 3, 4}, 2},
          {{2, 3}, {2, 3}, 1},
          {{2, 1, 4}, {3}, 1},
          {{0, 3}, {1, 3}},
          {{1, 0}, {3, 1}}};
}

Dims slice(const Dims& shape, int64_t begin, int64_t end) {
  return Dims(std::span(shape.begin() + begin, shape.begin() + end));
}

Shapes random_shapes(Random& random) {
  const Dims whole = random.shape();
  const int64_t begin = random.one_in(2) ? 0 : random.between(0, whole.size());
  const bool by_axis = begin < whole.size() && random.one_in(2);
  const int64_t end = by_axis ? random.between(begin, whole.size()) : whole.size();
  Shapes shapes{random.one_in(2) ? whole : random.narrowed(whole),
                random.narrowed(slice(whole, begin, end)), by_axis ? begin : -1};
  if (random.one_in(2)) std::swap(shapes.x, shapes.y);
  return shapes;
}

/// Same shape, bias, column, outer product, scalar, per channel and per batch, at every width.
std::vector<Shapes> patterns(Random& random) {
  std::vector<Shapes> result;
  for (const int64_t width : kWidths) {
    const int64_t rows = 2 + random.below(1 + 1500 / width);
    const int64_t channels = 2 + rows / 8;
    const Dims matrix{rows, width};
    const Dims cube{2, channels, width};
    result.insert(result.end(), {{matrix, matrix},
                                 {matrix, {width}},
                                 {matrix, {rows, 1}},
                                 {{rows, 1}, {width}},
                                 {matrix, {}},
                                 {cube, {channels, 1}},
                                 {cube, {2, 1, width}}});
  }
  for (Shapes& shapes : result) {
    if (random.one_in(3)) std::swap(shapes.x, shapes.y);
  }
  return result;
}

/// Enough elements for several threads, and for several levels of partial sums.
std::vector<Shapes> threaded_shapes() {
  return {{{200001}, {200001}},          {{200001}, {}},        {{70001, 3}, {3}},
          {{70001, 3}, {70001, 1}},      {{3101, 64}, {64}},    {{4001, 1}, {50}},
          {{41, 5000}, {5000}},          {{2, 100001}, {2, 1}}, {{165, 7, 169}, {7, 1}},
          {{121, 100, 17}, {121, 1, 17}}};
}

struct Operator {
  Tensor (*product)(const Operand&, const Operand&, const BinaryOptions&);
  Array (*reference)(const Array&, const Array&, int64_t);
};
constexpr std::array<Operator, 2> kOperators{{{add, reference::add}, {mul, reference::mul}}};

void check_forward(Conformance& test, const Shapes& shapes, const Operator& op) {
  SCOPED_TRACE("axis " + std::to_string(shapes.axis));
  const std::vector<Array> inputs{test.draw(shapes.x), test.draw(shapes.y)};
  test.check_with_out(inputs, op.reference(inputs[0], inputs[1], shapes.axis),
                      [&](const Tensors& in, const Out& out) {
                        return op.product(in[0], in[1], {shapes.axis, out});
                      });
}

/// Also checks that a gradient which is asked for alone has the same bits.
Tensors both_gradients(int64_t axis, const std::function<BinaryGrads(BinaryGradOptions)>& call) {
  const auto [dx, dy] = call({axis, {true, true}});
  const BinaryGrads left = call({axis, {true, false}});
  const BinaryGrads right = call({axis, {false, true}});
  EXPECT_FALSE(left.dy || right.dx);
  if (!dx || !dy || !left.dx || !right.dy) return {};
  EXPECT_TRUE(same_bits(*left.dx, *dx));
  EXPECT_TRUE(same_bits(*right.dy, *dy));
  return {*dx, *dy};
}

void check_gradients(Conformance& test, const Shapes& shapes) {
  SCOPED_TRACE("axis " + std::to_string(shapes.axis));
  const Array x = test.draw(shapes.x);
  const Array y = test.draw(shapes.y);
  const int64_t axis = shapes.axis;
  const Array grad = test.draw(reference::broadcast_shape(x.shape, y.shape, axis));
  test.check(
      {grad, x, y},
      {reference::add_grad(grad, x.shape, axis), reference::add_grad(grad, y.shape, axis),
       reference::mul_grad(grad, x.shape, y, axis), reference::mul_grad(grad, y.shape, x, axis)},
      [&](const Tensors& in) {
        Tensors results = both_gradients(axis, [&](BinaryGradOptions options) {
          return add_grad(in[0], x.shape, y.shape, options);
        });
        const Tensors more = both_gradients(axis, [&](BinaryGradOptions options) {
          return mul_grad(in[0], in[1], in[2], options);
        });
        results.insert(results.end(), more.begin(), more.end());
        return results;
      });
}

CONFORMANCE_SUITE(Binary, .over = Over::numbers);

TEST_P(Binary, ListedShapes) {
  for (const Shapes& shapes : listed_shapes()) {
    for (const Operator& op : kOperators) check_forward(*this, shapes, op);
  }
}

TEST_P(Binary, RandomShapes) {
  for (int i = 0; i < 150; ++i) check_forward(*this, random_shapes(random()), kOperators[i % 2]);
}

TEST_P(Binary, EveryPatternAtEveryWidth) {
  for (const Shapes& shapes : patterns(random())) {
    check_forward(*this, shapes, random().pick(kOperators));
  }
}

TEST_P(Binary, NumberOnEitherSide) {
  const double value = is_float(dtype()) ? 0.1 : -7;
  const Number number = is_float(dtype()) ? Number(value) : Number(int64_t{-7});
  const Array scalar = filled(dtype() == DType::float64 ? dtype() : DType::float32, {}, value);
  for (int i = 0; i < 20; ++i) {
    const Array x = draw(random().shape());
    const Operator& op = kOperators[i % 2];
    const bool first = random().one_in(2);
    check_with_out({x}, op.reference(x, scalar, -1), [&](const Tensors& in, const Out& out) {
      return first ? op.product(number, in[0], {.out = out})
                   : op.product(in[0], number, {.out = out});
    });
  }
}

TEST_P(Binary, InPlaceOnEitherOperand) {
  for (const int64_t width : kWidths) {
    const Dims shape{2 + 300 / width, width};
    const Array target = draw(shape);
    const Array other = draw(random().narrowed(shape));
    const Operator op = random().pick(kOperators);
    const Placed placed = place(target, random().pick(kLayouts), Role::output);
    SCOPED_TRACE(placed.description() + " with " + text_of(other.shape));
    const Tensor& out = placed.tensor();
    const Tensor operand = put(other);
    const bool first = random().one_in(2);
    op.product(first ? out : operand, first ? operand : out, {.out = out});
    ASSERT_TRUE(matches(placed.snapshot(), op.reference(target, other, -1)));

    const Array before = to_array(out);
    op.product(out, out, {.out = out});
    ASSERT_TRUE(matches(placed.snapshot(), op.reference(before, before, -1)));
    ASSERT_TRUE(placed.guards_intact());
  }
}

CONFORMANCE_SUITE(BinaryGrad, .over = Over::floats);

TEST_P(BinaryGrad, ListedShapes) {
  for (const Shapes& shapes : listed_shapes()) check_gradients(*this, shapes);
}

TEST_P(BinaryGrad, RandomShapes) {
  for (int i = 0; i < 150; ++i) check_gradients(*this, random_shapes(random()));
}

TEST_P(BinaryGrad, EveryPatternAtEveryWidth) {
  for (const Shapes& shapes : patterns(random())) check_gradients(*this, shapes);
}

TEST_P(BinaryGrad, UnstretchedOperandOfAddGetsGradItself) {
  const Tensor grad = ones({2, 3});
  const auto [dx, dy] = add_grad(grad, {2, 3}, {3});
  EXPECT_EQ(dx.value_or(Tensor()).data(), grad.data());
  EXPECT_NE(dy.value_or(grad).data(), grad.data());
}

TEST_P(BinaryGrad, NumberAsTheOtherFactor) {
  const Tensor x = ones({3});
  const Tensor grad = tensor({3}, {1, 2, 3});
  const BinaryGrads left = mul_grad(grad, x, 2.5, {.need = {true, false}});
  const BinaryGrads right = mul_grad(grad, 2, x, {.need = {false, true}});
  EXPECT_TRUE(holds(left.dx.value_or(Tensor()), {3}, {2.5, 5, 7.5}));
  EXPECT_TRUE(holds(right.dy.value_or(Tensor()), {3}, {2, 4, 6}));
}

TEST_P(BinaryGrad, NothingNeededGivesNothing) {
  const Tensor x = ones({2, 3});
  const BinaryGradOptions neither{.need = {false, false}};
  for (const auto& grads : {add_grad(x, {2, 3}, {3}, neither), mul_grad(x, x, x, neither)}) {
    EXPECT_FALSE(grads.dx || grads.dy);
  }
}

CONFORMANCE_SUITE(LargeBinary, .over = Over::floats, .thinned = true);

TEST_P(LargeBinary, Threaded) {
  for (const Shapes& shapes : threaded_shapes()) {
    check_forward(*this, shapes, random().pick(kOperators));
  }
}

TEST_P(LargeBinary, ThreadedGradients) {
  for (const Shapes& shapes : threaded_shapes()) check_gradients(*this, shapes);
}

CONFORMANCE_SUITE(IntegerBinary, .over = Over::integers);

template <class T>
void expect_wrapping(Device device) {
  constexpr T kMax = std::numeric_limits<T>::max();
  constexpr T kMin = std::numeric_limits<T>::min();
  constexpr int64_t kCount = 67;
  const auto all = [](T value) { return Tensor::from(std::vector<T>(kCount, value)); };
  const Tensor most = all(kMax).to(device);
  EXPECT_TRUE(same_bits(add(most, 1), all(kMin)));
  EXPECT_TRUE(same_bits(add(most, most), all(-2)));
  EXPECT_TRUE(same_bits(mul(most, most), all(1)));
  EXPECT_TRUE(same_bits(mul(most, 3), all(kMax - 2)));
  EXPECT_TRUE(same_bits(mul(all(kMin).to(device), -1), all(kMin)));
  EXPECT_TRUE(same_bits(add(all(-1).to(device), kMax), all(kMax - 1)));
  EXPECT_EQ(sum(most).to_vector<T>(), std::vector<T>{kMax - (kCount - 1)});
}

TEST_P(IntegerBinary, Wraps) {
  if (dtype() == DType::int32) {
    expect_wrapping<int32_t>(device());
  } else {
    expect_wrapping<int64_t>(device());
  }
}

TEST_P(IntegerBinary, RefusesAFloat) {
  EXPECT_REFUSED(TypeError, add(ones({2}), 1.5), "add", name_of(dtype()));
  EXPECT_REFUSED(TypeError, mul(2.0, ones({2})), "mul", name_of(dtype()));
}

}  // namespace
}  // namespace rowkit::test

// IEEE 754's special values, and the single rounding of 16-bit results.
#include <cmath>
#include <limits>
#include <numeric>

#include "conformance/conformance.h"
#include "support/numbers.h"

namespace rowkit::test {
namespace {

constexpr double kInf = std::numeric_limits<double>::infinity();
constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();
constexpr int64_t kPatterns = 65536;

/// Every bit pattern, each NaN's included.
Tensor every_pattern(DType dtype, Device device) {
  std::vector<uint16_t> bits(kPatterns);
  std::iota(bits.begin(), bits.end(), uint16_t{0});
  return Tensor::borrow(bits.data(), dtype, {kPatterns}).clone().to(device);
}

CONFORMANCE_SUITE(EveryHalf, .over = Over::halves);

TEST_P(EveryHalf, WithAnArray) {
  const Tensor x = every_pattern(dtype(), device());
  const Array values = to_array(x);
  const double smallest = decode16(dtype(), 1);
  const double largest = decode16(dtype(), dtype() == DType::float16 ? 0x7BFF : 0x7F7F);
  // 0.5 and 1.5 put many products on a tie, and half a step puts many sums on one.
  const double half_step = spacing16(dtype(), 1) / 2;
  for (const double value : {-0.0, 0.5, 1.5, half_step, smallest, -largest, kInf, kNaN}) {
    SCOPED_TRACE(value);
    const Array y = filled(dtype(), random().one_in(2) ? Dims{} : Dims{kPatterns}, value);
    EXPECT_TRUE(matches(add(x, put(y)), reference::add(values, y)));
    EXPECT_TRUE(matches(mul(x, put(y)), reference::mul(values, y)));
  }
}

TEST_P(EveryHalf, WithANumber) {
  const Tensor x = every_pattern(dtype(), device());
  const Array values = to_array(x);
  for (const double number : {1.0 / 3, 131072.0, -1e-40, kNaN}) {
    SCOPED_TRACE(number);
    const Array y = filled(DType::float32, {}, number);
    EXPECT_TRUE(matches(add(x, number), reference::add(values, y)));
    EXPECT_TRUE(matches(mul(x, number), reference::mul(values, y)));
  }
}

TEST_P(EveryHalf, MovesUnchanged) {
  const Tensor x = every_pattern(dtype(), device());
  const Tensor table = x.reshape({kPatterns / 4, 4});
  EXPECT_TRUE(same_bits(tile(x, {1}), x));
  EXPECT_TRUE(same_bits(lookup(table, put(counting(DType::int32, {kPatterns / 4}))), table));
}

TEST_P(EveryHalf, SumsRoundOnce) {
  const Tensor x = every_pattern(dtype(), device());
  Array want = reference::add(to_array(x), to_array(x));
  want.slack.assign(kPatterns, 0);
  const Tensor twice = tile(x, {2, 1});
  EXPECT_TRUE(matches(sum(twice, {Dims{0}}), want));
  EXPECT_TRUE(matches(lookup_grad(twice, ids({0, 0}), 1).reshape({kPatterns}), want));
}

CONFORMANCE_SUITE(SpecialValues, .over = Over::floats);

Array special_values(DType dtype) {
  Array array{dtype, {}, {0, -0.0, 1, -1.5, kInf, -kInf, kNaN, 6e-8, 65504, 1e-40, -3e38, 1e-310}};
  for (double& value : array.values) value = round_to(dtype, value);
  array.shape = {std::ssize(array.values)};
  return array;
}

TEST_P(SpecialValues, EveryPair) {
  const Array row = special_values(dtype());
  Array column = row;
  column.shape.push_back(1);
  EXPECT_TRUE(matches(add(put(column), put(row)), reference::add(column, row)));
  EXPECT_TRUE(matches(mul(put(column), put(row)), reference::mul(column, row)));
}

TEST_P(SpecialValues, SubnormalsSurviveOnEveryThread) {
  set_num_threads(2);
  const double tiny = dtype() == DType::float64   ? 0x1p-1070
                      : dtype() == DType::float16 ? 0x1p-24
                                                  : 0x1p-133;
  const Array x = filled(dtype(), {2, 100000}, tiny);
  const Array want = filled(dtype(), {100000}, 2 * tiny);
  EXPECT_TRUE(matches(mul(put(filled(dtype(), {100000}, tiny)), 2), want));
  EXPECT_TRUE(matches(sum(put(x), {Dims{0}}), want));
}

TEST_P(SpecialValues, StayInTheirOwnSum) {
  for (const int64_t width : {1, 2, 3, 5, 17, 33}) {
    Array x = random().wholes(dtype(), {37, width});
    for (const double value : {kInf, -kInf, kNaN, kInf}) {
      x.values[random().below(std::ssize(x.values))] = value;
      for (const Dims& axes : {Dims{0}, Dims{1}}) {
        EXPECT_TRUE(matches(sum(put(x), {axes}), reference::sum(x, axes, false)));
      }
      const Array y = random().wholes(dtype(), {37, 1});
      const BinaryGrads grads = mul_grad(put(x), ones({width}), put(y));
      EXPECT_TRUE(matches(grads.dx.value_or(Tensor()), reference::mul_grad(x, {width}, y)));
      const Array rows = random().ids({37}, 9);
      EXPECT_TRUE(
          matches(lookup_grad(put(x), put(rows), 9, {0}), reference::lookup_grad(x, rows, 9, 0)));
    }
  }
}

TEST_P(SpecialValues, AnInfiniteFactorMeetsNoPaddingLane) {
  const BinaryGrads grads = mul_grad(ones({2, 5}), ones({2, 1}), put(filled(dtype(), {5}, kInf)));
  EXPECT_TRUE(holds(grads.dx.value_or(Tensor()), {2, 1}, {kInf, kInf}));
}

}  // namespace
}  // namespace rowkit::test

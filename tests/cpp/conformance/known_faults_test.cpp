// Cases that established frameworks have got wrong.
#include "conformance/conformance.h"

namespace rowkit::test {
namespace {

Tensor dy_of(const BinaryGrads& grads) { return grads.dy.value_or(Tensor()); }

CONFORMANCE_SUITE(KnownFault, .over = Over::floats);

TEST_P(KnownFault, GradientStartsFromZeros) {
  const Tensor table = tensor({3, 1}, {1, 2, 3});
  const Values grads =
      run_op("lookup_table_v2_grad",
             {{"W", table}, {"Ids", ids({0, 0})}, {"Out@GRAD", tensor({2, 1}, {10, 20})}});
  EXPECT_TRUE(holds(std::get<Tensor>(grads.at("W@GRAD")), {3, 1}, {30, 0, 0}));
  EXPECT_TRUE(holds(table, {3, 1}, {1, 2, 3}));
}

TEST_P(KnownFault, PaddingRowIsNotTrained) {
  EXPECT_TRUE(holds(lookup_grad(tensor({2, 1}, {5, 7}), ids({0, 1}), 3, {0}), {3, 1}, {0, 7, 0}));
}

TEST_P(KnownFault, MinusOneIsNotThePaddingId) {
  for (const auto padding : {std::optional<int64_t>(), {0}, {-1}}) {
    EXPECT_REFUSED(IndexError, lookup(ones({4, 3}), ids({-1}), {padding}), "ids[0] is -1");
    EXPECT_REFUSED(IndexError, lookup_grad(ones({1, 3}), ids({-1}), 4, {padding}), "ids[0] is -1");
    EXPECT_REFUSED(IndexError, sparse_lookup_grad(ones({1, 3}), ids({-1}), 4, {padding}), "-1");
  }
}

TEST_P(KnownFault, AxisIsHonoured) {
  const Tensor x = tensor({2, 2}, {1, 2, 3, 4});
  const Tensor y = tensor({2}, {10, 100});
  EXPECT_TRUE(holds(mul(x, y, {.axis = 0}), {2, 2}, {10, 20, 300, 400}));
  EXPECT_TRUE(holds(dy_of(mul_grad(ones({2, 2}), x, y, {.axis = 0})), {2}, {3, 7}));
  EXPECT_TRUE(holds(dy_of(mul_grad(ones({2, 2}), x, y)), {2}, {4, 6}));
}

TEST_P(KnownFault, StretchInsideEqualRanks) {
  EXPECT_TRUE(holds(dy_of(add_grad(ones({2, 3}), {2, 3}, {1, 3})), {1, 3}, {2, 2, 2}));
}

TEST_P(KnownFault, SmallerOperandFirst) {
  EXPECT_TRUE(holds(add_grad(ones({2, 3}), {3}, {2, 3}).dx.value_or(Tensor()), {3}, {2, 2, 2}));
}

TEST_P(KnownFault, SumDoesNotStall) {
  const Tensor grad = lookup_grad(ones({5000, 1}), ids(std::vector<int64_t>(5000, 0)), 1);
  EXPECT_EQ(to_array(grad).values.at(0), dtype() == DType::bfloat16 ? 4992 : 5000);
}

TEST_P(KnownFault, NumberIsNotRoundedEarly) {
  EXPECT_NEAR(to_array(mul(tensor({1}, {0.001}), 131072)).values.at(0), 131.1, 0.2);
}

TEST_P(KnownFault, SizeOverflowIsRefusedAtOnce) {
  constexpr int64_t kMany = 100'000'000;
  EXPECT_THROW(tile(ones({1, 1, 1}), {kMany, kMany, kMany}), Error);
  // These counts multiply to 0 in 64 bits.
  EXPECT_THROW(tile(ones({1, 1}), {int64_t{1} << 32, int64_t{1} << 32}), Error);
  EXPECT_THROW(tile(ones({4}), {int64_t{1} << 62}), Error);
}

TEST_P(KnownFault, ZeroCount) {
  EXPECT_TRUE(holds(tile(ones({10}), {0}), {0}, {}));
  EXPECT_TRUE(matches(tile_grad(ones({0}), {10}, {0}), filled(dtype(), {10}, 0)));
}

TEST_P(KnownFault, StridedTableIsReadWhereItLies) {
  const Tensor whole = put(counting(dtype(), {3, 4}));
  const Tensor table = whole.view({3, 3}, whole.strides());
  EXPECT_TRUE(holds(lookup(table, ids({0, 1, 2})), {3, 3}, {0, 1, 2, 4, 5, 6, 8, 9, 10}));
}

TEST_P(KnownFault, TableOfStrideZeroIsNotCopied) {
  constexpr int64_t kHeight = int64_t{1} << 50;
  const Tensor table = tensor({2}, {1, 2}).view({kHeight, 2}, {0, size_of(dtype())});
  EXPECT_TRUE(holds(lookup(table, ids({kHeight - 1})), {1, 2}, {1, 2}));
}

CONFORMANCE_SUITE(LongSum, .over = Over::float32);

TEST_P(LongSum, DoesNotDrift) {
  constexpr int64_t kRows = 1'000'000;
  const Tensor grad = tile(tensor({}, {0.1}), {kRows, 4});
  const Array want{dtype(), {4}, std::vector<double>(4, 1e5), std::vector<double>(4, 1)};
  EXPECT_TRUE(matches(dy_of(add_grad(grad, {kRows, 4}, {4})), want));
  EXPECT_TRUE(matches(dy_of(mul_grad(grad, tile(ones({}), {kRows, 4}), ones({4}))), want));
  const Tensor same_id = Tensor::zeros({kRows}, DType::int32, device());
  EXPECT_TRUE(matches(lookup_grad(grad, same_id, 1).reshape({4}), want));
  EXPECT_NEAR(to_array(sum(grad)).values.at(0), 4e5, 4);
}

CONFORMANCE_SUITE(OrderOfSums, .over = Over::float32);

TEST_P(OrderOfSums, IsTheSameOnEveryRun) {
  constexpr int64_t kCount = 100'000;
  const Tensor grad = tile(put(random().reals(dtype(), {kCount / 50, 64})), {50, 1});
  const Tensor rows = put(random().ids({kCount}, 8));
  const Tensor first = lookup_grad(grad, rows, 8);
  for (int run = 0; run < 20; ++run) {
    set_num_threads(1 + run % 7);
    ASSERT_TRUE(same_bits(lookup_grad(grad, rows, 8), first)) << get_num_threads() << " threads";
  }
}

}  // namespace
}  // namespace rowkit::test

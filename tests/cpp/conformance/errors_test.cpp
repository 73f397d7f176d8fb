// Bad arguments: the error's type, and that its message names the operator and what came.
#include <limits>

#include "conformance/conformance.h"

namespace rowkit::test {
namespace {

constexpr int64_t kLowest = std::numeric_limits<int64_t>::min();
constexpr int64_t kHighest = std::numeric_limits<int64_t>::max();

Tensor zeros(DType dtype, const Dims& shape) {
  return Tensor::zeros(shape, dtype, Conformance::device());
}

CONFORMANCE_SUITE(Errors, .over = Over::float32, .thinned = true);

TEST_P(Errors, BadIdHasTheDocumentedMessage) {
  EXPECT_REFUSED(IndexError, lookup(ones({10, 2}), ids({0, 1, 2, 17})),
                 "lookup: ids[3] is 17, outside the table's 10 rows");
}

TEST_P(Errors, FirstBadIdIsFoundWhereverItLies) {
  set_num_threads(3);
  const Tensor table = ones({10, 1});
  for (const int64_t count : {1, 7, 64, 131, 130001}) {
    for (const double bad : {10.0, -1.0, -0x1p31, 0x1p31 - 1, 0x1p32, -0x1p63}) {
      Array rows = random().ids({count}, 10);
      if (std::abs(bad) > 0x1p31) rows.dtype = DType::int64;
      const int64_t at = random().below(count);
      rows.values.back() = 11;
      rows.values[at] = bad;
      const std::string where =
          "ids[" + std::to_string(at) + "] is " + std::to_string(static_cast<int64_t>(bad));
      const Tensor placed = place(rows, random().pick(kLayouts), Role::input).tensor();
      EXPECT_REFUSED(IndexError, lookup(table, placed), "lookup:", where);
      EXPECT_REFUSED(IndexError, lookup_grad(ones({count, 1}), placed, 10), "lookup_grad:", where);
    }
  }
}

TEST_P(Errors, IdsAreCheckedAtWidthZero) {
  EXPECT_REFUSED(IndexError, lookup(ones({3, 0}), ids({3})), "ids[0]");
  EXPECT_REFUSED(IndexError, lookup_grad(ones({1, 0}), ids({3}), 3), "ids[0]");
}

TEST_P(Errors, NarrowIdsAreNotComparedWithANarrowedHeightOrPadding) {
  constexpr int64_t kHeight = (int64_t{1} << 32) + 2;
  const Tensor table = ones({1}).view({kHeight, 1}, {0, 0});
  const Tensor rows = put({DType::int32, {2}, {1, 5}});
  EXPECT_TRUE(holds(lookup(table, rows, {kHeight - 1}), {2, 1}, {1, 1}));
  const Tensor negative = put({DType::int32, {1}, {-1}});
  EXPECT_REFUSED(IndexError, lookup(table, negative, {kHeight - 3}), "ids[0] is -1");
}

TEST_P(Errors, Lookup) {
  const Tensor table = ones({4, 3});
  EXPECT_REFUSED(TypeError, lookup(table, ones({2})), "lookup:", "ids", "float32");
  EXPECT_REFUSED(TypeError, lookup(table, zeros(DType::boolean, {2})), "ids", "bool");
  EXPECT_REFUSED(TypeError, lookup(zeros(DType::int32, {4, 3}), ids({0})), "table", "int32");
  EXPECT_REFUSED(ValueError, lookup(ones({4}), ids({0})), "lookup:", "table");
  EXPECT_REFUSED(ValueError, lookup(ones({4, 3, 2}), ids({0})), "lookup:", "table");
  EXPECT_REFUSED(ValueError, lookup(table, zeros(DType::int64, Dims::filled(8, 1))), "lookup:");
  for (const int64_t padding : {int64_t{4}, int64_t{-5}, kLowest, kHighest}) {
    const std::string given = std::to_string(padding);
    EXPECT_REFUSED(ValueError, lookup(table, ids({0}), {padding}), "padding_idx", given);
    EXPECT_REFUSED(ValueError, lookup_grad(ones({1, 3}), ids({0}), 4, {padding}), given);
  }
}

TEST_P(Errors, LookupGrad) {
  const Tensor rows = ids({0, 1});
  EXPECT_REFUSED(ValueError, lookup_grad(ones({3, 2}), rows, 4), "lookup_grad:", "grad");
  EXPECT_REFUSED(ValueError, lookup_grad(ones({2}), rows, 4), "lookup_grad:", "grad");
  EXPECT_REFUSED(ValueError, lookup_grad(ones({}), rows, 4), "lookup_grad:", "grad");
  EXPECT_REFUSED(ValueError, lookup_grad(ones({2, 2}), rows, -1), "num_rows", "-1");
  EXPECT_REFUSED(ValueError, sparse_lookup_grad(ones({2, 2}), rows, -1), "num_rows", "-1");
  EXPECT_REFUSED(TypeError, lookup_grad(zeros(DType::int64, {2, 2}), rows, 4), "grad", "int64");
  EXPECT_REFUSED(TypeError, lookup_grad(ones({2, 2}), ones({2}), 4), "ids", "float32");
  EXPECT_REFUSED(IndexError, sparse_lookup_grad(ones({2, 2}), rows, 1), "ids[1] is 1");
  EXPECT_THROW(lookup_grad(ones({2, 2}), rows, kHighest), Error);
}

TEST_P(Errors, SparseRows) {
  const Tensor values = ones({2, 3});
  EXPECT_REFUSED(IndexError, SparseRows(ids({0, 5}), values, 5), "SparseRows", "rows[1] is 5");
  EXPECT_REFUSED(IndexError, SparseRows(ids({-1, 0}), values, 5), "rows[0] is -1");
  EXPECT_REFUSED(TypeError, SparseRows(ones({2}), values, 5), "rows", "float32");
  EXPECT_REFUSED(ValueError, SparseRows(ids({0}), values, 5), "SparseRows");
  EXPECT_REFUSED(ValueError, SparseRows(ids({0, 1}), ones({2}), 5), "values");
  EXPECT_REFUSED(ValueError, SparseRows(ids({0, 1}).reshape({2, 1}), values, 5), "rows");
  EXPECT_REFUSED(ValueError, SparseRows(ids({}), ones({0, 3}), -1), "height", "-1");

  const SparseRows sparse(ids({4, 1}), values, 5);
  EXPECT_REFUSED(ValueError, sparse.with_values(ones({3, 3})), "values");
  EXPECT_REFUSED(ValueError, mul(sparse, ones({3})), "mul:");
  EXPECT_REFUSED(IndexError, lookup(sparse, ids({1, 3})), "lookup:", "ids[1] is 3");
  EXPECT_REFUSED(IndexError, lookup(sparse, ids({5})), "lookup:", "ids[0] is 5");
  EXPECT_REFUSED(IndexError, lookup(sparse, ids({-1})), "lookup:", "ids[0] is -1");
}

TEST_P(Errors, AddAndMul) {
  const Tensor x = ones({2, 3, 4});
  const Tensor flags = zeros(DType::boolean, {2});
  EXPECT_REFUSED(ValueError, add(x, ones({5})), "add:", "(2, 3, 4)", "5");
  EXPECT_REFUSED(ValueError, mul(x, ones({0})), "mul:");
  EXPECT_REFUSED(ValueError, add(x, ones({4}), {.axis = 1}), "add:");
  EXPECT_REFUSED(ValueError, add(x, ones({4, 2}), {.axis = 2}), "add:", "axis");
  EXPECT_REFUSED(ValueError, add(ones({2, 3}), ones({2, 1}), {.axis = 1}), "add:");
  for (const int64_t axis : {int64_t{-2}, int64_t{3}, int64_t{1} << 32, kLowest, kHighest}) {
    EXPECT_REFUSED(ValueError, mul(x, ones({2}), {axis}), "mul:", "axis", std::to_string(axis));
  }
  EXPECT_REFUSED(TypeError, add(x, zeros(DType::int32, {4})), "add:", "float32", "int32");
  EXPECT_REFUSED(TypeError, mul(flags, flags), "mul:", "bool");
  EXPECT_THROW(add(1, 2), Error);
}

TEST_P(Errors, GradientsOfAddAndMul) {
  const Tensor grad = ones({2, 3});
  EXPECT_REFUSED(ValueError, add_grad(grad, {3}, {3}), "add_grad:", "grad", "(2, 3)");
  EXPECT_REFUSED(ValueError, add_grad(grad, {2, 3}, {2}), "add_grad:");
  EXPECT_REFUSED(ValueError, add_grad(grad, {2, 3}, {-3}), "add_grad:", "-3");
  EXPECT_REFUSED(ValueError, mul_grad(ones({3}), grad, grad), "mul_grad:", "grad", "(2, 3)");
  EXPECT_REFUSED(TypeError, mul_grad(grad, grad, zeros(DType::int32, {3})), "mul_grad:", "int32");
}

TEST_P(Errors, TileAndSum) {
  const Tensor x = ones({2, 3});
  EXPECT_REFUSED(ValueError, tile(x, {1, -1}), "tile:", "times", "-1");
  EXPECT_REFUSED(ValueError, tile(ones({0}), {-1}), "tile:", "times", "-1");
  EXPECT_REFUSED(ValueError, tile_grad(x, {3}, {1, 2}), "tile_grad:", "grad", "(2, 3)");
  EXPECT_REFUSED(ValueError, tile_grad(x, {-2, 3}, {-1, 1}), "tile_grad:");
  EXPECT_REFUSED(TypeError, tile_grad(zeros(DType::boolean, {2}), {1}, {2}), "tile_grad:", "bool");
  for (const int64_t axis : {int64_t{2}, int64_t{-3}, int64_t{1} << 32, kLowest}) {
    EXPECT_REFUSED(ValueError, sum(x, {Dims{axis}}), "sum:", std::to_string(axis));
  }
  EXPECT_REFUSED(ValueError, sum(x, {Dims{1, -1}}), "sum:", "axes");
  EXPECT_REFUSED(TypeError, sum(zeros(DType::boolean, {2})), "sum:", "bool");
}

TEST_P(Errors, ResultTooLargeToAddress) {
  constexpr int64_t kLong = int64_t{1} << 40;
  const Tensor one = ones({1});
  EXPECT_THROW(add(one.view({kLong, 1}, {0, 0}), one.view({kLong}, {0})), Error);
  EXPECT_THROW(tile(one.view({kLong}, {0}), {kLong}), Error);
}

}  // namespace
}  // namespace rowkit::test

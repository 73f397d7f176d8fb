// The built-in operators under PaddlePaddle's names.
#include <algorithm>

#include "conformance/conformance.h"

namespace rowkit::test {
namespace {

using Ints = std::vector<int64_t>;
using Names = std::vector<std::string>;

Tensor dense(const Values& values, const std::string& slot = "Out") {
  return std::get<Tensor>(values.at(slot));
}

/// Empty for a plain tensor.
Lod lod_of(const Values& values, const std::string& slot = "Out") {
  const auto* ragged = std::get_if<Ragged>(&values.at(slot));
  return ragged != nullptr ? ragged->lod() : Lod{};
}

Values with(Values values, const std::string& slot, const Value& value) {
  values.insert_or_assign(slot, value);
  return values;
}

Attributes padding(int64_t id) { return {{"padding_idx", id}}; }
Attributes times(const Ints& counts) { return {{"expand_times", counts}}; }

CONFORMANCE_SUITE(RunOp, .over = Over::floats, .thinned = true);

TEST_P(RunOp, ListsAKernelForEachOperator) {
  const std::vector<KernelKey> listed = kernels();
  for (const std::string op :
       {"lookup_table", "lookup_table_v2", "elementwise_add", "elementwise_mul", "expand"}) {
    for (const std::string& name : {op, op + "_grad"}) {
      EXPECT_EQ(std::ranges::count(listed, KernelKey{name, device().kind, dtype()}), 1) << name;
    }
  }
}

TEST_P(RunOp, LookupReplacesOrAppendsADimension) {
  const Values in{{"W", put(counting(dtype(), {3, 2}))}, {"Ids", ids({2, 0}).reshape({2, 1})}};
  EXPECT_TRUE(holds(dense(run_op("lookup_table", in)), {2, 2}, {4, 5, 0, 1}));
  EXPECT_TRUE(holds(dense(run_op("lookup_table_v2", in)), {2, 1, 2}, {4, 5, 0, 1}));
  EXPECT_TRUE(
      holds(dense(run_op("lookup_table_grad", with(in, "Out@GRAD", ones({2, 2}))), "W@GRAD"),
            {3, 2}, {1, 1, 0, 0, 1, 1}));
  EXPECT_REFUSED(ValueError, run_op("lookup_table", with(in, "Ids", ids({2, 0}))), "Ids");
  EXPECT_REFUSED(ValueError, run_op("lookup_table", with(in, "Ids", ids({2}).reshape({}))), "Ids");
  EXPECT_REFUSED(ValueError, run_op("lookup_table_grad", with(in, "Out@GRAD", ones({2, 3}))),
                 "lookup_table_grad");
}

TEST_P(RunOp, LookupPadding) {
  const std::string op = "lookup_table_v2";
  const Values in{{"W", tensor({3, 1}, {1, 2, 3})}, {"Ids", ids({2, 0})}};
  EXPECT_TRUE(holds(dense(run_op(op, in, padding(-1))), {2, 1}, {3, 1}));
  EXPECT_TRUE(holds(dense(run_op(op, in, padding(2))), {2, 1}, {0, 1}));
  EXPECT_REFUSED(ValueError, run_op(op, in, padding(-2)), op, "padding_idx", "-2");
  EXPECT_REFUSED(IndexError, run_op(op, with(in, "Ids", ids({-1})), padding(-1)), op, "-1");

  const Values beyond = with(in, "Ids", ids({9, 1}));
  EXPECT_TRUE(holds(dense(run_op(op, beyond, padding(9))), {2, 1}, {0, 2}));
  EXPECT_REFUSED(IndexError, run_op(op, beyond, padding(8)), op, "9");
  const Values grads = run_op(op + "_grad", with(beyond, "Out@GRAD", ones({2, 1})), padding(9));
  EXPECT_TRUE(holds(dense(grads, "W@GRAD"), {3, 1}, {0, 1, 0}));
}

TEST_P(RunOp, LookupInAKeyedTable) {
  const SparseRows table(ids({70, 20}), tensor({2, 1}, {7, 2}), 100);
  const Values in{{"W", table}, {"Ids", ids({20, 100, 70})}};
  EXPECT_TRUE(holds(dense(run_op("lookup_table_v2", in, padding(100))), {3, 1}, {2, 0, 7}));
}

TEST_P(RunOp, Elementwise) {
  const Values in{{"X", tensor({2, 2}, {1, 2, 3, 4})}, {"Y", tensor({2}, {10, 20})}};
  const Attributes axis{{"axis", int64_t{0}}};
  EXPECT_TRUE(holds(dense(run_op("elementwise_add", in)), {2, 2}, {11, 22, 13, 24}));
  EXPECT_TRUE(holds(dense(run_op("elementwise_mul", in, axis)), {2, 2}, {10, 20, 60, 80}));

  const Values back = with(in, "Out@GRAD", ones({2, 2}));
  const Values both = run_op("elementwise_add_grad", back, axis);
  EXPECT_TRUE(holds(dense(both, "X@GRAD"), {2, 2}, {1, 1, 1, 1}));
  EXPECT_TRUE(holds(dense(both, "Y@GRAD"), {2}, {2, 2}));
  const Values one = run_op("elementwise_mul_grad", back, axis, Names{"Y@GRAD"});
  EXPECT_EQ(one.size(), 1U);
  EXPECT_TRUE(holds(dense(one, "Y@GRAD"), {2}, {3, 7}));
}

TEST_P(RunOp, ExpandTakesItsCountsInOrderOfPrecedence) {
  const Values plain{{"X", tensor({1, 2}, {1, 2})}};
  const Values listed = with(plain, "expand_times_tensor", Tensors{ids({3}), ids({1})});
  const Values vector = with(listed, "ExpandTimes", put({DType::int32, {2}, {1, 2}}));
  EXPECT_TRUE(holds(dense(run_op("expand", plain, times({2, 1}))), {2, 2}, {1, 2, 1, 2}));
  EXPECT_TRUE(holds(dense(run_op("expand", listed, times({-1, -1}))), {3, 2}, {1, 2, 1, 2, 1, 2}));
  EXPECT_TRUE(holds(dense(run_op("expand", vector)), {1, 4}, {1, 2, 1, 2}));
  const Values grads = run_op("expand_grad", with(listed, "Out@GRAD", ones({3, 2})));
  EXPECT_TRUE(holds(dense(grads, "X@GRAD"), {1, 2}, {3, 3}));
}

TEST_P(RunOp, ExpandChecksItsCounts) {
  const Values in{{"X", tensor({2}, {1, 2})}};
  for (const Ints& counts : {Ints{-1}, Ints{0}, Ints{2, 2}, Ints{}, Ints(9, 1)}) {
    EXPECT_REFUSED(ValueError, run_op("expand", in, times(counts)), "expand");
    EXPECT_REFUSED(ValueError, run_op("expand", with(in, "ExpandTimes", ids(counts))), "expand");
  }
  EXPECT_REFUSED(ValueError, run_op("expand", in), "expand");
  EXPECT_REFUSED(ValueError, run_op("expand", {{"X", ones({})}}, times({})), "expand");
  EXPECT_REFUSED(TypeError, run_op("expand", with(in, "ExpandTimes", ones({1}))), "ExpandTimes");
  EXPECT_REFUSED(ValueError, run_op("expand", with(in, "expand_times_tensor", Tensors{ids({})})),
                 "expand_times_tensor");
}

TEST_P(RunOp, KeepsLod) {
  const Lod lod{{0, 1, 3}};
  const Ragged x(ones({3, 2}), lod);
  const Values rows{{"W", ones({4, 2})}, {"Ids", Ragged(ids({0, 1, 2}).reshape({3, 1}), lod)}};
  EXPECT_EQ(lod_of(run_op("lookup_table", rows)), lod);
  EXPECT_EQ(lod_of(run_op("lookup_table_grad", with(rows, "Out@GRAD", x)), "W@GRAD"), Lod{});

  const Lod other{{0, 3}};
  const Values pair{{"X", x}, {"Y", Ragged(ones({3, 1}), other)}};
  EXPECT_EQ(lod_of(run_op("elementwise_add", pair)), lod);
  const Values grads = run_op("elementwise_mul_grad", with(pair, "Out@GRAD", ones({3, 2})));
  EXPECT_EQ(lod_of(grads, "X@GRAD"), lod);
  EXPECT_EQ(lod_of(grads, "Y@GRAD"), other);

  EXPECT_EQ(lod_of(run_op("expand", {{"X", x}}, times({1, 2}))), lod);
  EXPECT_EQ(lod_of(run_op("expand", {{"X", x}}, times({2, 1}))), Lod{});
  const Values back{{"X", x}, {"Out@GRAD", ones({6, 2})}};
  EXPECT_EQ(lod_of(run_op("expand_grad", back, times({2, 1})), "X@GRAD"), lod);
}

TEST_P(RunOp, AcceptsOnlyKnownNames) {
  const std::string op = "lookup_table_v2";
  const Values in{{"W", ones({3, 1})}, {"Ids", ids({2})}};
  const Attributes idle{
      {"op_role", int64_t{0}},    {"use_mkldnn", false},     {"trainer_id", int64_t{0}},
      {"remote_prefetch", false}, {"is_distributed", false}, {"grad_inplace", false},
      {"epmap", Names{}},         {"table_names", Names{}},  {"height_sections", Ints{}}};
  EXPECT_TRUE(holds(dense(run_op(op, in, idle)), {1, 1}, {1}));
  EXPECT_REFUSED(ValueError, run_op(op, in, {{"paddin_idx", int64_t{0}}}), op, "paddin_idx");
  EXPECT_REFUSED(ValueError, run_op(op, with(in, "Bias", ones({1}))), op, "Bias");
  EXPECT_REFUSED(ValueError, run_op(op, {{"W", ones({3, 1})}}), op, "Ids");
  EXPECT_REFUSED(ValueError, run_op(op, {{"Ids", ids({2})}}), op, "W");
  EXPECT_REFUSED(ValueError, run_op(op, in, {}, Names{"Result"}), op, "Result");
  EXPECT_THROW(run_op(op, in, {{"padding_idx", std::string("none")}}), Error);
  EXPECT_THROW(run_op(op, with(in, "Ids", Tensors{ids({2}), ids({1})})), Error);
}

CONFORMANCE_SUITE(SparseRunOp, .over = Over::floats, .needs = Needs::merge_rows, .thinned = true);

TEST_P(SparseRunOp, GivesSparseRowsWithoutThePaddingRow) {
  const Values in{{"W", ones({3, 1})}, {"Ids", ids({0, 1})}, {"Out@GRAD", tensor({2, 1}, {5, 7})}};
  const Values grads =
      run_op("lookup_table_v2_grad", in, {{"is_sparse", true}, {"padding_idx", int64_t{0}}});
  const auto& sparse = std::get<SparseRows>(grads.at("W@GRAD"));
  EXPECT_EQ(sparse.height(), 3);
  EXPECT_TRUE(holds(sparse.rows(), {1}, {1}));
  EXPECT_TRUE(holds(sparse.values(), {1, 1}, {7}));
}

}  // namespace
}  // namespace rowkit::test

// What `out` may be, and that a result is the caller's own.
#include <set>

#include "conformance/conformance.h"

namespace rowkit::test {
namespace {

/// Computes a [4, 3] result from a [4, 3] input.
struct Writer {
  std::string name;
  std::function<Tensor(const Tensor&, const Out&)> call;
};

/// Each gives its input's values back.
std::vector<Writer> writers() {
  const Tensor rows = Conformance::ids({0, 1, 2, 3});
  const Tensor one = Conformance::ones({3});
  return {{"add:", [](const Tensor& x, const Out& out) { return add(x, 0, {.out = out}); }},
          {"mul:", [=](const Tensor& x, const Out& out) { return mul(one, x, {.out = out}); }},
          {"tile:", [](const Tensor& x, const Out& out) { return tile(x, {1, 1}, {out}); }},
          {"lookup:", [=](const Tensor& x, const Out& out) { return lookup(x, rows, {{}, out}); }},
          {"lookup:", [=](const Tensor& x, const Out& out) {
             return lookup(SparseRows(rows, x, 4), rows, {{}, out});
           }}};
}

/// A [4, 3] view of `memory`, in elements.
Tensor window(const Tensor& memory, int64_t start, int64_t row_step, int64_t column_step) {
  const int64_t element = size_of(memory.dtype());
  return memory.view({4, 3}, {row_step * element, column_step * element}, start * element);
}

CONFORMANCE_SUITE(OutArgument, .over = Over::float32);

TEST_P(OutArgument, MustFitAndBeWritable) {
  const Tensor x = ones({4, 3});
  const Array before = counting(dtype(), {24});
  const Tensor memory = put(before);
  const Tensor whole_numbers = Tensor::zeros({4, 3}, DType::int32, device());
  for (const Writer& op : writers()) {
    EXPECT_REFUSED(TypeError, op.call(x, whole_numbers), op.name, "out", "int32");
    EXPECT_REFUSED(ValueError, op.call(x, memory.reshape({2, 4, 3})), op.name, "out", "(4, 3)");
    EXPECT_REFUSED(ValueError, op.call(x, memory.view({12}, {4})), op.name, "out");
    EXPECT_REFUSED(ValueError, op.call(x, window(memory, 0, 3, 1).read_only()), op.name, "out");
  }
  EXPECT_TRUE(matches(memory, before));
}

TEST_P(OutArgument, MayNotOverlapItself) {
  const Array before = counting(dtype(), {24});
  const Tensor memory = put(before);
  for (const Writer& op : writers()) {
    for (const Tensor& out :
         {window(memory, 0, 0, 1), window(memory, 0, 3, 0), window(memory, 0, 2, 1),
          window(memory, 9, -2, 3), memory.view({4, 3}, {12, 3})}) {
      EXPECT_REFUSED(ValueError, op.call(ones({4, 3}), out), op.name, "out");
    }
  }
  EXPECT_TRUE(matches(memory, before));
}

TEST_P(OutArgument, MayNotOverlapAnInputInPart) {
  const Array before = counting(dtype(), {24});
  const Tensor memory = put(before);
  const Tensor x = window(memory, 0, 3, 1);
  for (const Writer& op : writers()) {
    for (const Tensor& out :
         {window(memory, 1, 3, 1), window(memory, 11, 3, 1), window(memory, 0, 1, 4),
          window(memory, 22, -3, -1), memory.view({4, 3}, {12, 4}, 47)}) {
      EXPECT_REFUSED(ValueError, op.call(x, out), op.name, "out");
    }
  }
  EXPECT_REFUSED(ValueError, add(x, memory.view({3}, {4}), {.out = x}), "add:", "out");
  EXPECT_REFUSED(ValueError, mul(memory.view({}, {}), x, {.out = x}), "mul:", "out");
  EXPECT_TRUE(matches(memory, before));
}

TEST_P(OutArgument, IsNeverAnInputOfTileOrLookup) {
  const Tensor x = ones({4, 3});
  EXPECT_REFUSED(ValueError, tile(x, {1, 1}, {x}), "tile:", "out");
  EXPECT_REFUSED(ValueError, lookup(x, ids({3, 2, 1, 0}), {.out = x}), "lookup:", "out");
  const Tensor rows = Tensor::zeros({4}, DType::int32, device());
  const Tensor over_ids = Tensor::borrow(rows.data(), dtype(), {4, 1}, {.device = device()});
  EXPECT_REFUSED(ValueError, lookup(ones({1, 1}), rows, {.out = over_ids}), "out", "ids");
}

TEST_P(OutArgument, MayInterleaveWithAnInput) {
  for (const Writer& op : writers()) {
    const Tensor memory = put(counting(dtype(), {24}));
    const std::vector<std::pair<Tensor, Tensor>> pairs{
        {window(memory, 0, 3, 1), window(memory, 12, 3, 1)},
        {window(memory, 0, 6, 2), window(memory, 1, 6, 2)},
        {window(memory, 3, 6, 1), window(memory, 0, 6, 1)},
        {window(memory, 0, 6, 2), window(memory, 23, -6, -2)},
        {window(memory, 0, 2, 8), window(memory, 1, 6, 2)}};
    for (const auto& [x, out] : pairs) {
      SCOPED_TRACE(op.name + text_of(x.strides()) + text_of(out.strides()));
      const Array values = to_array(x);
      EXPECT_NO_THROW(op.call(x, out));
      EXPECT_TRUE(matches(out, values));
      EXPECT_TRUE(matches(x, values));
    }
  }
}

TEST_P(OutArgument, MayInterleaveWithItself) {
  const Array values = counting(dtype(), {4, 3});
  for (const Writer& op : writers()) {
    // Elements 3i + 4j are all distinct, although neither stride spans the other's dimension.
    const Tensor out = window(ones({24}), 0, 3, 4);
    EXPECT_NO_THROW(op.call(put(values), out));
    EXPECT_TRUE(matches(out, values)) << op.name;
  }
}

TEST_P(OutArgument, OverlapIsDecidedExactly) {
  const Tensor memory = ones({96});
  const auto any_window = [&] {
    return window(memory, random().between(40, 55), random().between(-7, 7),
                  random().between(-7, 7));
  };
  const auto cells = [](const Tensor& view) {
    std::set<const std::byte*> result;
    for (int i = 0; i < 12; ++i) {
      result.insert(view.data() + i / 3 * view.strides()[0] + i % 3 * view.strides()[1]);
    }
    return result;
  };
  for (int i = 0; i < 300 && !HasFailure(); ++i) {
    const Tensor x = any_window();
    const Tensor out = any_window();
    SCOPED_TRACE(text_of(x.strides()) + " into " + text_of(out.strides()) + " at " +
                 std::to_string(out.data() - x.data()));
    std::set<const std::byte*> all = cells(x);
    const size_t read = all.size();
    all.merge(cells(out));
    if (all.size() == read + 12) {
      EXPECT_NO_THROW(tile(x, {1}, {out}));
    } else {
      EXPECT_REFUSED(ValueError, tile(x, {1}, {out}), "out");
    }
  }
}

TEST_P(OutArgument, IsUntouchedWhenTheLastIdIsBad) {
  set_num_threads(2);
  for (const int64_t count : {3, 40001}) {
    std::vector<int64_t> rows(count, 1);
    rows.back() = 2;
    const Placed out = place(filled(dtype(), {count, 2}, 7), Layout::contiguous, Role::output);
    const LookupOptions options{.out = out.tensor()};
    EXPECT_REFUSED(IndexError, lookup(ones({2, 2}), ids(rows), options), "lookup:");
    const SparseRows keyed(ids({1}), ones({1, 2}), 3);
    EXPECT_REFUSED(IndexError, lookup(keyed, ids(rows), options), "lookup:");
    EXPECT_TRUE(out.unchanged());
  }
}

TEST_P(OutArgument, ResultSharesNoMemoryWithAnInput) {
  const Array values = counting(dtype(), {4, 3});
  const Tensor x = put(values);
  const Tensor rows = ids({0, 1, 2, 3});
  Tensors results{sum(x, {Dims{}}),
                  sum(x.reshape({4, 3, 1}), {Dims{2}}),
                  tile_grad(x, {4, 3}, {1, 1}),
                  lookup_grad(x, rows, 4),
                  SparseRows(rows, x, 4).to_dense(),
                  mul(SparseRows(rows, x, 4), 1).values(),
                  mul_grad(x, x, ones({})).dx.value_or(Tensor())};
  for (const Writer& op : writers()) results.push_back(op.call(x, {}));
  x.copy_from(ones({4, 3}));
  for (const Tensor& result : results) {
    EXPECT_TRUE(matches(result, values));
    EXPECT_TRUE(result.writable());
  }
}

}  // namespace
}  // namespace rowkit::test

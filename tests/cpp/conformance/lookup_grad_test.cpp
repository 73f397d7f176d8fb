// The dense and sparse gradients of lookup, and SparseRows.
#include <limits>

#include "conformance/conformance.h"

namespace rowkit::test {
namespace {

struct Batch {
  Array ids;
  int64_t height = 0;
  int64_t width = 0;
};

/// One run of equal ids for each length, in order or shuffled.
Batch runs(Random& random, const std::vector<int64_t>& lengths, int64_t width) {
  std::vector<double> ids;
  int64_t row = 0;
  for (const int64_t length : lengths) {
    row += random.between(1, 3);
    ids.insert(ids.end(), length, static_cast<double>(row));
  }
  if (!random.one_in(3)) random.shuffle(ids);
  return {{DType::int64, {std::ssize(ids)}, ids}, row + 2, width};
}

std::vector<Batch> small_batches(Random& random) {
  std::vector<Batch> batches;
  for (int i = 0; i < 40; ++i) {
    const int64_t height = random.between(1, 300);
    const Dims shape = random.shape(kMaxRank - 1);
    batches.push_back({random.ids(shape, height, random.pick(kIdOrders)), height, random.below(6)});
  }
  for (const int64_t width : kWidths) {
    const int64_t height = 2 + 500 / width;
    batches.push_back({random.ids({3 + 3000 / width}, height, IdOrder::skewed), height, width});
  }
  std::vector<int64_t> lengths;
  for (int64_t length = 1; length <= 66; ++length) lengths.push_back(length);
  batches.push_back(runs(random, lengths, 1));
  batches.push_back(runs(random, lengths, random.between(2, 17)));
  return batches;
}

std::vector<Batch> large_batches(Random& random) {
  const std::vector<int64_t> lengths{127, 128, 129, 1, 255, 256, 257, 2, 2047, 2048, 2049, 5003};
  std::vector<Batch> batches{runs(random, lengths, 1), runs(random, lengths, 17),
                             runs(random, {1, 65, 200}, 768)};
  for (const IdOrder order : kIdOrders) {
    const int64_t width = random.pick(std::array{1, 3, 16, 50, 64});
    const int64_t height = random.pick(std::array{9, 1000, 70000 / static_cast<int>(width)});
    batches.push_back({random.ids({1001 + 70000 / width}, height, order), height, width});
  }
  return batches;
}

struct Gradient {
  Array grad;
  std::optional<int64_t> padding;
  LookupGradOptions options;
};

Gradient gradient_for(Conformance& test, const Batch& batch) {
  Dims shape = batch.ids.shape;
  shape.push_back(batch.width);
  Gradient gradient{test.draw(shape), {}, {}};
  if (!batch.ids.values.empty() && test.random().one_in(3)) {
    const auto id = static_cast<int64_t>(test.random().pick(batch.ids.values));
    gradient.padding = id;
    gradient.options.padding_idx = test.random().one_in(2) ? id : id - batch.height;
  }
  return gradient;
}

void check_dense(Conformance& test, const Batch& batch) {
  const Gradient g = gradient_for(test, batch);
  test.check({g.grad, batch.ids},
             {reference::lookup_grad(g.grad, batch.ids, batch.height, g.padding)},
             [&](const Tensors& in) {
               return Tensors{lookup_grad(in[0], in[1], batch.height, g.options)};
             });
}

void check_sparse(Conformance& test, const Batch& batch) {
  const Gradient g = gradient_for(test, batch);
  const auto want = reference::sparse_lookup_grad(g.grad, batch.ids, g.padding);
  test.check({g.grad, batch.ids}, {want.rows, want.values}, [&](const Tensors& in) {
    const SparseRows sparse = sparse_lookup_grad(in[0], in[1], batch.height, g.options);
    EXPECT_EQ(sparse.height(), batch.height);
    const bool fits_in_memory = batch.height <= 100000;
    if (fits_in_memory) {
      EXPECT_TRUE(same_bits(sparse.to_dense(), lookup_grad(in[0], in[1], batch.height, g.options)));
    }
    return Tensors{sparse.rows(), sparse.values()};
  });
}

CONFORMANCE_SUITE(DenseGrad, .over = Over::floats);

TEST_P(DenseGrad, SmallBatches) {
  for (const Batch& batch : small_batches(random())) check_dense(*this, batch);
}

TEST_P(DenseGrad, NoRows) { EXPECT_TRUE(holds(lookup_grad(ones({0, 3}), ids({}), 0), {0, 3}, {})); }

TEST_P(DenseGrad, SparseRowsAddUpTheirRepeats) {
  const SparseRows sparse(ids({2, 0, 2}), tensor({3, 1}, {1, 2, 4}), 4);
  EXPECT_TRUE(holds(sparse.to_dense(), {4, 1}, {2, 0, 5, 0}));
  EXPECT_TRUE(holds(mul(sparse, 0.5).to_dense(), {4, 1}, {1, 0, 2.5, 0}));
  EXPECT_TRUE(holds(mul(sparse, tensor({1}, {2})).to_dense(), {4, 1}, {4, 0, 10, 0}));
  EXPECT_TRUE(holds(sparse.values(), {3, 1}, {1, 2, 4}));
  EXPECT_TRUE(holds(sparse.with_values(ones({3, 1})).to_dense(), {4, 1}, {1, 0, 2, 0}));
}

TEST_P(DenseGrad, SparseRowsCopyTheirRowsAndShareTheirValues) {
  const Tensor rows = ids({3, 1});
  const Tensor values = ones({2, 5});
  const SparseRows sparse(rows, values, 4);
  rows.copy_from(ids({0, 0}));
  EXPECT_TRUE(holds(sparse.rows(), {2}, {3, 1}));
  EXPECT_FALSE(sparse.rows().writable());
  EXPECT_EQ(sparse.values().data(), values.data());
  EXPECT_EQ(sparse.width(), 5);
}

CONFORMANCE_SUITE(SparseGrad, .over = Over::floats, .needs = Needs::merge_rows);

TEST_P(SparseGrad, SmallBatches) {
  for (const Batch& batch : small_batches(random())) check_sparse(*this, batch);
}

TEST_P(SparseGrad, TablesTooTallToStore) {
  for (const int bits : {24, 31, 32, 33, 40, 53, 62}) {
    for (const IdOrder order : kIdOrders) {
      const int64_t height = int64_t{1} << bits;
      check_sparse(*this, {random().ids({random().between(1, 600)}, height, order), height, 2});
    }
  }
}

TEST_P(SparseGrad, KeepsEveryBitOfAnId) {
  constexpr int64_t kTop = std::numeric_limits<int64_t>::max();
  const SparseRows sparse = sparse_lookup_grad(tensor({4, 1}, {1, 2, 4, 8}),
                                               ids({kTop - 1, 0, kTop - 2, kTop - 1}), kTop);
  EXPECT_EQ(sparse.rows().to_vector<int64_t>(), (std::vector<int64_t>{0, kTop - 2, kTop - 1}));
  EXPECT_TRUE(holds(sparse.values(), {3, 1}, {2, 4, 9}));
}

TEST_P(SparseGrad, MergedRowsAscendAndAreUnique) {
  for (const IdOrder order : kIdOrders) {
    const Array rows = random().ids({200}, 90, order);
    const Array values = draw({200, 5});
    const auto want = reference::sparse_lookup_grad(values, rows);
    check({rows, values}, {want.rows, want.values}, [&](const Tensors& in) {
      const SparseRows merged = SparseRows(in[0], in[1], 90).merged();
      EXPECT_TRUE(same_bits(merged.merged().values(), merged.values()));
      return Tensors{merged.rows(), merged.values()};
    });
  }
}

TEST_P(SparseGrad, NegativeZeroHasTheSameBitsInBothForms) {
  const Tensor grad = tensor({3, 1}, {-0.0, -0.0, -0.0});
  const Tensor rows = ids({0, 1, 1});
  EXPECT_TRUE(same_bits(sparse_lookup_grad(grad, rows, 2).values(), lookup_grad(grad, rows, 2)));
}

CONFORMANCE_SUITE(LargeDenseGrad, .over = Over::floats, .thinned = true);

TEST_P(LargeDenseGrad, LongRunsAndThreads) {
  for (const Batch& batch : large_batches(random())) check_dense(*this, batch);
}

CONFORMANCE_SUITE(LargeSparseGrad, .over = Over::floats, .needs = Needs::merge_rows,
                  .thinned = true);

TEST_P(LargeSparseGrad, LongRunsAndThreads) {
  for (const Batch& batch : large_batches(random())) check_sparse(*this, batch);
  for (const int64_t height : {int64_t{1} << 40, int64_t{1} << 62}) {
    check_sparse(*this, {random().ids({40001}, height, IdOrder::skewed), height, 2});
  }
}

}  // namespace
}  // namespace rowkit::test

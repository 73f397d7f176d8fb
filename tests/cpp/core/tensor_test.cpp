// Tensor and Ragged, on the host.
#include <sys/mman.h>

#include <limits>
#include <memory>

#include "rowkit/rowkit.h"
#include "support/expect.h"
#include "support/placed.h"

namespace rowkit::test {
namespace {

Tensor matrix() { return to_tensor(counting(DType::float32, {2, 3})); }
Tensor transposed(const Tensor& x) { return x.view({3, 2}, {4, 12}); }

TEST(Tensor, DescribesItself) {
  const Tensor x = Tensor::zeros({2, 3}, DType::int64);
  EXPECT_EQ(text_of(x.strides()), "(24, 8)");
  EXPECT_EQ(x.bytes(), 48);
  EXPECT_EQ(x.to_vector<int64_t>(), std::vector<int64_t>(6, 0));
  EXPECT_TRUE(matches(Tensor(), {DType::float32, {0}}));
  EXPECT_TRUE(matches(Tensor::from<int32_t>({7}, Dims{}), {DType::int32, {}, {7}}));
}

TEST(Tensor, RefusesBadShapes) {
  constexpr int64_t kHuge = int64_t{1} << 62;
  float value = 0;
  EXPECT_REFUSED(ValueError, Dims::filled(kMaxRank + 1, 1), "rank");
  EXPECT_REFUSED(ValueError, Tensor::empty({2, -1}, DType::float32), "-1");
  EXPECT_REFUSED(ValueError, Tensor::empty({0, -1}, DType::float32), "-1");
  EXPECT_REFUSED(ValueError, Tensor::borrow(&value, DType::float32, {1, 1}, {Dims{4}}), "stride",
                 "(4)");
  EXPECT_REFUSED(ValueError, matrix().view({2, 3}, {4}), "stride", "(4)");
  EXPECT_REFUSED(ValueError, matrix().reshape({4}), "(2, 3)");
  EXPECT_THROW(Tensor::empty({kHuge}, DType::float32), Error);
  EXPECT_THROW(Tensor::empty({kHuge, 4}, DType::boolean), Error);
  EXPECT_THROW(Tensor::empty({std::numeric_limits<int64_t>::max()}, DType::boolean), Error);
}

TEST(Tensor, NoRoomIsAMemoryError) {
  EXPECT_THROW(Tensor::empty({int64_t{1} << 60}, DType::boolean), MemoryError);
  EXPECT_THROW(tile(matrix(), {int64_t{1} << 55}), MemoryError);
}

TEST(Tensor, ViewsKeepTheOwnerAlive) {
  auto memory = std::make_shared<float>(5);
  const std::weak_ptr<float> watcher = memory;
  Tensor view = Tensor::borrow(memory.get(), DType::float32, {}, {.owner = memory}).view({2}, {0});
  memory.reset();
  EXPECT_TRUE(holds(view, {2}, {5, 5}));
  view = Tensor();
  EXPECT_TRUE(watcher.expired());
}

TEST(Tensor, ReadOnlyPassesToViewsButNotToCopies) {
  const float value = 1;
  const Tensor x = Tensor::borrow(&value, DType::float32, {1});
  EXPECT_FALSE(x.writable());
  EXPECT_FALSE(x.view({}, {}).writable());
  EXPECT_FALSE(x.reshape({1, 1}).writable());
  EXPECT_TRUE(x.clone().writable());
  EXPECT_REFUSED(ValueError, x.copy_from(x.clone()), "read-only");
}

TEST(Tensor, CopiesOnlyWhenItMust) {
  const Tensor x = matrix();
  EXPECT_EQ(x.reshape({6}).data(), x.data());
  EXPECT_EQ(x.contiguous().data(), x.data());
  EXPECT_EQ(x.to({}).data(), x.data());
  EXPECT_NE(x.clone().data(), x.data());
  EXPECT_TRUE(x.view({1, 3}, {-7, 4}).is_contiguous());
  EXPECT_FALSE(transposed(x).is_contiguous());
  EXPECT_TRUE(holds(transposed(x).reshape({6}), {6}, {0, 3, 1, 4, 2, 5}));
  const Tensor aligned = x.view({2}, {4}, 1).contiguous();
  EXPECT_EQ(reinterpret_cast<uintptr_t>(aligned.data()) % alignof(float), 0U);
}

TEST(Tensor, CopyNeedsTheSameShapeAndDtype) {
  const Tensor x = matrix();
  EXPECT_REFUSED(ValueError, x.copy_from(transposed(matrix())), "(2, 3)", "(3, 2)");
  EXPECT_REFUSED(TypeError, x.to_vector<double>(), "float32", "float64");
}

TEST(Tensor, OffsetsAre64Bit) {
  constexpr int64_t kHeight = 32769;
  constexpr int64_t kWidth = 65536;
  constexpr size_t kBytes = kHeight * kWidth * 2;
  // Pages that are never touched cost no memory.
  void* memory = mmap(nullptr, kBytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  ASSERT_NE(memory, MAP_FAILED);
  const std::shared_ptr<void> owner(memory, [](void* data) { munmap(data, kBytes); });
  const Tensor table = Tensor::borrow(memory, DType::float16, {kHeight, kWidth}, {.owner = owner});
  const Tensor last = table.view({1, kWidth}, table.strides(), (kHeight - 1) * kWidth * 2);
  const Tensor id = Tensor::from<int32_t>({kHeight - 1});
  const Array twos = filled(DType::float16, {1, kWidth}, 2);

  optim::SGD(table, {.lr = 1}).step(SparseRows(id, mul(to_tensor(twos), -1), kHeight));
  EXPECT_TRUE(matches(last, twos));
  EXPECT_TRUE(matches(lookup(table, id), twos));
  const Tensor corners = table.view({2, 2}, {(kHeight - 1) * kWidth * 2, 2});
  EXPECT_TRUE(holds(add(corners, 1), {2, 2}, {1, 1, 3, 3}));
  EXPECT_TRUE(holds(sum(corners), {}, {4}));
}

TEST(Ragged, KeepsValidLevels) {
  const Tensor values = Tensor::zeros({5, 2}, DType::float32);
  for (const Lod& lod : {Lod{{0, 2, 5}}, Lod{{0, 0, 5, 5}}, Lod{{0, 1, 3}, {0, 2, 2, 5}}}) {
    const Ragged ragged(values, lod);
    EXPECT_EQ(ragged.lod(), lod);
    EXPECT_EQ(ragged.values().data(), values.data());
  }
  EXPECT_EQ(Ragged(Tensor(), {{0}}).lod(), Lod{{0}});
}

TEST(Ragged, RefusesBadLevels) {
  const Tensor values = Tensor::zeros({5, 2}, DType::float32);
  for (const Lod& lod : {Lod{{1, 5}}, Lod{{0, 4}}, Lod{{0, 6}}, Lod{{0, 3, 2, 5}}, Lod(1),
                         Lod{{0, 5}, {0, 2, 5}}, Lod{{0, 1}, {}}}) {
    EXPECT_REFUSED(ValueError, Ragged(values, lod), "Ragged", "lod");
  }
  EXPECT_REFUSED(ValueError, Ragged(Tensor::zeros({}, DType::float32), {{0, 1}}), "Ragged");
}

}  // namespace
}  // namespace rowkit::test

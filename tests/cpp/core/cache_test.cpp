// The buffer cache.
#include <cstring>

#include "rowkit/rowkit.h"
#include "support/expect.h"

namespace rowkit::test {
namespace {

constexpr int64_t kMiB = 1 << 20;

Tensor buffer(int64_t bytes) { return Tensor::empty({bytes}, DType::boolean); }

class Cache : public testing::Test {
 protected:
  void SetUp() override {
    set_cache_limit(16 * kMiB);
    empty_cache();
  }
  void TearDown() override { set_cache_limit(original_limit_); }

 private:
  int64_t original_limit_ = cache_limit();
};

TEST_F(Cache, ReusesAFreedBufferUntilEmptied) {
  const std::byte* first = buffer(4 * kMiB).data();
  EXPECT_GE(cached_bytes(), 4 * kMiB);
  {
    const Tensor again = buffer(4 * kMiB);
    EXPECT_EQ(again.data(), first);
    EXPECT_EQ(cached_bytes(), 0);
    EXPECT_NE(buffer(4 * kMiB).data(), first);
  }
  empty_cache();
  EXPECT_EQ(cached_bytes(), 0);
}

TEST_F(Cache, StaysWithinItsLimit) {
  std::vector<Tensor> held;
  for (int64_t i = 1; i <= 20; ++i) held.push_back(buffer(i * kMiB + i));
  for (; !held.empty(); held.pop_back()) ASSERT_LE(cached_bytes(), 16 * kMiB);
  EXPECT_GT(cached_bytes(), 0);
  EXPECT_LE(cached_bytes(), 16 * kMiB);

  set_cache_limit(0);
  EXPECT_EQ(cached_bytes(), 0);
  buffer(kMiB);
  EXPECT_EQ(cached_bytes(), 0);
  EXPECT_REFUSED(ValueError, set_cache_limit(-1), "-1");
  EXPECT_EQ(cache_limit(), 0);
}

TEST_F(Cache, ReusedBuffersAreClearedWhereZerosArePromised) {
  set_cache_limit(64 * kMiB);
  for (const int64_t bytes : {kMiB / 16, kMiB, 25 * kMiB}) {
    const auto soil = [&] { std::memset(buffer(bytes).data(), 0xFF, bytes); };
    const Dims shape{bytes / 4, 1};
    const std::vector<float> cleared(bytes / 4);
    const Tensor zeros = Tensor::borrow(cleared.data(), DType::float32, shape);
    soil();
    EXPECT_TRUE(same_bits(Tensor::zeros(shape, DType::float32), zeros));
    soil();
    const Tensor grad = zeros.view({1, 1}, zeros.strides());
    EXPECT_TRUE(same_bits(lookup_grad(grad, Tensor::from<int64_t>({5}), shape[0]), zeros));
  }
}

}  // namespace
}  // namespace rowkit::test

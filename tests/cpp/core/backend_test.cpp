// Loading a back end, and what the core does with its devices and streams.
#include <algorithm>
#include <thread>

#include "rowkit/rowkit.h"
#include "support/expect.h"
#include "support/placed.h"

namespace rowkit::test {
namespace {

constexpr Device kFirst{DeviceKind::custom, 0};
constexpr Device kSecond{DeviceKind::custom, 1};

Tensor ones(const Dims& shape, Device device = kFirst) {
  return to_tensor(filled(DType::float32, shape, 1), device);
}

Tensor ids(const std::vector<int64_t>& values) { return Tensor::from(values).to(kFirst); }

TEST(LoadBackend, RefusesWhatIsNoBackendOfThisVersion) {
  EXPECT_REFUSED(DeviceError, load_backend(STALE_BACKEND), STALE_BACKEND, "version");
  EXPECT_REFUSED(DeviceError, load_backend(STALE_BACKEND ".missing"), ".missing");
  EXPECT_REFUSED(DeviceError, load_backend(ROWKIT_LIBRARY), "rowkit_backend");
  EXPECT_REFUSED(ValueError, load_backend(std::filesystem::path(TEST_BACKEND).filename()),
                 "absolute");
}

TEST(LoadBackend, ListsItsDevicesOnce) {
  EXPECT_EQ(load_backend(TEST_BACKEND), DeviceKind::custom);
  EXPECT_EQ(load_backend(TEST_BACKEND), DeviceKind::custom);
  EXPECT_TRUE(devices() == (std::vector<Device>{{}, kFirst, kSecond}));
  EXPECT_EQ(to_string(kSecond), "custom:1");
  EXPECT_EQ(to_string(Device{}), "cpu");
}

class TestDevice : public testing::Test {
 protected:
  void SetUp() override { load_backend(TEST_BACKEND); }
};
using TestDeviceDeathTest = TestDevice;

TEST_F(TestDeviceDeathTest, HostCannotTouchItsMemory) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const Tensor x = ones({1});
  EXPECT_DEATH(*x.data<volatile float>() = 0, "");
}

TEST_F(TestDevice, MissingDevicesAreRefused) {
  EXPECT_REFUSED(DeviceError, ones({1}, {DeviceKind::custom, 2}), "custom:2");
  EXPECT_REFUSED(DeviceError, ones({1}, {DeviceKind::custom, -1}), "custom:-1");
  EXPECT_REFUSED(DeviceError, ones({1}, {DeviceKind::kunlun, 0}), "kunlun");
  EXPECT_REFUSED(DeviceError, create_stream({DeviceKind::ascend, 0}), "ascend");
}

TEST_F(TestDevice, OperandsShareOneDevice) {
  const Tensor x = ones({2, 2});
  EXPECT_REFUSED(ValueError, add(x, ones({2}, {})), "add:", "custom:0", "cpu");
  EXPECT_REFUSED(ValueError, mul(x, ones({2}, kSecond)), "mul:", "custom:0", "custom:1");
  EXPECT_REFUSED(ValueError, tile(x, {1}, {ones({2, 2}, {})}), "tile:", "out");
  EXPECT_REFUSED(ValueError, lookup(ones({2, 2}, {}), ids({0})), "lookup:", "ids");
  EXPECT_REFUSED(ValueError, optim::SGD(ones({2, 2}, {})).step(SparseRows(ids({0, 1}), x, 2)),
                 "grad");
}

TEST_F(TestDevice, CopiesBetweenDevices) {
  const Array values = counting(DType::float32, {2, 3});
  const Tensor x = to_tensor(values, kFirst);
  EXPECT_EQ(x.to(kFirst).data(), x.data());
  const Tensor moved = x.view({3, 2}, {4, 12}).to(kSecond);
  EXPECT_TRUE(moved.device() == kSecond);
  EXPECT_TRUE(holds(moved, {3, 2}, {0, 3, 1, 4, 2, 5}));
}

TEST_F(TestDevice, LackedDtypeIsRefusedByName) {
  const Tensor x = to_tensor(filled(DType::float16, {2, 2}, 1), kFirst);
  EXPECT_REFUSED(TypeError, add(x, x), "add:", "custom", "float16");
  EXPECT_REFUSED(TypeError, sum(x), "sum:", "float16");
  EXPECT_REFUSED(TypeError, lookup(x, ids({0})), "lookup:", "float16");
  EXPECT_REFUSED(TypeError, lookup_grad(x, ids({0, 0}), 1), "lookup_grad:", "float16");
  EXPECT_FALSE(std::ranges::binary_search(
      kernels(), KernelKey{"elementwise_add", DeviceKind::custom, DType::float16}));
}

TEST_F(TestDevice, OptionalPrimitivesAreRefusedByName) {
  const SparseRows grad(ids({1, 0, 1}), ones({3, 2}), 2);
  EXPECT_REFUSED(DeviceError, pooled_lookup(ones({2, 2}), ids({0}), ids({0, 1})), "custom", "pool");
  EXPECT_REFUSED(DeviceError,
                 pooled_lookup_grad(ones({1, 2}), ones({2, 2}), ids({0, 1}), ids({0, 2})), "custom",
                 "merge_rows");
  optim::Adam optimizer(ones({2, 2}));
  EXPECT_REFUSED(DeviceError, optimizer.step(grad), "custom", "update_rows");
  EXPECT_EQ(optimizer.state_dict().step, 0);
  EXPECT_TRUE(holds(optimizer.table(), {2, 2}, {1, 1, 1, 1}));
}

TEST_F(TestDevice, SparseGradientsAreComposedAcrossParts) {
  const Tensor grad = to_tensor(counting(DType::float32, {3, 1}), kFirst);
  TableGrad terms = TableGrad::of_lookup(grad, ids({7, 2, 7}), 9, {2});
  terms += TableGrad::of_lookup(ones({3, 1}), ids({2, 7, 4}), 9, {4});
  const SparseRows sums = sparse_grads(std::array{ones({9, 1})}, std::array{terms}).at(0);
  EXPECT_TRUE(holds(sums.rows(), {2}, {2, 7}));
  EXPECT_TRUE(holds(sums.values(), {2, 1}, {1, 3}));
}

TEST_F(TestDevice, FullDeviceIsAMemoryError) {
  EXPECT_REFUSED(MemoryError, tile(ones({1}), {int64_t{1} << 30}), "custom:0");
}

TEST_F(TestDevice, GuardsNestForEachDeviceAndThread) {
  const auto outer = create_stream(kFirst);
  const auto inner = create_stream(kFirst);
  const auto elsewhere = create_stream(kSecond);
  {
    const StreamGuard first(*outer);
    const StreamGuard second(*elsewhere);
    {
      const StreamGuard third(*inner);
      EXPECT_EQ(current_stream(kFirst).handle, inner->handle);
      EXPECT_EQ(current_stream(kSecond).handle, elsewhere->handle);
      std::thread([] { EXPECT_EQ(current_stream(kFirst).handle, nullptr); }).join();
    }
    EXPECT_EQ(current_stream(kFirst).handle, outer->handle);
  }
  EXPECT_EQ(current_stream(kFirst).handle, nullptr);
}

TEST_F(TestDevice, WorkWaitsOnTheCurrentStream) {
  const Tensor x = ones({2});
  synchronize(kFirst);
  auto stream = create_stream(kFirst);
  const auto on_stream = [&](const std::function<void()>& work) {
    const StreamGuard guard(*stream);
    work();
  };
  on_stream([&] { add(x, 1, {.out = x}); });
  EXPECT_TRUE(holds(x, {2}, {1, 1}));
  on_stream([] { synchronize(kFirst); });
  EXPECT_TRUE(holds(x, {2}, {2, 2}));
  on_stream([&] { mul(x, 3, {.out = x}); });
  stream.reset();
  EXPECT_TRUE(holds(x, {2}, {6, 6}));
}

TEST_F(TestDevice, BufferWithQueuedWorkIsNotReusedOnAnotherStream) {
  const Array sevens = filled(DType::float32, {1 << 18}, 7);
  empty_cache();
  auto stream = create_stream(kFirst);
  {
    const StreamGuard guard(*stream);
    Tensor::zeros(sevens.shape, sevens.dtype, kFirst);
  }
  const Tensor x = to_tensor(sevens, kFirst);
  synchronize(kFirst);
  stream.reset();
  EXPECT_TRUE(matches(x, sevens));
}

TEST(CpuStream, RunsWorkAtOnce) {
  const auto stream = create_stream({});
  const StreamGuard guard(*stream);
  EXPECT_EQ(*add(ones({1}, {}), 1).data<float>(), 2);
}

}  // namespace
}  // namespace rowkit::test

// Results large enough for streaming stores, which need aligned addresses and a fence. The
// reference would be slow here, so each must equal the same call made in small pieces, a size that
// the other suites check.
#include <algorithm>
#include <cstring>

#include "conformance/conformance.h"

namespace rowkit::test {
namespace {

/// More than the CPU back end ever takes the last-level cache to hold.
constexpr int64_t kResultBytes = int64_t{49} << 20;
/// The inputs repeat after this many rows. It is prime, so a row that is misplaced shows.
constexpr int64_t kPeriod = 61;

/// `periodic(count, out)` computes `count` repeats of kPeriod rows.
void check_repeats(Conformance& test, int64_t width,
                   const std::function<Tensor(int64_t, const Out&)>& periodic) {
  const Tensor piece = periodic(1, {}).to({});
  const int64_t repeats = kResultBytes / piece.bytes() + 1;
  const int64_t element = size_of(piece.dtype());
  const int64_t shift = test.random().pick(std::array<int64_t, 3>{0, 1, element});
  SCOPED_TRACE("width " + std::to_string(width) + ", shifted by " + std::to_string(shift));

  constexpr int64_t kMargin = 256;
  const int64_t bytes = repeats * piece.bytes();
  const Tensor storage = Tensor::zeros({bytes + 2 * kMargin}, DType::boolean, test.device());
  set_num_threads(test.random().between(1, 3));
  periodic(repeats, Tensor::borrow(storage.data() + kMargin + shift, piece.dtype(),
                                   {repeats * kPeriod, width}, {.device = test.device()}));

  const Tensor host = storage.to({});
  const std::byte* first = host.data() + kMargin + shift;
  for (int64_t i = 0; i < repeats; ++i) {
    ASSERT_EQ(std::memcmp(first + i * piece.bytes(), piece.data(), piece.bytes()), 0) << i;
  }
  const auto is_zero = [](std::byte value) { return value == std::byte{0}; };
  EXPECT_TRUE(std::all_of(first - kMargin - shift, first, is_zero));
  EXPECT_TRUE(std::all_of(first + bytes, first + bytes + kMargin - shift, is_zero));
}

CONFORMANCE_SUITE(Streaming, .over = Over::floats, .thinned = true);

TEST_P(Streaming, Broadcasts) {
  for (const int64_t width : {3, 50, 2100}) {
    const Tensor x = put(random().reals(dtype(), {kPeriod, width}));
    const Tensor row = put(random().reals(dtype(), {width}));
    const Tensor column = put(random().reals(dtype(), {kPeriod, 1}));
    check_repeats(*this, width, [&](int64_t count, const Out& out) {
      return add(tile(x, {count, 1}), row, {.out = out});
    });
    check_repeats(*this, width, [&](int64_t count, const Out& out) {
      return mul(tile(column, {count, 1}), row, {.out = out});
    });
  }
}

TEST_P(Streaming, TileAndScale) {
  const Tensor x = put(random().reals(dtype(), {kPeriod, 33}));
  check_repeats(*this, 33,
                [&](int64_t count, const Out& out) { return tile(x, {count, 1}, {out}); });
  check_repeats(*this, 33, [&](int64_t count, const Out& out) {
    return mul(tile(x, {count, 1}), 0.3, {.out = out});
  });
}

TEST_P(Streaming, BothGradientsOfMul) {
  constexpr int64_t kWidth = 50;
  const Array piece = random().wholes(dtype(), {kPeriod, kWidth});
  const Array row = random().wholes(dtype(), {kWidth});
  check_repeats(*this, kWidth, [&](int64_t count, const Out& out) {
    const Tensor grad = tile(put(piece), {count, 1});
    const BinaryGrads grads = mul_grad(grad, grad, put(row));
    Array dy = reference::mul_grad(piece, row.shape, piece);
    for (double& value : dy.values) value *= static_cast<double>(count);
    EXPECT_TRUE(matches(grads.dy.value_or(Tensor()), dy));
    return tile(grads.dx.value_or(Tensor()), {}, {out});
  });
}

TEST_P(Streaming, Lookup) {
  for (const int64_t width : {16, 50, 768}) {
    const Tensor table = put(random().reals(dtype(), {20, width}));
    const Tensor rows = put(random().ids({kPeriod}, 20));
    check_repeats(*this, width, [&](int64_t count, const Out& out) {
      return lookup(table, tile(rows, {count}), {3, out});
    });
  }
}

}  // namespace
}  // namespace rowkit::test

// The reference's 16-bit conversions, which the conformance suite trusts, against known values.
#include <gtest/gtest.h>

#include <cmath>

#include "support/numbers.h"

namespace rowkit::test {
namespace {

TEST(Reference, DecodesKnownPatterns) {
  EXPECT_EQ(decode16(DType::float16, 0x3C00), 1);
  EXPECT_EQ(decode16(DType::float16, 0x0001), 0x1p-24);
  EXPECT_EQ(decode16(DType::float16, 0xFBFF), -65504);
  EXPECT_EQ(decode16(DType::float16, 0x7C00), HUGE_VAL);
  EXPECT_EQ(decode16(DType::bfloat16, 0xC049), -3.140625);
  EXPECT_EQ(decode16(DType::bfloat16, 0x0001), 0x1p-133);
  EXPECT_TRUE(std::isnan(decode16(DType::bfloat16, 0x7F81)));
  EXPECT_TRUE(std::signbit(decode16(DType::bfloat16, 0x8000)));
}

TEST(Reference, RoundsEveryTieToEven) {
  for (const DType dtype : {DType::float16, DType::bfloat16}) {
    for (uint16_t bits = 0; std::isfinite(decode16(dtype, bits)); ++bits) {
      const double low = decode16(dtype, bits);
      const double high = decode16(dtype, bits + 1);
      const double gap = spacing16(dtype, low);
      ASSERT_EQ(round_to(dtype, -low - gap * 0.49), -low);
      ASSERT_EQ(round_to(dtype, low + gap * 0.5), bits % 2 == 0 ? low : high);
      ASSERT_EQ(round_to(dtype, low + gap * 0.51), high);
    }
  }
}

}  // namespace
}  // namespace rowkit::test

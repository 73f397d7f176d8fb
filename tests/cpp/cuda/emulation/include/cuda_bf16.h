// CUDA's bfloat16 conversions. A value is held as its bits.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
inline uint16_t __bfloat16_as_ushort(uint16_t value) { return value; }
inline uint16_t __float2bfloat16_rn(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  return std::isnan(value) ? 0x7FFF
                           : static_cast<uint16_t>((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16);
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

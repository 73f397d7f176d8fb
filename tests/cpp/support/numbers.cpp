#include "support/numbers.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

namespace rowkit::test {
namespace {

constexpr int kSignBit = 0x8000;

struct Format {
  int fraction_bits;
  int min_exponent;
  int infinity;
};

Format format_of(DType dtype) {
  return dtype == DType::float16 ? Format{10, -14, 0x7C00} : Format{7, -126, 0x7F80};
}

// std::ldexp and std::ilogb are library calls, and would be most of the suite's run time.
double power_of_two(int exponent) {
  return std::bit_cast<double>(static_cast<uint64_t>(exponent + 1023) << 52);
}

int exponent_in(const Format& format, double value) {
  const int exponent = static_cast<int>(std::bit_cast<uint64_t>(std::abs(value)) >> 52) - 1023;
  return std::max(exponent, format.min_exponent);
}

uint16_t encode16(DType dtype, double value) {
  const Format format = format_of(dtype);
  if (std::isnan(value)) return 0x7FFF;
  const int exponent = exponent_in(format, value);
  int magnitude = format.infinity;
  if (!std::isinf(value)) {
    const double steps = std::abs(value) * power_of_two(format.fraction_bits - exponent);
    magnitude = ((exponent - format.min_exponent) << format.fraction_bits) +
                static_cast<int>(std::rint(steps));
  }
  return static_cast<uint16_t>((kSignBit * int{std::signbit(value)}) |
                               std::min(magnitude, format.infinity));
}

template <class T>
void write(T value, std::byte* to) {
  std::memcpy(to, &value, sizeof value);
}

template <class T>
T read(const std::byte* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

}  // namespace

double decode16(DType dtype, uint16_t bits) {
  const Format format = format_of(dtype);
  const int magnitude = bits & (kSignBit - 1);
  if (magnitude > format.infinity) return std::numeric_limits<double>::quiet_NaN();
  const int binade = std::max((magnitude >> format.fraction_bits) - 1, 0);
  const int steps = magnitude - (binade << format.fraction_bits);
  const double value =
      magnitude == format.infinity
          ? std::numeric_limits<double>::infinity()
          : steps * power_of_two(binade + format.min_exponent - format.fraction_bits);
  return std::copysign(value, kSignBit - 1 - bits);
}

double spacing16(DType dtype, double value) {
  const Format format = format_of(dtype);
  return power_of_two(exponent_in(format, value) - format.fraction_bits);
}

void store(DType dtype, double value, std::byte* to) {
  switch (dtype) {
    case DType::boolean:
      return write<uint8_t>(value != 0 ? 1 : 0, to);
    case DType::int32:
      return write(static_cast<int32_t>(value), to);
    case DType::int64:
      return write(static_cast<int64_t>(value), to);
    case DType::float16:
    case DType::bfloat16:
      return write(encode16(dtype, static_cast<float>(value)), to);
    case DType::float32:
      return write(static_cast<float>(value), to);
    case DType::float64:
      return write(value, to);
  }
}

double load(DType dtype, const std::byte* from) {
  switch (dtype) {
    case DType::boolean:
      return read<uint8_t>(from);
    case DType::int32:
      return read<int32_t>(from);
    case DType::int64:
      return static_cast<double>(read<int64_t>(from));
    case DType::float16:
    case DType::bfloat16:
      return decode16(dtype, read<uint16_t>(from));
    case DType::float32:
      return read<float>(from);
    case DType::float64:
      break;
  }
  return read<double>(from);
}

double round_to(DType dtype, double value) {
  std::array<std::byte, sizeof(double)> element{};
  store(dtype, value, element.data());
  return load(dtype, element.data());
}

}  // namespace rowkit::test

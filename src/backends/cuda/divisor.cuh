// Division as a multiplication and a shift (Granlund and Montgomery, 1994).
#pragma once

#include "backends/cuda/launch.cuh"

namespace rowkit::cuda {

class Divisor {
 public:
  Divisor() = default;
  /// `value` is positive.
  explicit Divisor(int64_t value)
      : value_(value), shift_(std::bit_width(static_cast<uint64_t>(value) - 1)) {
    const __uint128_t excess = (uint64_t{1} << shift_) - static_cast<uint64_t>(value);
    magic_ = static_cast<uint64_t>((excess << 64) / static_cast<uint64_t>(value)) + 1;
  }

  /// Replaces `number`, which is not negative, with the quotient, and returns the remainder.
  ROWKIT_DEVICE int64_t split(int64_t& number) const {
    const auto whole = static_cast<uint64_t>(number);
    number = static_cast<int64_t>((__umul64hi(whole, magic_) + whole) >> shift_);
    return static_cast<int64_t>(whole) - number * value_;
  }

 private:
  int64_t value_ = 1;
  uint64_t magic_ = 1;
  int shift_ = 0;
};

}  // namespace rowkit::cuda

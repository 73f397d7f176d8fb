// The dtypes' encodings, written from their definitions and not with the library's conversions.
#pragma once

#include <cstddef>
#include <cstdint>

#include "rowkit/dtype.h"

namespace rowkit::test {

/// The value of a float16 or bfloat16 bit pattern.
double decode16(DType dtype, uint16_t bits);

/// The distance between neighbouring float16 or bfloat16 values around `value`.
double spacing16(DType dtype, double value);

/// `to` and `from` may be unaligned. A 16-bit value goes through float32, as a kernel's does.
void store(DType dtype, double value, std::byte* to);
double load(DType dtype, const std::byte* from);

/// What `load` gives after `store`.
double round_to(DType dtype, double value);

}  // namespace rowkit::test

// The reference's array: row-major float64 values on the host, whatever the dtype.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "rowkit/dims.h"
#include "rowkit/dtype.h"

namespace rowkit::test {

struct Array {
  DType dtype = DType::float32;
  Dims shape{};
  /// A result is kept as it is before its rounding to `dtype`.
  std::vector<double> values{};
  /// How far each value may be off before that rounding. Empty asks for the very bits.
  std::vector<double> slack{};
};

int64_t count_of(const Dims& shape);
std::string text_of(const Dims& dims);

Array filled(DType dtype, const Dims& shape, double value);
/// 0, 1, 2, ...
Array counting(DType dtype, const Dims& shape);

/// For each index of `shape`, in row-major order, the sum over its dimensions of
/// `term(dimension, position)`.
std::vector<int64_t> index_sums(const Dims& shape,
                                const std::function<int64_t(int, int64_t)>& term);

}  // namespace rowkit::test

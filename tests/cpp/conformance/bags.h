// What the tests of pooled lookup share.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "conformance/conformance.h"
#include "support/reference_pooled.h"

namespace rowkit::test {

inline constexpr std::array kModes{PoolMode::sum, PoolMode::mean, PoolMode::sqrt, PoolMode::max};

using Lengths = std::vector<int64_t>;

/// int32 or int64, at random.
inline Array integers(Random& random, const std::vector<int64_t>& values) {
  return {random.one_in(2) ? DType::int32 : DType::int64,
          {std::ssize(values)},
          {values.begin(), values.end()}};
}

inline std::vector<int64_t> offsets_of(const Lengths& lengths) {
  std::vector<int64_t> offsets{0};
  for (const int64_t length : lengths) offsets.push_back(offsets.back() + length);
  return offsets;
}

inline Lengths ragged(Random& random, int64_t bags, int64_t longest) {
  Lengths lengths(bags);
  for (int64_t& length : lengths) length = random.between(0, longest);
  return lengths;
}

/// Random ids in bags of these lengths. At times one of the ids is the padding.
inline reference::Pooling draw_bags(Conformance& test, const Array& table, const Lengths& lengths,
                                    PoolMode mode, bool weighted) {
  Random& random = test.random();
  const std::vector<int64_t> offsets = offsets_of(lengths);
  reference::Pooling pooling{table,
                             random.ids({offsets.back()}, table.shape[0], random.pick(kIdOrders)),
                             integers(random, offsets), mode};
  if (weighted) pooling.weights = test.draw(pooling.ids.shape);
  if (offsets.back() > 0 && random.one_in(3)) {
    pooling.padding = static_cast<int64_t>(random.pick(pooling.ids.values));
  }
  return pooling;
}

}  // namespace rowkit::test

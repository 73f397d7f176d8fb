#include "support/random.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "support/numbers.h"
#include "support/reference.h"

namespace rowkit::test {

Random::Random(std::string_view seed) {
  for (const char letter : seed) state_ = next() + static_cast<unsigned char>(letter);
}

// SplitMix64.
uint64_t Random::next() {
  uint64_t bits = state_ += 0x9E3779B97F4A7C15;
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB;
  return bits ^ (bits >> 31);
}

double Random::fraction() { return static_cast<double>(next() >> 11) * 0x1p-53; }

int64_t Random::below(int64_t limit) {
  return static_cast<int64_t>(next() % static_cast<uint64_t>(limit));
}

void Random::shuffle(std::vector<double>& values) {
  for (int64_t n = std::ssize(values); n > 1; --n) std::swap(values[n - 1], values[below(n)]);
}

Dims Random::shape(int max_rank) {
  const auto rank = static_cast<int>(between(0, max_rank));
  constexpr std::array<int64_t, kMaxRank + 1> kLargest{0, 300, 40, 12, 6, 4, 4, 3, 3};
  Dims shape;
  for (int i = 0; i < rank; ++i) shape.push_back(between(1, kLargest[rank]));
  if (rank > 0 && one_in(10)) shape[static_cast<int>(below(rank))] = 0;
  return shape;
}

Dims Random::narrowed(Dims shape) {
  for (int64_t& extent : shape) {
    if (one_in(3)) extent = 1;
  }
  return shape;
}

Array Random::reals(DType dtype, const Dims& shape) {
  if (!is_float(dtype)) return wholes(dtype, shape);
  Array array = filled(dtype, shape, 0);
  for (double& value : array.values) value = round_to(dtype, 4 * fraction() - 2);
  return array;
}

Array Random::wholes(DType dtype, const Dims& shape) {
  constexpr std::array<double, 8> kWholes{1, -1, 2, -2, 3, -3, 4, -4};
  Array array = filled(dtype, shape, 0);
  for (double& value : array.values) {
    value = dtype == DType::boolean ? static_cast<double>(below(2)) : pick(kWholes);
  }
  return array;
}

Array Random::array(DType dtype, const Dims& shape) {
  const Dims distinct = one_in(6) ? narrowed(shape) : shape;
  Array array = one_in(3) ? wholes(dtype, distinct) : reals(dtype, distinct);
  if (distinct == shape) return array;
  Dims times = shape;
  for (int i = 0; i < shape.size(); ++i) times[i] = distinct[i] == shape[i] ? 1 : shape[i];
  return reference::tile(array, times);
}

Array Random::ids(const Dims& shape, int64_t height, IdOrder order) {
  const bool narrow = height <= std::numeric_limits<int32_t>::max() && one_in(2);
  Array ids = filled(narrow ? DType::int32 : DType::int64, shape, 0);
  const auto rows = static_cast<double>(height);
  const double common = fraction();
  for (double& id : ids.values) {
    const double place = order == IdOrder::all_equal ? common : fraction();
    id = std::floor(order == IdOrder::skewed ? std::pow(rows, place) - 1 : rows * place);
  }
  if (order == IdOrder::ascending || order == IdOrder::descending) std::ranges::sort(ids.values);
  if (order == IdOrder::descending) std::ranges::reverse(ids.values);
  return ids;
}

}  // namespace rowkit::test

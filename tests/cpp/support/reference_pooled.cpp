#include "support/reference_pooled.h"

#include <algorithm>
#include <cmath>

#include "support/reference.h"

namespace rowkit::test::reference {
namespace {

constexpr double kLeftOut = -1;

/// The places of a bag's ids, without the padding.
std::vector<int64_t> members(const Pooling& pooling, int64_t bag) {
  std::vector<int64_t> places;
  const auto end = static_cast<int64_t>(pooling.offsets.values[bag + 1]);
  for (auto place = static_cast<int64_t>(pooling.offsets.values[bag]); place < end; ++place) {
    if (static_cast<int64_t>(pooling.ids.values[place]) != pooling.padding) places.push_back(place);
  }
  return places;
}

double looked_up(const Pooling& pooling, int64_t place, int64_t column) {
  const auto id = static_cast<int64_t>(pooling.ids.values[place]);
  return pooling.table.values[id * pooling.table.shape[1] + column];
}

/// The first NaN, or else the first of the largest values.
int64_t winner(const Pooling& pooling, const std::vector<int64_t>& places, int64_t column) {
  int64_t best = places[0];
  for (const int64_t place : places) {
    const double value = looked_up(pooling, place, column);
    if (std::isnan(value)) return place;
    if (value > looked_up(pooling, best, column)) best = place;
  }
  return best;
}

/// Calls `visit(bag, place, column, share)` for each looked-up value that enters its bag.
void for_each_share(const Pooling& pooling, const auto& visit) {
  for (int64_t bag = 0; bag + 1 < pooling.offsets.shape[0]; ++bag) {
    const std::vector<int64_t> places = members(pooling, bag);
    if (places.empty()) continue;
    const auto count = static_cast<double>(places.size());
    double share = 1;
    if (pooling.mode == PoolMode::mean) share = 1 / count;
    if (pooling.mode == PoolMode::sqrt) share = 1 / std::sqrt(count);
    for (int64_t column = 0; column < pooling.table.shape[1]; ++column) {
      if (pooling.mode == PoolMode::max) {
        visit(bag, winner(pooling, places, column), column, 1.0);
        continue;
      }
      for (const int64_t place : places) {
        visit(bag, place, column, pooling.weights ? pooling.weights->values[place] : share);
      }
    }
  }
}

/// Zeros, for each id.
Terms no_terms(const Pooling& pooling) {
  const size_t count = pooling.ids.values.size();
  return {std::vector(count, kLeftOut), std::vector(count * pooling.table.shape[1], 0.0),
          pooling.mode == PoolMode::mean || pooling.mode == PoolMode::sqrt};
}

}  // namespace

Array pooled_lookup(const Pooling& pooling) {
  const int64_t width = pooling.table.shape[1];
  Array result = filled(pooling.table.dtype, {pooling.offsets.shape[0] - 1, width}, 0);
  Terms terms = no_terms(pooling);
  for_each_share(pooling, [&](int64_t bag, int64_t place, int64_t column, double share) {
    const double value = share * looked_up(pooling, place, column);
    terms.ids[place] = static_cast<double>(bag);
    terms.values[place * width + column] = result.values[bag * width + column] = value;
  });
  // A maximum is one of the values, to the bit.
  return pooling.mode == PoolMode::max ? result : terms.dense(result);
}

Array pooled_weights_grad(const Array& grad, const Pooling& pooling) {
  const int64_t width = pooling.table.shape[1];
  const Pooling plain{pooling.table, pooling.ids, pooling.offsets,
                      PoolMode::sum, {},          pooling.padding};
  Array products = filled(grad.dtype, {pooling.ids.shape[0], width}, 0);
  for_each_share(plain, [&](int64_t bag, int64_t place, int64_t column, double /*share*/) {
    products.values[place * width + column] =
        grad.values[bag * width + column] * looked_up(plain, place, column);
  });
  return sum(products, {1}, false);
}

Terms pooled_terms(const Array& grad, const Pooling& pooling) {
  const int64_t width = pooling.table.shape[1];
  Terms terms = no_terms(pooling);
  std::ranges::transform(pooling.ids.values, terms.ids.begin(), [&](double id) {
    return static_cast<int64_t>(id) == pooling.padding ? kLeftOut : id;
  });
  for_each_share(pooling, [&](int64_t bag, int64_t place, int64_t column, double share) {
    terms.values[place * width + column] = share * grad.values[bag * width + column];
  });
  return terms;
}

Terms& Terms::operator+=(const Terms& more) {
  ids.insert(ids.end(), more.ids.begin(), more.ids.end());
  values.insert(values.end(), more.values.begin(), more.values.end());
  divided = divided || more.divided;
  return *this;
}

Array Terms::dense(const Array& table) const {
  const Array targets{DType::int64, {std::ssize(ids)}, ids};
  Array terms{table.dtype, {std::ssize(ids), table.shape[1]}, values};
  Array total = lookup_grad(terms, targets, table.shape[0], -1);
  if (!divided) return total;
  for (double& value : terms.values) value = std::abs(value);
  const Array magnitudes = lookup_grad(terms, targets, table.shape[0], -1);
  const double tolerance = table.dtype == DType::float64 ? 0x1p-50 : 1e-5;
  for (size_t i = 0; i < total.slack.size(); ++i) {
    total.slack[i] = std::max(total.slack[i], magnitudes.values[i] * tolerance);
  }
  return total;
}

Array Terms::rows() const {
  const int64_t count = std::ssize(ids);
  return sparse_lookup_grad({DType::float64, {count, 0}}, {DType::int64, {count}, ids}, -1).rows;
}

}  // namespace rowkit::test::reference

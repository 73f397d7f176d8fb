#include "support/reference.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <vector>

namespace rowkit::test::reference {
namespace {

/// `shape` as it lines up with an array of `rank` dimensions.
Dims aligned(const Dims& shape, int rank, int64_t axis) {
  if (shape.size() == rank) return shape;
  const int start = axis < 0 ? rank - shape.size() : static_cast<int>(axis);
  Dims result = Dims::filled(rank, 1);
  for (int i = 0; i < shape.size() && start + i < rank; ++i) result[start + i] = shape[i];
  return result;
}

/// For each element of `whole`, which element of `part` is repeated there. Stretching a dimension
/// is tiling one of size 1, so this serves both.
std::vector<int64_t> sources(const Dims& whole, const Dims& part, int64_t axis) {
  const Dims extents = aligned(part, whole.size(), axis);
  Dims steps = Dims::filled(extents.size(), 1);
  for (int i = extents.size() - 2; i >= 0; --i) steps[i] = steps[i + 1] * extents[i + 1];
  return index_sums(whole, [&](int i, int64_t position) {
    return (position < extents[i] ? position : position % extents[i]) * steps[i];
  });
}

Array repeat(const Array& x, const Dims& shape, int64_t axis) {
  if (x.shape == shape) return x;
  Array result = filled(x.dtype, shape, 0);
  std::ranges::transform(sources(shape, x.shape, axis), result.values.begin(),
                         [&](int64_t source) { return x.values[source]; });
  return result;
}

Array combine(const Array& x, const Array& y, int64_t axis, auto op) {
  Array result = repeat(x, broadcast_shape(x.shape, y.shape, axis), axis);
  const Array right = repeat(y, result.shape, axis);
  std::ranges::transform(result.values, right.values, result.values.begin(), op);
  return result;
}

/// Adds each term to the element at its target; a negative target drops it. Whole numbers add up
/// exactly in any order, so they get no slack, and one lost term in a million still shows.
Array accumulate(const Array& terms, const std::vector<int64_t>& targets, const Dims& shape) {
  Array result = filled(terms.dtype, shape, 0);
  result.slack = result.values;
  for (size_t i = 0; i < targets.size(); ++i) {
    if (targets[i] < 0) continue;
    result.values[targets[i]] += terms.values[i];
    result.slack[targets[i]] += std::abs(terms.values[i]);
  }
  const bool whole = std::ranges::all_of(terms.values, [](double v) { return v == std::rint(v); });
  // In float64 the bound must also cover this loop's own rounding, which grows with the length.
  const double tolerance =
      terms.dtype == DType::float64 ? 0x1p-52 * static_cast<double>(targets.size()) : 1e-5;
  for (double& magnitude : result.slack) {
    const bool exact = whole && (magnitude <= 0x1p24 || !is_float(terms.dtype));
    magnitude = exact || !std::isfinite(magnitude) ? 0 : magnitude * tolerance;
  }
  return result;
}

/// For each element of the looked-up rows, its place in the table; -1 under the padding id.
std::vector<int64_t> places(const Array& ids, int64_t width, std::optional<int64_t> padding) {
  std::vector<int64_t> result;
  result.reserve(ids.values.size() * width);
  for (const double value : ids.values) {
    const auto id = static_cast<int64_t>(value);
    for (int64_t j = 0; j < width; ++j) result.push_back(id == padding ? -1 : id * width + j);
  }
  return result;
}

}  // namespace

Dims broadcast_shape(const Dims& x, const Dims& y, int64_t axis) {
  const int rank = std::max(x.size(), y.size());
  Dims shape = aligned(x, rank, axis);
  const Dims other = aligned(y, rank, axis);
  for (int i = 0; i < rank; ++i) {
    if (shape[i] == 1) shape[i] = other[i];
  }
  return shape;
}

Array add(const Array& x, const Array& y, int64_t axis) { return combine(x, y, axis, std::plus{}); }

Array mul(const Array& x, const Array& y, int64_t axis) {
  Array product = combine(x, y, axis, std::multiplies{});
  if (!is_float(x.dtype)) {
    for (double& value : product.values) value += 0.0;  // An integer has no -0.
  }
  return product;
}

Array add_grad(const Array& grad, const Dims& operand, int64_t axis) {
  return accumulate(grad, sources(grad.shape, operand, axis), operand);
}

Array mul_grad(const Array& grad, const Dims& operand, const Array& other, int64_t axis) {
  return add_grad(mul(grad, other, axis), operand, axis);
}

Array tile(const Array& x, const Dims& times) {
  const int rank = std::max(x.shape.size(), times.size());
  Dims shape = aligned(x.shape, rank, -1);
  const Dims counts = aligned(times, rank, -1);
  for (int i = 0; i < rank; ++i) shape[i] *= counts[i];
  return repeat(x, shape, -1);
}

Array tile_grad(const Array& grad, const Dims& x_shape) { return add_grad(grad, x_shape); }

Array sum(const Array& x, const Dims& axes, bool keepdims) {
  const int rank = x.shape.size();
  Dims kept;
  Dims squeezed;
  for (int i = 0; i < rank; ++i) {
    const bool summed =
        std::ranges::any_of(axes, [&](int64_t a) { return (a + rank) % rank == i; });
    kept.push_back(summed ? 1 : x.shape[i]);
    if (!summed) squeezed.push_back(x.shape[i]);
  }
  return accumulate(x, sources(x.shape, kept, -1), keepdims ? kept : squeezed);
}

Array lookup(const Array& table, const Array& ids, std::optional<int64_t> padding) {
  Dims shape = ids.shape;
  shape.push_back(table.shape[1]);
  Array result = filled(table.dtype, shape, 0);
  std::ranges::transform(places(ids, table.shape[1], padding), result.values.begin(),
                         [&](int64_t place) { return place < 0 ? 0.0 : table.values[place]; });
  return result;
}

Array lookup_grad(const Array& grad, const Array& ids, int64_t num_rows,
                  std::optional<int64_t> padding) {
  const int64_t width = grad.shape.back();
  return accumulate(grad, places(ids, width, padding), {num_rows, width});
}

Rows sparse_lookup_grad(const Array& grad, const Array& ids, std::optional<int64_t> padding) {
  std::vector<double> rows = ids.values;
  std::erase_if(rows, [&](double id) { return static_cast<int64_t>(id) == padding; });
  std::ranges::sort(rows);
  rows.erase(std::ranges::unique(rows).begin(), rows.end());

  Array ranks = ids;
  for (double& id : ranks.values) {
    const auto found = std::ranges::lower_bound(rows, id);
    id = found != rows.end() && *found == id ? static_cast<double>(found - rows.begin()) : -1;
  }
  const auto count = static_cast<int64_t>(rows.size());
  return {{DType::int64, {count}, rows}, lookup_grad(grad, ranks, count, -1)};
}

}  // namespace rowkit::test::reference

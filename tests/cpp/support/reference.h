// What each operator must give, in plain float64 loops. Arguments are taken to be valid.
#pragma once

#include <cstdint>
#include <optional>

#include "support/array.h"

namespace rowkit::test::reference {

/// The shape of `x op y`.
Dims broadcast_shape(const Dims& x, const Dims& y, int64_t axis = -1);

Array add(const Array& x, const Array& y, int64_t axis = -1);
Array mul(const Array& x, const Array& y, int64_t axis = -1);
Array add_grad(const Array& grad, const Dims& operand, int64_t axis = -1);
Array mul_grad(const Array& grad, const Dims& operand, const Array& other, int64_t axis = -1);

Array tile(const Array& x, const Dims& times);
Array tile_grad(const Array& grad, const Dims& x_shape);
Array sum(const Array& x, const Dims& axes, bool keepdims);

/// `padding` is an id, already counted from the start.
Array lookup(const Array& table, const Array& ids, std::optional<int64_t> padding = {});
Array lookup_grad(const Array& grad, const Array& ids, int64_t num_rows,
                  std::optional<int64_t> padding = {});

struct Rows {
  Array rows;
  Array values;
};
Rows sparse_lookup_grad(const Array& grad, const Array& ids, std::optional<int64_t> padding = {});

}  // namespace rowkit::test::reference

// The steps of lookup and of its gradient that pooled lookup and the named operators share.
#pragma once

#include <optional>

#include "ops/rows.h"
#include "rowkit/lookup.h"

namespace rowkit {

/// Stored rows, and where some ids' rows are among them.
struct RowPositions {
  Tensor rows;
  Tensor positions;
  int64_t padding;
};

/// The shape of a lookup's result, which must not exceed the highest rank.
Dims shape_of_rows(const Call& call, const Tensor& ids, int64_t width);

/// A call in the table's dtype, on its device. A RowSource has none, so that of `ids` counts.
Call table_call(std::string_view op, std::string_view name, const Table& table, const Tensor& ids);

/// Keeps all but a very large lookup in a RowSource off the pool. Its workers would save little of
/// the call's time, and then spin on the cores that the next fetch needs, or a server nearby.
OneThread spare_the_pool(const Table& table, const Tensor& ids);

/// Checks the ids. They are their own positions in a dense table. A RowSource's rows are fetched.
RowPositions locate_rows(const Call& call, const Table& table, const IdList& list, int64_t padding);

Tensor lookup_in(const Call& call, const Table& table, const Tensor& ids, const Padding& padding,
                 const std::optional<Tensor>& out = {});

/// The checked terms of the table's gradient.
RowTerms gradient_terms(const Call& call, const Tensor& grad, const Tensor& ids, int64_t num_rows,
                        const Padding& padding);

}  // namespace rowkit

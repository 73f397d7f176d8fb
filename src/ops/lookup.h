// The steps of lookup and of its gradient that pooled lookup and the named operators share.
#pragma once

#include <optional>

#include "ops/rows.h"
#include "rowkit/lookup.h"

namespace rowkit {

/// Where some ids' rows are in a table's values.
struct RowPositions {
  Tensor positions;
  int64_t padding;
};

/// Checks the ids. They are their own positions, unless the table is keyed.
RowPositions locate_rows(const Call& call, const Table& table, const IdList& list, int64_t padding);

Tensor lookup_in(const Call& call, const Table& table, const Tensor& ids, const Padding& padding,
                 const std::optional<Tensor>& out = {});

/// The checked terms of the table's gradient.
RowTerms gradient_terms(const Call& call, const Tensor& grad, const Tensor& ids, int64_t num_rows,
                        const Padding& padding);

}  // namespace rowkit

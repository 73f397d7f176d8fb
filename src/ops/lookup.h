// Lookup and its gradient for a call that is already open, so that named operators can share them.
#pragma once

#include <optional>

#include "ops/rows.h"
#include "rowkit/sparse_rows.h"

namespace rowkit {

Tensor lookup_in(const Call& call, const Tensor& table, const Tensor& ids, const Padding& padding,
                 const std::optional<Tensor>& out = {});
Tensor lookup_in(const Call& call, const SparseRows& table, const Tensor& ids,
                 const Padding& padding, const std::optional<Tensor>& out = {});

/// The checked terms of the table's gradient.
RowTerms gradient_terms(const Call& call, const Tensor& grad, const Tensor& ids, int64_t num_rows,
                        const Padding& padding);

}  // namespace rowkit

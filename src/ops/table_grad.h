// What the operators need of a TableGrad beyond its public face.
#pragma once

#include "ops/call.h"
#include "rowkit/table_grad.h"

namespace rowkit {

struct TableGradAccess {
  static TableGrad of(RowTerms terms);
  /// The parts that have terms, once all are known to belong to a table like this one.
  static TableTerms terms_for(const Call& call, const Tensor& table, const TableGrad& grad);
};

/// A gradient as a framework holds it: values[i] is a term of the row rows[i].
struct GivenRows {
  Tensor rows;
  Tensor values;
  int64_t height;
};

/// As `TableGrad::of_lookup` for each list, but without a copy of its rows, so not for keeping.
std::vector<TableGrad> borrow_rows(std::span<const GivenRows> lists);

/// The [height, D] sum of one list of terms.
Tensor dense_sum(const Call& call, const RowTerms& terms);
/// Its rows that have terms, ascending and unique.
SparseRows sparse_sum(const Call& call, const RowTerms& terms);

}  // namespace rowkit

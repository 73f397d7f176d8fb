// What the operators need of a SparseRows beyond its public face.
#pragma once

#include "ops/call.h"
#include "ops/key_index.h"
#include "rowkit/sparse_rows.h"

namespace rowkit {

struct SparseRowsAccess {
  /// The sum of the terms, with ascending, unique rows.
  static SparseRows sum_of(const Call& call, const RowTerms& terms);
  static RowTerms terms(const Call& call, const SparseRows& sparse);
  /// Built on first use.
  static const KeyIndex& index(const SparseRows& sparse);
};

}  // namespace rowkit

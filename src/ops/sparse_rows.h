// What the operators need of a SparseRows beyond its public face.
#pragma once

#include "ops/call.h"
#include "ops/key_index.h"
#include "rowkit/sparse_rows.h"

namespace rowkit {

struct SparseRowsAccess {
  static SparseRows from_merged(const MergedRows& merged, int64_t height);

  static RowTerms terms(const Call& call, const SparseRows& sparse);
  /// Built on first use.
  static const KeyIndex& index(const Call& call, const SparseRows& sparse);
};

}  // namespace rowkit

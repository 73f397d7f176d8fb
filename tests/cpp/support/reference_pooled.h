// What pooled lookup must give, in plain float64 loops. Arguments are taken to be valid.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "rowkit/pooled.h"
#include "support/array.h"

namespace rowkit::test::reference {

/// One table's bags.
struct Pooling {
  Array table;
  Array ids;
  Array offsets;
  PoolMode mode = PoolMode::sum;
  std::optional<Array> weights{};
  /// An id, already counted from the start.
  std::optional<int64_t> padding{};
};

Array pooled_lookup(const Pooling& pooling);
Array pooled_weights_grad(const Array& grad, const Pooling& pooling);

/// A table's gradient before it is summed: a row of `values` for each id. An id of -1 is left out.
struct Terms {
  std::vector<double> ids{};
  std::vector<double> values{};
  /// Whether a term was divided, so that even whole ones need not come out exactly.
  bool divided = false;

  Terms& operator+=(const Terms& more);
  /// In the dtype and shape of `table`.
  Array dense(const Array& table) const;
  /// The ids that have terms, ascending and unique.
  Array rows() const;
};

Terms pooled_terms(const Array& grad, const Pooling& pooling);

}  // namespace rowkit::test::reference

// Checks and conversions that every operator on rows shares.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "ops/call.h"

namespace rowkit {

struct Padding {
  std::optional<int64_t> index;
  /// PaddlePaddle's named operators let the index be past the table's end.
  bool may_be_sentinel = false;

  /// The padding id for a table of this height, or kNoPadding.
  int64_t resolve(const Call& call, int64_t height) const;
};

/// `ids` as a contiguous list, once each is known to be within [0, height) or to be `padding`.
Tensor checked_ids(const Call& call, std::string_view name, const Tensor& ids, int64_t height,
                   int64_t padding);

/// "ids[1, 2] is 17", for the id at a row-major position.
std::string describe_id(std::string_view name, const Tensor& ids, int64_t position);

/// A [..., D] tensor as [n, D] with contiguous rows; a view where its strides allow.
Tensor as_rows(const Call& call, const Tensor& values);

/// The [height, D] sum of the terms.
Tensor dense_sum(const Call& call, const RowTerms& terms);

}  // namespace rowkit

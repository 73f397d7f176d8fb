// Checks and conversions that every operator on rows shares.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "core/parallel.h"
#include "ops/call.h"

namespace rowkit {

struct Padding {
  std::optional<int64_t> index;
  /// PaddlePaddle's named operators let the index be past the table's end.
  bool may_be_sentinel = false;

  /// The padding id for a table of this height, or kNoPadding.
  int64_t resolve(const Call& call, int64_t height) const;
};

/// Some ids, and where they lie in the caller's argument.
struct IdList {
  std::string_view name;
  const Tensor& argument;
  /// The row-major position in `argument` of the first id.
  int64_t first;
  /// Contiguous.
  Tensor ids;

  static IdList whole(const Call& call, std::string_view name, const Tensor& argument);

  /// Each id must be within [0, height), or be `padding`.
  void check(const Call& call, int64_t height, int64_t padding) const;
  /// The same for a back end with AsyncOps, with the work that `meanwhile` queues running behind
  /// the check. That work must not write to the caller's memory.
  void check_during(const Call& call, IdBounds bounds, Callback<> meanwhile) const;
  /// The same, reading the ids on the host if need be.
  void check_at_once(const Call& call, int64_t height, int64_t padding) const;
  /// "ids[1, 2] is 17".
  std::string describe(int64_t i) const;
};

/// A [..., D] tensor as [n, D] with contiguous rows; a view where its strides allow.
Tensor as_rows(const Call& call, const Tensor& values);

/// Fills a [..., D] result at any strides, unless it is empty, through a `write` that takes [n, D]
/// with contiguous rows.
void write_rows(const Call& call, const Tensor& out, Callback<const Tensor&> write);

}  // namespace rowkit

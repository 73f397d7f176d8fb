// Table lookup and its gradients. Ids are int32 or int64, of any shape, within [0, N).
#pragma once

#include <cstdint>
#include <optional>

#include "rowkit/sparse_rows.h"
#include "rowkit/tensor.h"

namespace rowkit {

struct LookupOptions {
  /// In [-N, N), counted from the end when negative. This id gives zeros.
  std::optional<int64_t> padding_idx{};
  /// Where to write the result. It may overlap no input.
  std::optional<Tensor> out{};
};

/// The rows of an [N, D] table at `ids`, in shape ids.shape + (D).
Tensor lookup(const Tensor& table, const Tensor& ids, const LookupOptions& options = {});

/// The same on a keyed table: each id must be among `table.rows()`, and gives its first row there.
Tensor lookup(const SparseRows& table, const Tensor& ids, const LookupOptions& options = {});

struct LookupGradOptions {
  /// This id gets no gradient.
  std::optional<int64_t> padding_idx{};
};

/// The [num_rows, D] gradient of the table, given the gradient of lookup's result.
Tensor lookup_grad(const Tensor& grad, const Tensor& ids, int64_t num_rows,
                   const LookupGradOptions& options = {});

/// The touched rows of `lookup_grad`, ascending and unique, with the same bits.
SparseRows sparse_lookup_grad(const Tensor& grad, const Tensor& ids, int64_t num_rows,
                              const LookupGradOptions& options = {});

}  // namespace rowkit

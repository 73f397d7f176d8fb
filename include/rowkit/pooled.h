// Pooled lookup and its gradients. Bag i is ids[offsets[i]] up to ids[offsets[i + 1]], so `offsets`
// starts at 0, never falls, and ends at the number of ids.
#pragma once

#include <cstdint>
#include <optional>

#include "rowkit/lookup.h"

namespace rowkit {

enum class PoolMode : uint8_t {
  sum,
  mean,
  /// The sum over the square root of the count.
  sqrt,
  /// NaN wins, and the first of equal values takes the gradient.
  max,
};

struct PoolOptions {
  PoolMode mode = PoolMode::sum;
  /// One for each id, in the table's dtype. Only with `sum`.
  std::optional<Tensor> weights{};
  /// This id neither counts nor competes.
  std::optional<int64_t> padding_idx{};
  /// Where `pooled_lookup` writes its result. It may overlap no input.
  std::optional<Tensor> out{};
};

/// [bags, D]. An empty bag gives zeros.
Tensor pooled_lookup(const Table& table, const Tensor& ids, const Tensor& offsets,
                     const PoolOptions& options = {});

/// The [N, D] gradient of the table.
Tensor pooled_lookup_grad(const Tensor& grad, const Table& table, const Tensor& ids,
                          const Tensor& offsets, const PoolOptions& options = {});

/// Its rows for the ids, ascending and unique, with the same bits.
SparseRows sparse_pooled_lookup_grad(const Tensor& grad, const Table& table, const Tensor& ids,
                                     const Tensor& offsets, const PoolOptions& options = {});

/// The gradient of `weights`: one value for each id.
Tensor pooled_weights_grad(const Tensor& grad, const Table& table, const Tensor& ids,
                           const Tensor& offsets, const LookupGradOptions& options = {});

}  // namespace rowkit

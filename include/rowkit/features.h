// Pooled lookup in many tables at once, with the threads balanced over all of the work.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "rowkit/pooled.h"
#include "rowkit/table_grad.h"

namespace rowkit {

/// One input of a model. Several may share a table.
struct Feature {
  /// An index into the tables, which share a dtype and may differ in height and width.
  int64_t table = 0;
  PoolMode mode = PoolMode::sum;
  std::optional<int64_t> padding_idx{};
};

enum class BagFormat : uint8_t {
  /// Where each bag starts, and then the number of ids.
  offsets,
  /// The same without that last entry.
  starts,
  lengths,
  /// Each row of two-dimensional ids is a bag.
  rows,
};

/// The bags of the first feature, then as many of the second, and so on.
struct FeatureBatch {
  Tensor ids;
  /// Unused with `BagFormat::rows`.
  Tensor bags{};
  BagFormat format = BagFormat::offsets;
  /// In the shape of `ids`.
  std::optional<Tensor> weights{};
};

/// [bags of one feature, the features' widths added up].
Tensor pool_features(std::span<const Tensor> tables, std::span<const Feature> features,
                     const FeatureBatch& batch);

/// The gradient of each table.
std::vector<TableGrad> pool_features_grad(const Tensor& grad, std::span<const Tensor> tables,
                                          std::span<const Feature> features,
                                          const FeatureBatch& batch);

/// In the shape of the ids.
Tensor pool_features_weights_grad(const Tensor& grad, std::span<const Tensor> tables,
                                  std::span<const Feature> features, const FeatureBatch& batch);

}  // namespace rowkit

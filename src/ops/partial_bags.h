// Long bags have many more distinct rows than results. Fewer bytes then travel if each shard sums
// its own ids of each bag, and the rank that asks adds up those partial sums.
#pragma once

#include <optional>
#include <span>

#include "ops/bags.h"
#include "ops/exchange.h"

namespace rowkit::exchange {

/// A checked batch, and the request for its distinct rows.
struct RoutedBags {
  std::span<const Tensor> tables;
  Edges edges;
  std::span<const Feature> features;
  /// For each feature.
  std::span<const FeatureBags> cuts;
  std::span<const IdSegment> segments;
  /// Contiguous.
  Tensor ids;
  DistinctIds distinct;
};

/// A request that asks for partial sums from each table where that saves enough; none if there is
/// no such table. The batch is on the CPU and has no weights.
std::optional<Request> request_partial_sums(const RoutedBags& batch);

}  // namespace rowkit::exchange

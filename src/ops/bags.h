#pragma once

#include <cstdint>
#include <vector>

#include "ops/call.h"
#include "rowkit/features.h"

namespace rowkit {

/// One feature's part of a batch.
struct FeatureBags {
  /// Where its ids start among all of them.
  int64_t first_id;
  int64_t id_count;
  /// As in Bags.
  Tensor offsets;
  int64_t longest;
};

/// Checks how a batch is cut into bags, and splits it among `features`, which is 1 or more.
std::vector<FeatureBags> split_bags(const Call& call, const FeatureBatch& batch, int64_t features);

}  // namespace rowkit

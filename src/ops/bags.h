#pragma once

#include <cstdint>
#include <optional>
#include <span>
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

/// Checks that there are features, that each names one of `tables`, and the batch's weights.
void expect_features(const Call& call, int64_t tables, std::span<const Feature> features,
                     const FeatureBatch& batch);

/// Checks how a batch is cut into bags, and splits it among `features`, which is 1 or more.
std::vector<FeatureBags> split_bags(const Call& call, const FeatureBatch& batch, int64_t features);

/// Room for the offsets that a check on the device will write. Null where the arguments' shapes
/// alone show them to be bad, which `split_bags` then reports.
std::optional<BagScreening> plan_screening(const Call& call, const FeatureBatch& batch,
                                           int64_t features);

/// Each feature's window on the whole batch, as in `Bags::windowed`.
std::vector<FeatureBags> window_bags(const FeatureBatch& batch, const Tensor& offsets,
                                     int64_t features);

}  // namespace rowkit

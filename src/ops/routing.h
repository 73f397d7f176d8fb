// Which rows to ask of each shard of a table, and where each id finds its row among the answers.
//
// The answers, laid end to end in the order of `DistinctIds::rows`, are a table of u rows.
// `DistinctIds::positions` are the ids into it, with u as the padding id, so the usual primitives
// put the rows in place and merge their gradients.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "ops/call.h"

namespace rowkit {

/// The edges, as in ShardedIds, of shards that have these heights. There is at least one.
std::vector<int64_t> shard_edges(const Call& call, std::span<const int64_t> sections);

/// Routes ids of any shape and layout, taken in row-major order, and refuses a bad one by its
/// place. The other two arguments are as in ShardedIds. The result is on the call's device.
DistinctIds route(const Call& call, const Tensor& ids, std::span<const IdSegment> segments,
                  std::span<const std::vector<int64_t>> edges);

/// The same for one table, where `DistinctIds::starts` has an entry for each shard.
DistinctIds route(const Call& call, const Tensor& ids, const std::vector<int64_t>& edges,
                  int64_t padding);

}  // namespace rowkit

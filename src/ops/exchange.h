// One rank's work between the all-to-alls of sharded training. The front end moves the bytes.
//
// What travels is in parts, one for each (rank, table) in that order, with `counts` rows each.
// `ids` is a list of the parts' rows. `values` is a flat list of those rows' elements, so tables
// may differ in width. `tables` share a dtype and a device.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "core/backend.h"
#include "rowkit/features.h"

namespace rowkit::exchange {

using Counts = std::span<const int64_t>;
/// As in ShardedIds.
using Edges = std::span<const std::vector<int64_t>>;

// On the rank that asks. Routing refuses whatever the lookup that follows it would refuse, since
// the other ranks can still be told then.

DistinctIds route_ids(const Tensor& table, const std::vector<int64_t>& edges, const Tensor& ids);
DistinctIds route_features(std::span<const Tensor> tables, Edges edges,
                           std::span<const Feature> features, const FeatureBatch& batch);

/// Room for `values`, and for one more row of the widest table.
Tensor make_room(std::span<const Tensor> tables, Counts counts);

/// The rows that have arrived in `room`, as one table for the routing's positions, with an
/// undefined last row for padding. A narrower table's rows are in the first columns. For tables of
/// one width, `room` is that already.
Tensor join_rows(std::span<const Tensor> tables, Counts counts, const Tensor& room);

/// The `values` of each table's summed gradient, divided by the number of ranks. Here `tables` are
/// each table's columns of the joined rows.
Tensor pack_grads(std::span<const Tensor> tables, Counts counts, std::span<const TableGrad> grads);

// On the rank that owns the rows.

/// The `values` of the rows that were asked for.
Tensor gather_rows(std::span<const Tensor> tables, Counts counts, const Tensor& ids);

/// Each table's gradient, whose parts add up in the order of the ranks. It reads `ids`, which have
/// been through `gather_rows`, and `values` where they lie. A table's `padding` row gets none.
std::vector<TableGrad> unpack_grads(std::span<const Tensor> tables, Counts counts,
                                    const Tensor& ids, const Tensor& values,
                                    std::span<const std::optional<int64_t>> padding);

}  // namespace rowkit::exchange

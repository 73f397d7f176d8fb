// One rank's work between the all-to-alls of sharded training. The front end moves the bytes.
//
// What travels is in parts, one for each (rank, table) in that order. A request is a list of int64
// `words`. A part of it has distinct ids; or offsets and then ids, for bags that the owner is to
// sum. The answer has a row for each of those ids or bags, and so has the gradient. Both are flat
// lists of `values`, so the tables may differ in width. They share a dtype and a device.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "core/backend.h"
#include "rowkit/features.h"

namespace rowkit::exchange {

/// The size of each part.
struct Counts {
  std::vector<int64_t> rows;
  /// More than `rows` for a part that has bags.
  std::vector<int64_t> words;
};

struct Request {
  Tensor words;
  Counts counts;
  /// The ids into the joined rows, in the shape of the batch's unless there are new `offsets`.
  Tensor positions;
  /// Where owners sum bags, these replace the batch's. With `weights`, every mode becomes the sum.
  std::optional<Tensor> offsets{};
  std::optional<Tensor> weights{};
};

/// As in ShardedIds.
using Edges = std::span<const std::vector<int64_t>>;

// On the rank that asks. Routing refuses whatever the lookup that follows it would refuse, since
// the other ranks can still be told then.

Request route_ids(const Tensor& table, const std::vector<int64_t>& edges, const Tensor& ids);
/// With `only_rows`, no part has bags.
Request route_features(std::span<const Tensor> tables, Edges edges,
                       std::span<const Feature> features, const FeatureBatch& batch,
                       bool only_rows);

/// Room for `values`, and for one more row of the widest table.
Tensor make_room(std::span<const Tensor> tables, const Counts& counts);

/// The rows that have arrived in `room`, as one table for the routing's positions, with an
/// undefined last row for padding. A narrower table's rows are in the first columns. For tables of
/// one width, `room` is that already.
Tensor join_rows(std::span<const Tensor> tables, const Counts& counts, const Tensor& room);

/// The `values` of each table's summed gradient, divided by the number of ranks. Here `tables` are
/// each table's columns of the joined rows.
Tensor pack_grads(std::span<const Tensor> tables, const Counts& counts,
                  std::span<const TableGrad> grads);

// On the rank that owns the rows.

/// The `values` that the requests ask for.
Tensor answer(std::span<const Tensor> tables, const Counts& counts, const Tensor& words);

/// Each table's gradient, whose parts add up in the order of the ranks. It reads `words`, which
/// have been through `answer`, and `values` where they lie. A table's `padding` row gets none.
std::vector<TableGrad> unpack_grads(std::span<const Tensor> tables, const Counts& counts,
                                    const Tensor& words, const Tensor& values,
                                    std::span<const std::optional<int64_t>> padding);

}  // namespace rowkit::exchange

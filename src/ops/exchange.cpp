#include "ops/exchange.h"

#include <algorithm>

#include "ops/bags.h"
#include "ops/lookup.h"
#include "ops/routing.h"
#include "ops/rows.h"
#include "ops/table_grad.h"
#include "rowkit/broadcast.h"

namespace rowkit::exchange {
namespace {

constexpr std::string_view kOp = "sharded lookup";

Call open_call(std::string_view op, std::span<const Tensor> tables) {
  if (tables.empty()) fail<ValueError>(op, ": there are no tables, expected at least one");
  Call call(op, "the table", tables[0], Takes::floats);
  for (const Tensor& table : tables) {
    call.expect_values("a table", table);
    call.expect_rank("table", table, 2);
  }
  return call;
}

/// The rows of one table that go to or come from one rank.
struct Part {
  size_t table;
  int64_t count;
  int64_t width;
  int64_t first_row;
  int64_t first_value;

  Tensor ids_in(const Tensor& ids) const {
    return ids.view({count}, ids.strides(), first_row * ids.strides()[0]);
  }
  Tensor rows_in(const Tensor& values) const {
    const int64_t step = size_of(values.dtype());
    return values.view({count, width}, {width * step, step}, first_value * step);
  }
  /// As many rows of a matrix, from `first` on.
  Tensor rows_at(const Tensor& matrix, int64_t first) const {
    return matrix.view({count, width}, matrix.strides(), first * matrix.strides()[0]);
  }
};

/// Where the parts lie.
struct Layout {
  Layout(const Call& call, std::span<const Tensor> tables, Counts counts) {
    if (counts.empty() || counts.size() % tables.size() != 0 || std::ranges::min(counts) < 0) {
      call.fail("counts is [", joined(counts), "], expected one for each rank and table");
    }
    for (size_t i = 0; i < counts.size(); ++i) {
      const int64_t width = tables[i % tables.size()].shape()[1];
      if (counts[i] > 0) parts.push_back({i % tables.size(), counts[i], width, rows, values});
      rows += counts[i];
      values += counts[i] * width;
      widest = std::max(widest, width);
    }
  }

  /// Those that have rows.
  std::vector<Part> parts;
  int64_t rows = 0;
  int64_t values = 0;
  int64_t widest = 0;
};

Tensor checked_ids(const Call& call, const Layout& layout, const Tensor& ids) {
  call.expect_ids("ids", ids);
  call.expect_shape("ids", ids, {layout.rows});
  return call.flat(ids);
}

Tensor checked_values(const Call& call, const Tensor& values, int64_t count) {
  call.expect_values("values", values);
  call.expect_shape("values", values, {count});
  return call.flat(values);
}

void expect_edges(const Call& call, Edges edges, size_t tables) {
  const auto are_good = [&](const std::vector<int64_t>& each) {
    return each.size() > 1 && each.size() == edges[0].size() && each[0] == 0 &&
           std::ranges::is_sorted(each);
  };
  if (edges.size() != tables || !std::ranges::all_of(edges, are_good)) {
    call.fail("expected as many edges for each table, rising from 0");
  }
}

}  // namespace

DistinctIds route_ids(const Tensor& table, const std::vector<int64_t>& edges, const Tensor& ids) {
  const Call call = open_call("lookup", {&table, 1});
  expect_edges(call, {&edges, 1}, 1);
  shape_of_rows(call, ids, table.shape()[1]);
  return route(call, ids, edges, kNoPadding);
}

DistinctIds route_features(std::span<const Tensor> tables, Edges edges,
                           std::span<const Feature> features, const FeatureBatch& batch) {
  const Call call = open_call("pooled_lookup", tables);
  expect_edges(call, edges, tables.size());
  expect_features(call, std::ssize(tables), features, batch);
  std::vector<IdSegment> segments;
  for (const FeatureBags& cut : split_bags(call, batch, std::ssize(features))) {
    const Feature& feature = features[segments.size()];
    const int64_t padding = Padding{feature.padding_idx}.resolve(call, edges[feature.table].back());
    segments.push_back({cut.id_count, feature.table, padding});
  }
  return route(call, batch.ids, segments, edges);
}

Tensor make_room(std::span<const Tensor> tables, Counts counts) {
  const Call call = open_call(kOp, tables);
  const Layout layout(call, tables, counts);
  return call.empty({layout.values + layout.widest});
}

Tensor join_rows(std::span<const Tensor> tables, Counts counts, const Tensor& room) {
  const Call call = open_call(kOp, tables);
  const Layout layout(call, tables, counts);
  const Tensor values = checked_values(call, room, layout.values + layout.widest);
  Tensor rows = call.empty({layout.rows + 1, layout.widest});
  for (const Part& part : layout.parts) {
    part.rows_at(rows, part.first_row).copy_from(part.rows_in(values));
  }
  return rows;
}

Tensor pack_grads(std::span<const Tensor> tables, Counts counts, std::span<const TableGrad> grads) {
  const Call call = open_call(kOp, tables);
  const Layout layout(call, tables, counts);
  const std::vector<SparseRows> sums = sparse_grads(tables, grads);
  const double share = static_cast<double>(tables.size()) / static_cast<double>(counts.size());
  Tensor values = call.empty({layout.values});
  // Every row that was asked for has a term, and a table's positions rise with the rank.
  std::vector<int64_t> taken(tables.size());
  for (const Part& part : layout.parts) {
    const Tensor& sum = sums[part.table].values();
    int64_t& first = taken[part.table];
    if (first + part.count > sum.shape()[0]) call.fail("a gradient has fewer rows than were sent");
    mul(part.rows_at(sum, first), share, {.out = part.rows_in(values)});
    first += part.count;
  }
  return values;
}

Tensor gather_rows(std::span<const Tensor> tables, Counts counts, const Tensor& ids) {
  const Call call = open_call(kOp, tables);
  const Layout layout(call, tables, counts);
  const Tensor asked = checked_ids(call, layout, ids);
  Tensor values = call.empty({layout.values});
  call.run([&](Backend& backend, const Stream& stream) {
    for (const Part& part : layout.parts) {
      if (part.width == 0) continue;
      const Tensor& table = tables[part.table];
      // The sender has checked them. A device whose kernels are safe on any id need not wait.
      if (call.async() != nullptr) {
        backend.gather(stream, table, part.ids_in(asked), kNoPadding, part.rows_in(values));
      } else if (!backend.try_gather(stream, table, part.ids_in(asked), kNoPadding,
                                     part.rows_in(values))) {
        call.fail<IndexError>("a rank asked for a row outside this shard's ", table.shape()[0]);
      }
    }
  });
  return values;
}

std::vector<TableGrad> unpack_grads(std::span<const Tensor> tables, Counts counts,
                                    const Tensor& ids, const Tensor& values,
                                    std::span<const std::optional<int64_t>> padding) {
  const Call call = open_call(kOp, tables);
  const Layout layout(call, tables, counts);
  const Tensor asked = checked_ids(call, layout, ids);
  const Tensor sums = checked_values(call, values, layout.values);
  if (padding.size() != tables.size()) call.fail("expected a padding entry for each table");
  std::vector<TableGrad> grads(tables.size());
  for (const Part& part : layout.parts) {
    if (part.width == 0) continue;
    const int64_t height = tables[part.table].shape()[0];
    grads[part.table] += TableGradAccess::of({part.ids_in(asked), part.rows_in(sums), height,
                                              Padding{padding[part.table]}.resolve(call, height)});
  }
  return grads;
}

}  // namespace rowkit::exchange

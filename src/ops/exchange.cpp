#include "ops/exchange.h"

#include <algorithm>

#include "ops/bags.h"
#include "ops/lookup.h"
#include "ops/partial_bags.h"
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
  int64_t words;
  int64_t first_row;
  int64_t first_value;
  int64_t first_word;

  bool has_bags() const { return words > count; }
  Tensor offsets_in(const Tensor& all) const {
    return all.view({count + 1}, all.strides(), first_word * all.strides()[0]);
  }
  Tensor ids_in(const Tensor& all) const {
    const int64_t skipped = has_bags() ? count + 1 : 0;
    return all.view({words - skipped}, all.strides(), (first_word + skipped) * all.strides()[0]);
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
  Layout(const Call& call, std::span<const Tensor> tables, const Counts& counts) {
    const size_t size = counts.rows.size();
    if (size == 0 || size % tables.size() != 0 || counts.words.size() != size) {
      call.fail("there are ", size, " counts, expected one for each rank and table");
    }
    for (size_t i = 0; i < size; ++i) {
      const size_t table = i % tables.size();
      const Part part{table,  counts.rows[i], tables[table].shape()[1], counts.words[i], rows,
                      values, words};
      if (part.count < 0 || part.words < part.count) {
        call.fail("a part has ", part.count, " rows and ", part.words, " words");
      }
      if (part.count > 0 && part.width > 0) parts.push_back(part);
      rows += part.count;
      values += part.count * part.width;
      words += part.words;
      widest = std::max(widest, part.width);
    }
  }

  /// Those that have values.
  std::vector<Part> parts;
  int64_t rows = 0;
  int64_t values = 0;
  int64_t words = 0;
  int64_t widest = 0;
};

Tensor checked_words(const Call& call, const Layout& layout, const Tensor& words) {
  call.expect_ids("words", words);
  call.expect_shape("words", words, {layout.words});
  return call.flat(words);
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

Request request_rows(const DistinctIds& distinct, const Tensor& ids) {
  std::vector<int64_t> counts(distinct.starts.size() - 1);
  for (size_t i = 0; i < counts.size(); ++i)
    counts[i] = distinct.starts[i + 1] - distinct.starts[i];
  return {distinct.rows, {counts, counts}, distinct.positions.reshape(ids.shape())};
}

}  // namespace

Request route_ids(const Tensor& table, const std::vector<int64_t>& edges, const Tensor& ids) {
  const Call call = open_call("lookup", {&table, 1});
  expect_edges(call, {&edges, 1}, 1);
  shape_of_rows(call, ids, table.shape()[1]);
  return request_rows(route(call, ids, edges, kNoPadding), ids);
}

Request route_features(std::span<const Tensor> tables, Edges edges,
                       std::span<const Feature> features, const FeatureBatch& batch,
                       bool only_rows) {
  const Call call = open_call("pooled_lookup", tables);
  expect_edges(call, edges, tables.size());
  expect_features(call, std::ssize(tables), features, batch);
  const std::vector<FeatureBags> cuts = split_bags(call, batch, std::ssize(features));
  std::vector<IdSegment> segments;
  for (const FeatureBags& cut : cuts) {
    const Feature& feature = features[segments.size()];
    const int64_t padding = Padding{feature.padding_idx}.resolve(call, edges[feature.table].back());
    segments.push_back({cut.id_count, feature.table, padding});
  }
  const DistinctIds distinct = route(call, batch.ids, segments, edges);
  if (call.device().is_cpu() && !batch.weights && !only_rows) {
    const RoutedBags routed{tables,  edges, features, cuts, segments, call.flat(batch.ids),
                            distinct};
    if (std::optional<Request> request = request_partial_sums(routed)) return *std::move(request);
  }
  return request_rows(distinct, batch.ids);
}

Tensor make_room(std::span<const Tensor> tables, const Counts& counts) {
  const Call call = open_call(kOp, tables);
  const Layout layout(call, tables, counts);
  return call.empty({layout.values + layout.widest});
}

Tensor join_rows(std::span<const Tensor> tables, const Counts& counts, const Tensor& room) {
  const Call call = open_call(kOp, tables);
  const Layout layout(call, tables, counts);
  const Tensor values = checked_values(call, room, layout.values + layout.widest);
  Tensor rows = call.empty({layout.rows + 1, layout.widest});
  for (const Part& part : layout.parts) {
    part.rows_at(rows, part.first_row).copy_from(part.rows_in(values));
  }
  return rows;
}

Tensor pack_grads(std::span<const Tensor> tables, const Counts& counts,
                  std::span<const TableGrad> grads) {
  const Call call = open_call(kOp, tables);
  const Layout layout(call, tables, counts);
  const std::vector<SparseRows> sums = sparse_grads(tables, grads);
  const double share = static_cast<double>(tables.size()) / static_cast<double>(counts.rows.size());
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

Tensor answer(std::span<const Tensor> tables, const Counts& counts, const Tensor& words) {
  const Call call = open_call(kOp, tables);
  const Layout layout(call, tables, counts);
  const Tensor asked = checked_words(call, layout, words);
  Tensor values = call.empty({layout.values});
  // The senders have checked them, so a device need not be waited for.
  const TrustedIds trusted;
  for (const Part& part : layout.parts) {
    const Tensor& table = tables[part.table];
    const Tensor ids = part.ids_in(asked);
    const Tensor rows = part.rows_in(values);
    if (part.has_bags()) {
      pooled_lookup(table, ids, part.offsets_in(asked), {.out = rows});
    } else {
      lookup(table, ids, {.out = rows});
    }
  }
  return values;
}

std::vector<TableGrad> unpack_grads(std::span<const Tensor> tables, const Counts& counts,
                                    const Tensor& words, const Tensor& values,
                                    std::span<const std::optional<int64_t>> padding) {
  const Call call = open_call(kOp, tables);
  const Layout layout(call, tables, counts);
  const Tensor asked = checked_words(call, layout, words);
  const Tensor sums = checked_values(call, values, layout.values);
  if (padding.size() != tables.size()) call.fail("expected a padding entry for each table");
  std::vector<TableGrad> grads(tables.size());
  for (const Part& part : layout.parts) {
    const Tensor& table = tables[part.table];
    const Tensor ids = part.ids_in(asked);
    const Tensor rows = part.rows_in(sums);
    const int64_t height = table.shape()[0];
    const Feature summed;
    grads[part.table] +=
        part.has_bags()
            ? pool_features_grad(rows, {&table, 1}, {&summed, 1}, {ids, part.offsets_in(asked)})[0]
            : TableGradAccess::of(
                  {ids, rows, height, Padding{padding[part.table]}.resolve(call, height)});
  }
  return grads;
}

}  // namespace rowkit::exchange

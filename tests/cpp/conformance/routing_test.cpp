#include "ops/routing.h"

#include <algorithm>
#include <map>

#include "conformance/conformance.h"

namespace rowkit::test {
namespace {

using List = std::vector<int64_t>;

Call open_call() { return {"lookup", "table", Conformance::ones({1, 1}), Takes::floats}; }

/// What `route` should give, from an ordered map.
void expect_routes(const Array& ids, const std::vector<IdSegment>& segments,
                   const std::vector<List>& edges) {
  using Key = std::pair<int64_t, int64_t>;
  const int64_t tables = std::ssize(edges);
  const Key last{(std::ssize(edges[0]) - 1) * tables, 0};
  std::vector<Key> keys;
  for (const auto& [count, table, padding] : segments) {
    for (int64_t i = 0; i < count; ++i) {
      const auto id = static_cast<int64_t>(ids.values[keys.size()]);
      const auto edge = std::ranges::upper_bound(edges[table], id) - 1;
      const Key key{(edge - edges[table].begin()) * tables + table, id - *edge};
      keys.push_back(id == padding ? last : key);
    }
  }
  std::map<Key, int64_t> places{{last, 0}};
  for (const Key& key : keys) places[key] = 0;
  List rows;
  for (auto& [key, place] : places) {
    place = std::ssize(rows);
    if (key != last) rows.push_back(key.second);
  }
  List positions(keys.size());
  std::ranges::transform(keys, positions.begin(), [&](const Key& key) { return places[key]; });
  List starts;
  for (int64_t i = 0; i <= last.first; ++i) starts.push_back(places.lower_bound({i, 0})->second);

  const DistinctIds got = route(open_call(), Conformance::put(ids), segments, edges);
  EXPECT_EQ(got.rows.to_vector<int64_t>(), rows);
  EXPECT_EQ(got.positions.to_vector<int64_t>(), positions);
  EXPECT_EQ(got.starts, starts);
}

CONFORMANCE_SUITE(Routing, .over = Over::float32);

TEST_P(Routing, AsksEachShardForItsDistinctRows) {
  const List edges = shard_edges(open_call(), List{4, 6});
  const DistinctIds got = route(open_call(), ids({7, 1, 7, 4}), edges, kNoPadding);
  EXPECT_EQ(got.rows.to_vector<int64_t>(), (List{1, 0, 3}));
  EXPECT_EQ(got.starts, (List{0, 1, 3}));
  EXPECT_EQ(got.positions.to_vector<int64_t>(), (List{2, 0, 2, 1}));
}

TEST_P(Routing, NeverAsksForPadding) {
  for (const int64_t padding : {7, 99}) {
    const DistinctIds got = route(open_call(), ids({padding, 1, padding}), {0, 4, 10}, padding);
    EXPECT_EQ(got.rows.to_vector<int64_t>(), List{1});
    EXPECT_EQ(got.positions.to_vector<int64_t>(), (List{1, 0, 1}));
  }
  const DistinctIds got = route(open_call(), ids({5, 5}), {0, 0}, 5);
  EXPECT_EQ(got.positions.to_vector<int64_t>(), (List{0, 0}));
}

TEST_P(Routing, RandomTablesAndShards) {
  for (int round = 0; round < 60; ++round) {
    const int64_t shards = random().between(1, 4);
    std::vector<List> edges(random().between(1, 4));
    for (List& table : edges) {
      const int64_t most = random().pick(List{2, 50, 100000, int64_t{1} << 50});
      table = {0};
      for (int64_t i = 0; i < shards; ++i) table.push_back(table.back() + random().below(most));
      ++table.back();
    }
    Array all{DType::int64, {}, {}};
    std::vector<IdSegment> segments(random().between(1, 6));
    for (auto& [count, table, padding] : segments) {
      count = random().below(random().pick(List{2, 20, 3000}));
      table = random().below(std::ssize(edges));
      const Array some = random().ids({count}, edges[table].back(), random().pick(kIdOrders));
      if (count > 0 && random().one_in(2)) padding = static_cast<int64_t>(some.values[0]);
      all.values.insert(all.values.end(), some.values.begin(), some.values.end());
    }
    all.shape = {std::ssize(all.values)};
    const bool fits = std::ranges::all_of(all.values, [](double id) { return id < 0x1p31; });
    if (fits && random().one_in(2)) all.dtype = DType::int32;
    expect_routes(all, segments, edges);
  }
}

TEST_P(Routing, RefusesABadIdByItsPlace) {
  const std::vector<List> edges{{0, 4, 10}, {0, 2, 3}};
  const std::vector<IdSegment> segments{{2, 0}, {2, 1}};
  EXPECT_REFUSED(IndexError, route(open_call(), ids({9, 1, 2, 3}), segments, edges),
                 "lookup: ids[3] is 3, outside the table's 3 rows");
  EXPECT_REFUSED(IndexError, route(open_call(), ids({0, -1}), edges[0], kNoPadding),
                 "ids[1] is -1");
  EXPECT_REFUSED(TypeError, route(open_call(), ones({2}), edges[0], kNoPadding), "ids is float32");
  EXPECT_REFUSED(ValueError, shard_edges(open_call(), List{4, -1}), "[4, -1]");
}

}  // namespace
}  // namespace rowkit::test

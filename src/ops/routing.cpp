#include "ops/routing.h"

#include <limits>
#include <utility>

#include "ops/rows.h"

namespace rowkit {

std::vector<int64_t> shard_edges(const Call& call, std::span<const int64_t> sections) {
  if (sections.empty()) call.fail("there are no shards, expected at least one");
  std::vector<int64_t> edges{0};
  for (const int64_t height : sections) {
    if (height < 0 || height > std::numeric_limits<int64_t>::max() - edges.back()) {
      call.fail("the shards have [", joined(sections),
                "] rows, expected 0 or more each, and fewer than 2^63 in all");
    }
    edges.push_back(edges.back() + height);
  }
  return edges;
}

DistinctIds route(const Call& call, const Tensor& ids, std::span<const IdSegment> segments,
                  std::span<const std::vector<int64_t>> edges) {
  const ShardedIds batch{IdList::whole(call, "ids", ids).ids, segments, edges};
  if (ids.size() == 0) {
    const Tensor none = Tensor::empty({0}, DType::int64, call.device());
    return {none, none, std::vector<int64_t>(batch.shards() * batch.tables() + 1)};
  }
  std::optional<DistinctIds> found = call.run(
      [&](Backend& backend, const Stream& stream) { return backend.find_distinct(stream, batch); });
  if (found) return *std::move(found);

  const Dims& strides = batch.ids.strides();
  for (int64_t first = 0; const auto& [count, table, padding] : segments) {
    const IdList list{"ids", ids, first, batch.ids.view({count}, strides, first * strides[0])};
    list.check_at_once(call, edges[table].back(), padding);
    first += count;
  }
  call.fail<IndexError>("ids changed during the call");
}

DistinctIds route(const Call& call, const Tensor& ids, const std::vector<int64_t>& edges,
                  int64_t padding) {
  const IdSegment all{ids.size(), 0, padding};
  return route(call, ids, {&all, 1}, {&edges, 1});
}

}  // namespace rowkit

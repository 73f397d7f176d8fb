// The distinct ids of sharded tables. A row's key is its place when the parts of all the tables are
// laid end to end, in the order of (shard, table). Padding has the next key, and bad ids the last.
#include "backends/cuda/intervals.cuh"
#include "backends/cuda/sorted_keys.cuh"

namespace rowkit::cuda {
namespace {

struct Segment {
  int64_t begin;
  int64_t end;
  int64_t table;
  IdBounds bounds;
  Intervals shards;
};

template <class Key>
ROWKIT_KERNEL void route_kernel(const __grid_constant__ Layers<Segment> segments, Integers ids,
                                Intervals parts, int64_t tables, Pairs<Key> pairs) {
  const Segment& segment = segments.items[blockIdx.y];
  for (int64_t i = segment.begin + thread_index(); i < segment.end; i += thread_count()) {
    const int64_t id = ids[i];
    int64_t key = parts.end() + (is_bad(segment.bounds, id) ? 1 : 0);
    if (names_row(segment.bounds, id)) {
      const int64_t shard = segment.shards.holding(id);
      key = parts.offsets[shard * tables + segment.table] + id - segment.shards.offsets[shard];
    }
    pairs.keys[i] = static_cast<Key>(key);
    pairs.values[i] = static_cast<uint32_t>(i);
  }
}

/// Writes the number of runs below each of the parts' offsets, and then whether an id is bad.
ROWKIT_KERNEL void part_starts_kernel(const SortedKeys sorted, Intervals parts, int64_t* starts) {
  for (int64_t part = thread_index(); part <= parts.count; part += thread_count()) {
    starts[part] =
        sorted.count_while([&](int32_t start) { return sorted.keys[start] < parts.offsets[part]; });
    if (part == parts.count) starts[part + 1] = sorted.keys[sorted.size - 1] > parts.end() ? 1 : 0;
  }
}

ROWKIT_KERNEL void positions_kernel(const SortedKeys sorted, Intervals parts, int64_t* rows,
                                    int64_t* positions) {
  for (int64_t i = thread_index(); i < sorted.size; i += thread_count()) {
    const int64_t run = positions[sorted.slots[i]] = sorted.run_at(i);
    const int64_t key = sorted.keys[i];
    if (sorted.starts[run] == i && key < parts.end()) {
      rows[run] = key - parts.offsets[parts.holding(key)];
    }
  }
}

}  // namespace

std::optional<DistinctIds> find_distinct(const Queue& queue, const ShardedIds& batch) {
  const int64_t shards = batch.shards();
  const int64_t part_count = shards * batch.tables();
  // The parts' offsets, then each table's edges.
  std::vector<int64_t> offsets{0};
  for (int64_t shard = 0; shard < shards; ++shard) {
    for (const std::vector<int64_t>& edges : batch.edges) {
      const int64_t height = edges[shard + 1] - edges[shard];
      if (height >= std::numeric_limits<int64_t>::max() - offsets.back()) {
        fail<DeviceError>("the tables have too many rows, expected fewer than 2^63 - 1 in all");
      }
      offsets.push_back(offsets.back() + height);
    }
  }
  const int bits = std::bit_width(static_cast<uint64_t>(offsets.back() + 1));
  for (const auto& edges : batch.edges) offsets.insert(offsets.end(), edges.begin(), edges.end());
  Workspace workspace(queue);
  const Intervals parts{workspace.copy_of(offsets), part_count};

  std::vector<Segment> segments;
  int64_t longest = 0;
  for (int64_t begin = 0; const auto& [count, table, padding] : batch.segments) {
    const Intervals edges{parts.offsets + part_count + 1 + table * (shards + 1), shards};
    segments.push_back({begin, begin + count, table, {batch.edges[table].back(), padding}, edges});
    longest = std::max(longest, count);
    begin += count;
  }
  const SortedKeys sorted =
      sort_keys(queue, workspace, batch.ids.size(), bits, [&]<class Key>(Pairs<Key> pairs) {
        launch_layers(queue, route_kernel<Key>, segments, longest, Integers::of(batch.ids), parts,
                      batch.tables(), pairs);
      });

  std::vector<int64_t> starts(part_count + 2);
  auto* device_starts = workspace.array<int64_t>(std::ssize(starts));
  launch(queue, part_starts_kernel, grid_for(queue, part_count + 1), sorted, parts, device_starts);
  queue.download(starts.data(), device_starts, std::ssize(starts) * int64_t{sizeof(int64_t)});
  if (starts.back() != 0) return std::nullopt;
  starts.pop_back();

  const Tensor rows = Tensor::empty({starts.back()}, DType::int64, queue.device());
  const Tensor positions = Tensor::empty({sorted.size}, DType::int64, queue.device());
  launch(queue, positions_kernel, grid_for(queue, sorted.size), sorted, parts, rows.data<int64_t>(),
         positions.data<int64_t>());
  return DistinctIds{rows, positions, std::move(starts)};
}

}  // namespace rowkit::cuda

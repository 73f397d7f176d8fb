#include "backends/cpu/group.h"

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>
#include <span>
#include <utility>

#include "core/layout.h"
#include "core/parallel.h"

namespace rowkit::cpu {
namespace {

__extension__ using WideKey = unsigned __int128;

int bits_for(int64_t count) {
  return static_cast<int>(std::bit_width(static_cast<uint64_t>(count - 1)));
}

/// A stable sort on bits [shift, shift + bits). Returns whichever buffer holds the result.
template <class Key>
Key* radix_sort(Key* keys, Key* spare, int64_t count, int shift, int bits) {
  constexpr int kWidestDigit = 12;
  // A digit with many more values than there are keys would spend its time on the counters.
  const int passes = static_cast<int>(ceil_div(bits, std::clamp(bits_for(count), 4, kWidestDigit)));
  const int digit_bits = static_cast<int>(ceil_div(bits, passes));
  const size_t mask = (size_t{1} << digit_bits) - 1;
  std::array<int64_t, size_t{1} << kWidestDigit> counters;
  const std::span places(counters.data(), mask + 1);
  for (int pass = 0; pass < passes; ++pass, shift += digit_bits) {
    const auto digit = [=](Key key) { return static_cast<size_t>(key >> shift) & mask; };
    std::ranges::fill(places, 0);
    for (int64_t i = 0; i < count; ++i) ++places[digit(keys[i])];
    std::exclusive_scan(places.begin(), places.end(), places.begin(), int64_t{0});
    for (int64_t i = 0; i < count; ++i) {
      const Key key = keys[i];
      spare[places[digit(key)]++] = key;
    }
    std::swap(keys, spare);
  }
  return keys;
}

/// The ids in [low, high). A key is an id, less `low`, above its source.
template <class Key, class Id>
Runs group_range(const TermList& list, std::span<const Id> ids, int64_t low, int64_t high,
                 int64_t capacity) {
  const int source_bits = bits_for(list.source_count());
  const auto span = static_cast<uint64_t>(high - low);
  const int64_t padding = list.padding();

  // Which ids are in range is as good as random, so this loop and the last one do not branch on
  // data.
  const Scratch<Key> first(capacity + 1);
  Key* keys = first.data();
  int64_t count = 0;
  const auto select = [&](const auto& source_of) {
    for (size_t i = 0; i < ids.size(); ++i) {
      const auto offset = static_cast<uint64_t>(ids[i] - low);
      keys[count] = static_cast<Key>(static_cast<Key>(offset) << source_bits | source_of(i));
      count += static_cast<int>(offset < span) & static_cast<int>(ids[i] != padding);
    }
  };
  if (const uint64_t* sources = list.source_of_each_id()) {
    select([=](size_t i) { return sources[i]; });
  } else {
    select([](size_t i) { return i; });
  }

  Scratch<Key> second;
  if (!std::is_sorted(keys, keys + count)) {
    second = Scratch<Key>(count);
    keys = radix_sort(keys, second.data(), count, source_bits, bits_for(high - low));
  }

  const int64_t most_runs = std::min(count, high - low) + 1;
  Runs runs{0, Scratch<int64_t>(most_runs), Scratch<int64_t>(most_runs), Scratch<TermRef>(count)};
  int64_t* rows = runs.rows.data();
  int64_t* starts = runs.starts.data();
  TermRef* terms = runs.terms.data();
  const uint64_t source_mask = (uint64_t{1} << source_bits) - 1;
  int64_t run = 0;
  int64_t previous = -1;
  for (int64_t i = 0; i < count; ++i) {
    const int64_t row = low + static_cast<int64_t>(keys[i] >> source_bits);
    const uint64_t starts_run = row != previous ? 1 : 0;
    terms[i] = (static_cast<uint64_t>(keys[i]) & source_mask) * 2 + starts_run;
    rows[run] = row;
    starts[run] = i;
    run += static_cast<int64_t>(starts_run);
    previous = row;
  }
  starts[run] = count;
  runs.count = run;
  return runs;
}

/// Edges of ranges that hold about as many ids each, from a sample.
template <class Id>
std::vector<int64_t> balanced_edges(std::span<const Id> ids, int64_t height, int threads) {
  constexpr size_t kSamplesPerRange = 64;
  std::vector<int64_t> edges{0};
  if (threads > 1) {
    std::vector<int64_t> sample(kSamplesPerRange * static_cast<size_t>(threads));
    for (size_t i = 0; i < sample.size(); ++i) sample[i] = ids[i * ids.size() / sample.size()];
    std::ranges::sort(sample);
    for (size_t i = kSamplesPerRange; i < sample.size(); i += kSamplesPerRange) {
      if (sample[i] > edges.back() && sample[i] < height) edges.push_back(sample[i]);
    }
  }
  edges.push_back(height);
  return edges;
}

template <class Id>
std::vector<Runs> group(const TermList& list, int threads) {
  const std::span ids(list.ids().data<const Id>(), static_cast<size_t>(list.ids().size()));
  const std::vector<int64_t> edges = balanced_edges(ids, list.height(), threads);
  std::vector<Runs> ranges(edges.size() - 1);
  run_shares(static_cast<int>(ranges.size()), [&](size_t i) {
    const int64_t low = edges[i];
    const int64_t high = edges[i + 1];
    // With many ranges, room for every id in each would outgrow the batch.
    constexpr size_t kFewRanges = 4;
    const int64_t capacity =
        ranges.size() <= kFewRanges
            ? std::ssize(ids)
            : std::ranges::count_if(ids, [=](Id id) { return id >= low && id < high; });
    const int bits = bits_for(high - low) + bits_for(list.source_count());
    ranges[i] = bits < 32   ? group_range<uint32_t>(list, ids, low, high, capacity)
                : bits < 64 ? group_range<uint64_t>(list, ids, low, high, capacity)
                            : group_range<WideKey>(list, ids, low, high, capacity);
  });
  return ranges;
}

}  // namespace

std::vector<Runs> group_ids(const TermList& terms, int threads) {
  if (terms.height() == 0) return {};
  return terms.ids().dtype() == DType::int32 ? group<int32_t>(terms, threads)
                                             : group<int64_t>(terms, threads);
}

}  // namespace rowkit::cpu

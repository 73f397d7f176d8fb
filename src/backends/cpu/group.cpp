#include "backends/cpu/group.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <span>
#include <utility>

#include "backends/cpu/id_ranges.h"
#include "core/layout.h"

namespace rowkit::cpu {
namespace {

/// For hashed ids, and for more ids than 32 bits can count.
__extension__ using WideKey = unsigned __int128;

/// A stable sort on bits [shift, shift + bits). Returns whichever buffer holds the result.
template <class Key>
Key* radix_sort(Key* keys, Key* spare, int64_t count, int shift, int bits) {
  using Counter = std::conditional_t<sizeof(Key) <= 8, uint32_t, int64_t>;
  constexpr int kWidestDigit = 12;
  // A digit with many more values than there are keys would spend its time on the counters.
  const int passes =
      static_cast<int>(ceil_div(bits, std::clamp(bits_for(count) - 1, 4, kWidestDigit)));
  const int digit_bits = static_cast<int>(ceil_div(bits, passes));
  const size_t mask = (size_t{1} << digit_bits) - 1;
  std::array<Counter, size_t{1} << kWidestDigit> counters;
  const std::span places(counters.data(), mask + 1);
  for (int pass = 0; pass < passes; ++pass, shift += digit_bits) {
    const auto digit = [=](Key key) { return static_cast<size_t>(key >> shift) & mask; };
    std::ranges::fill(places, 0);
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; ++i) ++places[digit(keys[i])];
    std::exclusive_scan(places.begin(), places.end(), places.begin(), Counter{0});
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; ++i) {
      const Key key = keys[i];
      spare[places[digit(key)]++] = key;
    }
    std::swap(keys, spare);
  }
  return keys;
}

/// The vector kernels compare each key with the one before, so they take whole groups from 1 on.
template <class Key>
int64_t end_of_groups(int64_t count) {
  return sizeof(Key) > 8 || count == 0 ? std::min<int64_t>(count, 1)
                                       : 1 + (count - 1) / kKeyGroup * kKeyGroup;
}

template <class Key>
Runs find_runs(const KeyRange& range, const KeyKernels& kernels, const Key* keys, int64_t count) {
  const int64_t room = std::min(count, range.high - range.low) + kKeyGroup;
  Runs runs{0, Scratch<int64_t>(room), Scratch<int64_t>(room), Scratch<TermRef>(count)};
  const int bits = range.source_bits;
  int64_t run = 0;
  const auto visit = [&](int64_t i) {
    const bool starts = i == 0 || keys[i] >> bits != keys[i - 1] >> bits;
    const uint64_t source = static_cast<uint64_t>(keys[i]) & ((uint64_t{1} << bits) - 1);
    runs.terms[i] = source * 2 + static_cast<uint64_t>(starts);
    runs.rows[run] = range.low + static_cast<int64_t>(keys[i] >> bits);
    runs.starts[run] = i;
    run += static_cast<int64_t>(starts);
  };
  const int64_t grouped = end_of_groups<Key>(count);
  if (count > 0) visit(0);
  run += kernels.find_runs(range, keys, 1, grouped,
                           {&runs.rows[run], &runs.starts[run], runs.terms.data()});
  for (int64_t i = grouped; i < count; ++i) visit(i);
  runs.starts[run] = count;
  runs.count = run;
  return runs;
}

template <class Key>
Runs group(const TermList& list, const KeyRange& range, int64_t ranges) {
  const Tensor& ids = list.ids();
  // Room for every id in each of many ranges would outgrow the batch, so it grows as needed.
  int64_t room = std::min(ids.size(), 2 * ids.size() / ranges + kSelectChunk);
  Scratch<Key> selected(room + kKeyGroup);
  int64_t count = 0;
  for (int64_t begin = 0; begin < ids.size(); begin += kSelectChunk) {
    const int64_t end = std::min(begin + kSelectChunk, ids.size());
    if (count + end - begin > room) {
      room = std::min(2 * room, ids.size());
      Scratch<Key> larger(room + kKeyGroup);
      std::copy_n(selected.data(), count, larger.data());
      selected = std::move(larger);
    }
    count += select_keys(list, range, begin, end, &selected[count]);
  }

  const KeyKernels kernels = key_kernels(ids.dtype(), sizeof(Key));
  Key* keys = selected.data();
  const int64_t grouped = end_of_groups<Key>(count);
  Scratch<Key> spare;
  if (count > 1 &&
      !(kernels.never_fall(keys, 1, grouped) && std::is_sorted(keys + grouped - 1, keys + count))) {
    spare = Scratch<Key>(count);
    keys =
        radix_sort(keys, spare.data(), count, range.source_bits, bits_for(range.high - range.low));
  }
  return find_runs(range, kernels, keys, count);
}

}  // namespace

Runs group_ids(const TermList& list, const KeyRange& range, int64_t ranges) {
  const int bits = bits_for(range.high - range.low) + range.source_bits;
  if (bits >= 64 || !std::in_range<uint32_t>(list.ids().size()))
    return group<WideKey>(list, range, ranges);
  return bits < 32 ? group<uint32_t>(list, range, ranges) : group<uint64_t>(list, range, ranges);
}

}  // namespace rowkit::cpu

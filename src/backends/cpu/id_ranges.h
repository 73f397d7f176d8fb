// Shares a list of terms among threads by id, so that each row has one owner.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <vector>

#include "backends/cpu/simd/keys.h"
#include "backends/cpu/table_rows.h"
#include "backends/cpu/term_list.h"

namespace rowkit::cpu {

/// Enough to tell `count` values apart.
inline int bits_for(int64_t count) {
  return static_cast<int>(std::bit_width(static_cast<uint64_t>(count - 1)));
}

/// Up to `threads` consecutive ranges that cover the table, with about as many ids in each.
std::vector<KeyRange> split_ids(const TermList& list, int threads);

inline constexpr int64_t kSelectChunk = 1024;

/// Writes a key for each id at [begin, end) that is in the range, in order, and returns how many.
/// It takes at most kSelectChunk ids, and may overwrite kKeyGroup keys past the last.
template <class Key>
int64_t select_keys(const TermList& list, const KeyRange& range, int64_t begin, int64_t end,
                    Key* keys) {
  const DType id_dtype = list.ids().dtype();
  std::array<uint64_t, kSelectChunk + kSourceOvershoot> buffer;
  const uint64_t* sources = list.list_sources(begin, end, buffer.data());
  int64_t count = 0;
  int64_t i = begin;
  if constexpr (sizeof(Key) <= 8) {
    i += (end - begin) / kKeyGroup * kKeyGroup;
    count = key_kernels(id_dtype, sizeof(Key)).select(range, begin, i, sources, keys);
  }
  for (; i < end; ++i) {
    const int64_t id = id_at(range.ids, id_dtype, i);
    const uint64_t source = sources == nullptr ? static_cast<uint64_t>(i) : sources[i - begin];

    keys[count] = static_cast<Key>(static_cast<Key>(id - range.low) << range.source_bits | source);
    count += static_cast<int>(id >= range.low) & static_cast<int>(id < range.high) &
             static_cast<int>(id != range.padding);
  }
  return count;
}

}  // namespace rowkit::cpu

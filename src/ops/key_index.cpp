#include "ops/key_index.h"

#include <algorithm>
#include <bit>

#include "core/parallel.h"

namespace rowkit {
namespace {

constexpr int64_t kAhead = 24;
/// What finding one key costs, in bytes moved.
constexpr int64_t kProbeCost = 256;

/// Calls `visit(i)` for each key in [begin, end), and prefetches the slots of later ones.
template <class Key, class Visit>
void for_each_key(const KeySlots& table, const Key* keys, int64_t begin, int64_t end,
                  const Visit& visit) {
  for (int64_t i = begin; i < end; ++i) {
    if (i + kAhead < end) __builtin_prefetch(&table.slots[table.home_of(keys[i + kAhead])]);
    visit(i);
  }
}

}  // namespace

KeyIndex::KeyIndex(const Tensor& keys, Device device) {
  const auto slots =
      static_cast<int64_t>(std::bit_ceil(2 * static_cast<uint64_t>(keys.size()) + 1));
  host_memory_ = Tensor::empty({slots, 2}, DType::int64);
  host_ = {host_memory_.data<KeySlot>(), slots - 1, keys.size()};
  std::fill_n(host_.slots, slots, KeySlot{kVacant, kVacant});
  const Tensor host_keys = keys.to({});
  const auto* key = host_keys.data<const int64_t>();
  for_each_key(host_, key, 0, keys.size(), [&](int64_t i) {
    KeySlot& slot = host_.slot_of(key[i]);
    if (slot.key == kVacant) slot = {key[i], i};
  });
  device_memory_ = host_memory_.to(device);
  // Later lookups may come on other streams.
  synchronize(device);
}

std::optional<int64_t> KeyIndex::translate(const Tensor& ids, int64_t padding,
                                           int64_t* positions) const {
  const int64_t count = ids.size();
  parallel_ranges(count, threads_for(count * kProbeCost), [&](int64_t begin, int64_t end) {
    const auto translate_all = [&, table = host_](const auto* id) {
      for_each_key(table, id, begin, end,
                   [&](int64_t i) { positions[i] = table.position_of(id[i], padding); });
    };
    if (ids.dtype() == DType::int32) return translate_all(ids.data<const int32_t>());
    translate_all(ids.data<const int64_t>());
  });
  const int64_t missing = std::find(positions, positions + count, kVacant) - positions;
  return missing == count ? std::nullopt : std::optional(missing);
}

}  // namespace rowkit

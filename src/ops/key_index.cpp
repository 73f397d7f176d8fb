#include "ops/key_index.h"

#include <algorithm>
#include <bit>

#include "core/hash.h"
#include "core/parallel.h"

namespace rowkit {
namespace {

constexpr int64_t kAhead = 24;
/// What finding one key costs, in bytes moved.
constexpr int64_t kProbeCost = 256;

}  // namespace

KeyIndex::KeyIndex(std::span<const int64_t> keys)
    : key_count_(std::ssize(keys)),
      mask_(static_cast<int64_t>(std::bit_ceil(2 * keys.size() + 1)) - 1),
      slots_(mask_ + 1) {
  std::fill_n(slots_.data(), mask_ + 1, Slot{kVacant, kVacant});
  const int64_t* key = keys.data();
  for (int64_t i = 0; i < key_count_; ++i) {
    if (i + kAhead < key_count_) __builtin_prefetch(&slots_[home_of(key[i + kAhead])]);
    Slot& slot = slot_of(key[i]);
    if (slot.key == kVacant) slot = {key[i], i};
  }
}

int64_t KeyIndex::home_of(int64_t key) const {
  return static_cast<int64_t>(mix(static_cast<uint64_t>(key))) & mask_;
}

KeyIndex::Slot& KeyIndex::slot_of(int64_t key) const {
  int64_t i = home_of(key);
  while (slots_[i].key != key && slots_[i].key != kVacant) i = (i + 1) & mask_;
  return slots_[i];
}

template <class Id>
void KeyIndex::translate_range(const Id* ids, int64_t begin, int64_t end, int64_t padding,
                               int64_t* positions) const {
  for (int64_t i = begin; i < end; ++i) {
    if (i + kAhead < end) __builtin_prefetch(&slots_[home_of(ids[i + kAhead])]);
    positions[i] = ids[i] == padding ? key_count_ : slot_of(ids[i]).position;
  }
}

std::optional<int64_t> KeyIndex::translate(const Tensor& ids, int64_t padding,
                                           int64_t* positions) const {
  const int64_t count = ids.size();
  parallel_ranges(count, threads_for(count * kProbeCost), [&](int64_t begin, int64_t end) {
    if (ids.dtype() == DType::int32) {
      translate_range(ids.data<int32_t>(), begin, end, padding, positions);
    } else {
      translate_range(ids.data<int64_t>(), begin, end, padding, positions);
    }
  });
  const int64_t missing = std::find(positions, positions + count, kVacant) - positions;
  return missing == count ? std::nullopt : std::optional(missing);
}

}  // namespace rowkit

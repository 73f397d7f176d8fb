// The hash table of a keyed table's rows, as the host and a device both search it.
#pragma once

#include <cstdint>

#include "core/hash.h"

namespace rowkit {

/// Both the key and the position of an empty slot, and so what a missing key finds.
inline constexpr int64_t kVacant = -1;

struct KeySlot {
  int64_t key;
  int64_t position;
};

struct KeySlots {
  KeySlot* slots;
  /// The number of slots, a power of two, less one.
  int64_t mask;
  int64_t key_count;

  constexpr int64_t home_of(int64_t key) const {
    return static_cast<int64_t>(mix(static_cast<uint64_t>(key))) & mask;
  }

  /// The slot that holds `key`, or the vacant one where it would go.
  constexpr KeySlot& slot_of(int64_t key) const {
    int64_t i = home_of(key);
    while (slots[i].key != key && slots[i].key != kVacant) i = (i + 1) & mask;
    return slots[i];
  }

  /// `key_count` for the padding id, if that is not negative.
  constexpr int64_t position_of(int64_t id, int64_t padding) const {
    return id == padding && id >= 0 ? key_count : slot_of(id).position;
  }
};

}  // namespace rowkit

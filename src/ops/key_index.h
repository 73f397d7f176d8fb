#pragma once

#include <cstdint>
#include <optional>

#include "core/key_slots.h"
#include "rowkit/tensor.h"

namespace rowkit {

/// Finds the first position of each key in a list. A flat table, because a batch of ids can then
/// prefetch its slots, and a device can search a copy; the standard containers allow neither.
class KeyIndex {
 public:
  /// Built on the host, from int64 keys of which none is negative. `device` gets a copy.
  KeyIndex(const Tensor& keys, Device device);

  /// Writes the position of each of the contiguous host `ids`, as `KeySlots::position_of` gives it.
  /// Returns the place in `ids` of the first that is missing, if one is.
  std::optional<int64_t> translate(const Tensor& ids, int64_t padding, int64_t* positions) const;

  KeySlots on_device() const {
    return {device_memory_.data<KeySlot>(), host_.mask, host_.key_count};
  }

 private:
  Tensor host_memory_;
  Tensor device_memory_;
  KeySlots host_;
};

}  // namespace rowkit

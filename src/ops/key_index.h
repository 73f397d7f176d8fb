#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "core/memory.h"
#include "rowkit/tensor.h"

namespace rowkit {

/// Finds the first position of each key in a list, on the host. A flat table, because a batch of
/// ids can then prefetch its slots, which the standard containers do not allow.
class KeyIndex {
 public:
  /// No key is negative.
  explicit KeyIndex(std::span<const int64_t> keys);

  /// Writes the position of each of the contiguous `ids`, or the number of keys for `padding`.
  /// Returns the place in `ids` of the first that is missing, if one is.
  std::optional<int64_t> translate(const Tensor& ids, int64_t padding, int64_t* positions) const;

 private:
  struct Slot {
    int64_t key;
    int64_t position;
  };
  static constexpr int64_t kVacant = -1;

  int64_t home_of(int64_t key) const;
  /// The slot that holds `key`, or the vacant one where it would go.
  Slot& slot_of(int64_t key) const;
  template <class Id>
  void translate_range(const Id* ids, int64_t begin, int64_t end, int64_t padding,
                       int64_t* positions) const;

  int64_t key_count_;
  /// The number of slots, a power of two, less one.
  int64_t mask_;
  Scratch<Slot> slots_;
};

}  // namespace rowkit

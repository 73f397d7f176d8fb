#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "backends/cpu/blocks.h"
#include "backends/cpu/copy_plan.h"

namespace rowkit::cpu {

/// Copies a block between two operands, either of which may be a contiguous run instead.
class BlockCopy {
 public:
  static constexpr std::optional<Slot> kRun{};

  BlockCopy(const Blocking& blocking, std::optional<Slot> to, std::optional<Slot> from)
      : blocking_(blocking), to_(to), from_(from) {}

  void operator()(std::byte* to, Run from, uint32_t short_axes);

 private:
  CopyPlan::Loops joined_loops(uint32_t short_axes) const;

  const Blocking& blocking_;
  std::optional<Slot> to_;
  std::optional<Slot> from_;
  /// Whole blocks and short ones may come in turns.
  std::optional<CopyPlan> for_whole_;
  std::optional<CopyPlan> for_short_;
  uint32_t planned_short_axes_ = 0;
};

}  // namespace rowkit::cpu

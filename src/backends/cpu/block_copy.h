#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "backends/cpu/blocks.h"
#include "backends/cpu/simd/move.h"
#include "backends/cpu/simd/rearrange.h"

namespace rowkit::cpu {

/// Copies a block between two operands, either of which may be a contiguous run instead.
class BlockCopy {
 public:
  static constexpr std::optional<Slot> kRun{};

  BlockCopy(const Blocking& blocking, std::optional<Slot> to, std::optional<Slot> from)
      : blocking_(blocking), to_(to), from_(from) {}

  void operator()(std::byte* to, Run from, uint32_t short_axes);

 private:
  struct Loop {
    int64_t extent;
    int64_t to_stride;
    int64_t from_stride;
  };
  /// Innermost first.
  using Loops = PerDimension<Loop, 2 * kMaxRank>;

  Loops joined_loops(uint32_t short_axes) const;
  /// Each gives a kernel some of the loops, and keeps the others. All but the last may decline.
  bool plan_picks(const Loops& loops);
  bool plan_transposition(const Loops& loops);
  void plan_pieces(const Loops& loops);
  void run(int loops, std::byte* to, Run from) const;

  const Blocking& blocking_;
  std::optional<Slot> to_;
  std::optional<Slot> from_;
  std::optional<uint32_t> planned_for_;
  /// The loops round the kernel.
  Loops loops_;
  enum class Kernel : uint8_t { pick, transpose, move } kernel_ = Kernel::move;
  Picks picks_;
  Picker picker_{};
  Transpose transpose_ = nullptr;
  std::vector<int64_t> from_rows_;
  std::vector<int64_t> to_rows_;
  Pieces pieces_{};
  MovePieces move_ = nullptr;
};

}  // namespace rowkit::cpu

#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "backends/cpu/simd/move.h"
#include "backends/cpu/simd/rearrange.h"
#include "rowkit/dims.h"

namespace rowkit::cpu {

/// A strided copy as the kernel that suits its strides, and the loops round that kernel.
class CopyPlan {
 public:
  struct Loop {
    int64_t extent;
    int64_t to_stride;
    int64_t from_stride;
  };
  /// Innermost first.
  using Loops = PerDimension<Loop, 2 * kMaxRank>;

  /// `element` is in bytes, as the strides are.
  CopyPlan(const Loops& loops, int64_t element);

  void operator()(std::byte* to, Run from) const { run(loops_.size(), to, from); }

 private:
  enum class Kernel : uint8_t { pick, transpose, move };

  /// Each gives a kernel some of the loops, and keeps the others. All but the last may decline.
  bool plan_picks(const Loops& loops, int64_t element);
  bool plan_transposition(const Loops& loops, int64_t element);
  void plan_pieces(const Loops& loops, int64_t element);
  void run(int loops, std::byte* to, Run from) const;

  Loops loops_;
  Kernel kernel_ = Kernel::move;
  Picks picks_;
  Picker picker_{};
  Transpose transpose_ = nullptr;
  std::vector<int64_t> from_rows_;
  std::vector<int64_t> to_rows_;
  Pieces pieces_{};
  MovePieces move_ = nullptr;
};

}  // namespace rowkit::cpu

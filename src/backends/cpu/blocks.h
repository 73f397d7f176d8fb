// Cuts a sweep into boxes that fit the first-level cache. Each operand's part of a box is handed to
// the kernels as one contiguous run, so short rows and odd strides need no kernels of their own.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "core/sweep.h"

namespace rowkit::cpu {

inline constexpr int64_t kBlockBytes = 8192;

using Extents = PerDimension<int64_t, 2 * kMaxRank>;

/// The extents of a box of at most `elements`: whole inner axes, and part of the next one.
Extents inner_box(const Axes& axes, int64_t elements);

struct Block {
  std::array<std::byte*, kSlots> data;
  int64_t size;
  /// Bit i is set if the block is the last along axis i, and shorter there than the others.
  uint32_t short_axes;
};

class Blocking {
 public:
  /// Blocks are numbered so that the axes that are summed over, or that only repeat the inputs,
  /// vary fastest.
  Blocking(const Sweep& sweep, const Extents& box);

  const Sweep& sweep() const { return sweep_; }
  int64_t count() const { return count_; }
  /// How many consecutive blocks add to the same part of `out`.
  int64_t blocks_per_sum() const { return blocks_per_sum_; }
  int64_t extent(int axis, uint32_t short_axes) const {
    return (short_axes >> axis & 1) != 0 ? sweep_.axes[axis].extent % box_[axis] : box_[axis];
  }

  /// Whether an operand's part of every block lies in row-major order with no gaps.
  bool is_contiguous(Slot slot) const;
  /// Whether it is one element.
  bool is_uniform(Slot slot) const;

  /// The stride between rows of an operand that has one element for each row of a block, if it
  /// does.
  std::optional<int64_t> column_stride(Slot slot) const;

  class Cursor {
   public:
    Cursor(const Blocking& blocking, int64_t index);
    /// Returns the current block, and moves on; past the last block, to the first.
    Block take();
    /// The block that `take` will return.
    const Block& upcoming() const { return block_; }

   private:
    void move(int level, int64_t index);
    void measure();

    const Blocking& blocking_;
    Extents indices_;
    Block block_;
  };

 private:
  /// An axis along which there are several blocks.
  struct Level {
    int axis;
    int64_t count;
    /// The index of the short block; -1 if there is none.
    int64_t short_index;
  };

  const Sweep& sweep_;
  Extents box_;
  PerDimension<Level, 2 * kMaxRank> levels_;
  int64_t count_ = 1;
  int64_t blocks_per_sum_ = 1;
};

}  // namespace rowkit::cpu

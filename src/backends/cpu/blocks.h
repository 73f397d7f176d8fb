// Cuts a sweep into boxes that fit the first-level cache. Each operand's part of a box is handed to
// the kernels as one contiguous run, so short rows and odd strides need no kernels of their own.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "core/sweep.h"

namespace rowkit::cpu {

inline constexpr int64_t kBlockBytes = 8192;
/// A block that is not staged need not fit that cache, and may be this many times as large.
inline constexpr int64_t kUnstagedBlocks = 8;

using Extents = PerDimension<int64_t, 2 * kMaxRank>;

int64_t volume(const Extents& box);

/// How many elements an operand has, not counting the axes along which it stays put.
int64_t elements_of(const Sweep& sweep, int slot);

/// The extents of a box of at most `elements`: whole inner axes, and part of the next one.
Extents inner_box(const Axes& axes, int64_t elements);

/// The extents of the box that holds an operand's elements within about `bytes` of its first.
Extents box_within(const Axes& axes, Slot slot, int64_t bytes);

/// Whether a box takes an operand from many cache lines, and leaves part of each to other boxes.
bool is_transposed(const Axes& axes, Slot slot, const Extents& box);

/// The box for a map: the inner one, or a tile that uses whole lines of a transposed input too.
Extents tile_box(const Sweep& sweep);

/// Shortens a box so that as many blocks are of about one size, and threads get equal shares.
Extents evened(Extents box, const Axes& axes);

/// Repeats a list of offsets `extent` times, each time `stride` further on.
void extend(std::vector<int64_t>& offsets, int64_t extent, int64_t stride);

struct Block {
  std::array<std::byte*, kSlots> data;
  int64_t index;
  int64_t size;
  /// Bit i is set if the block is the last along axis i, and shorter there than the others.
  uint32_t short_axes;
};

class Blocking {
 public:
  enum class Order : uint8_t {
    /// The axes that are summed over, or that only repeat the inputs, vary fastest.
    reusing,
    row_major,
  };

  Blocking(const Sweep& sweep, const Extents& box, Order order = Order::reusing);

  const Sweep& sweep() const { return sweep_; }
  const Extents& box() const { return box_; }
  int64_t count() const { return count_; }
  /// How many consecutive blocks add to the same part of `out`.
  int64_t blocks_per_sum() const { return blocks_per_sum_; }
  int64_t extent(int axis, uint32_t short_axes) const {
    return (short_axes >> axis & 1) != 0 ? sweep_.axes[axis].extent % box_[axis] : box_[axis];
  }

  /// Where in the sweep a block's first element is.
  Extents corner(const Block& block) const;
  /// The least box that is at least this one, and is made of consecutive blocks.
  Extents consecutive_box(const Extents& least) const;

  /// Whether a block is cut along its outermost axis only, as an inner box is.
  bool is_slab() const { return is_slab_; }
  /// Whether an operand's part of every block lies in row-major order with no gaps.
  bool is_contiguous(Slot slot) const;
  /// Whether it is one element.
  bool is_uniform(Slot slot) const;

  /// Whether a block spans the two innermost axes, and no other.
  bool is_matrix() const;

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
  bool is_slab_ = true;
  int64_t count_ = 1;
  int64_t blocks_per_sum_ = 1;
};

}  // namespace rowkit::cpu

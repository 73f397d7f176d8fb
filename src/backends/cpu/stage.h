// Shows one operand's part of each block as a contiguous run.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "backends/cpu/block_copy.h"
#include "backends/cpu/blocks.h"
#include "backends/cpu/panel.h"
#include "backends/cpu/simd/binary.h"
#include "backends/cpu/simd/move.h"

namespace rowkit::cpu {

class StagedInput {
 public:
  StagedInput(const Blocking& blocking, Slot slot);

  /// The operand itself if it is contiguous. A stretched operand that several blocks in a row
  /// share, such as a bias, is packed once for all of them.
  Run read(const Block& block, const Block& next) {
    const std::byte* from = block.data[slot_];
    if (contiguous_) return {from, is_large_ ? from + kBlockBytes / 2 : next.data[slot_]};
    if (panel_) return panel_->read(block);
    // A short slab is a prefix of a whole one.
    const bool is_covered =
        block.short_axes == packed_short_axes_ || (is_slab_ && packed_short_axes_ == 0);
    if (from != packed_from_ || !is_covered) {
      pack_(buffer_.data(), {from, next.data[slot_]}, block.short_axes);
      packed_from_ = from;
      packed_short_axes_ = block.short_axes;
    }
    return {buffer_.data(), next.data[slot_]};
  }

 private:
  Slot slot_;
  bool contiguous_;
  bool is_slab_;
  /// Whether the next block is too far ahead to prefetch.
  bool is_large_;
  std::optional<Panel> panel_;
  BlockCopy pack_;
  const std::byte* packed_from_ = nullptr;
  uint32_t packed_short_axes_ = 0;
  alignas(kLineBytes) std::array<std::byte, kBlockBytes> buffer_;
};

/// Computes out = x op y on each block that it is given, for one choice of out and y.
class BlockMap {
 public:
  BlockMap(const Blocking& blocking, MapOp op, Slot out, Slot y, Stores stores);

  /// Whether it takes x where it lies, though that is no run.
  bool reads_rows_of_x() const { return rows_kernel_ != nullptr && x_has_gaps_; }

  void operator()(const Block& block, const Block& next, Run x);

 private:
  void plan_rows(const Blocking& blocking, MapOp op);

  Slot out_slot_;
  Slot y_slot_;
  bool out_is_contiguous_;
  SecondOperand second_;
  Stores stores_;
  Binary kernel_;
  /// If set, it serves in place of `kernel_`, on rows like these.
  RowsBinary rows_kernel_ = nullptr;
  BinaryRows rows_{};
  /// The bit of `Block::short_axes` that marks a tile narrower than `rows_`.
  uint32_t narrower_ = 0;
  bool x_has_gaps_ = false;
  std::array<std::byte, sizeof(double)> number_{};
  BlockCopy unpack_;
  StagedInput y_;
  alignas(kLineBytes) std::array<std::byte, kBlockBytes> result_;
};

}  // namespace rowkit::cpu

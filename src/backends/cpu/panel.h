#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "backends/cpu/blocks.h"
#include "core/memory.h"

namespace rowkit::cpu {

/// A block of a transposed operand uses a little of each of many cache lines, and later blocks use
/// the rest. A panel is a row-major copy of all those blocks, for which each line is read once.
class Panel {
 public:
  /// None if the operand is not transposed, the blocks are tiles, or those that share a line are
  /// too far apart.
  static std::optional<Panel> of(const Blocking& blocking, Slot slot);

  /// The operand's part of a block. It is valid until the next call.
  const std::byte* read(const Block& block);

 private:
  Panel(const Blocking& blocking, Slot slot, const Extents& box);
  void pack();

  const Blocking* blocking_;
  Slot slot_;
  Extents box_;
  Scratch<std::byte> buffer_;
  /// Of what `buffer_` holds: its first element in the sweep, and its strides.
  std::optional<Extents> corner_;
  Extents strides_;
};

}  // namespace rowkit::cpu

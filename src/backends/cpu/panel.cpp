#include "backends/cpu/panel.h"

#include <algorithm>

#include "backends/cpu/block_copy.h"

namespace rowkit::cpu {

std::optional<Panel> Panel::of(const Blocking& blocking, Slot slot) {
  constexpr int64_t kInCacheBytes = int64_t{256} << 10;
  constexpr int64_t kMostBytes = int64_t{4} << 20;
  const Sweep& sweep = blocking.sweep();
  if (!is_transposed(sweep.axes, slot, blocking.box()) || !blocking.is_slab()) return std::nullopt;
  for (int64_t span = 4 * kLineBytes; span >= kLineBytes / 4; span /= 2) {
    const Extents box = blocking.consecutive_box(box_within(sweep.axes, slot, span));
    const int64_t bytes = volume(box) * size_of(sweep.dtype);
    if (bytes <= (span > kLineBytes ? kInCacheBytes : kMostBytes) && box != blocking.box())
      return Panel(blocking, slot, box);
  }
  return std::nullopt;
}

Panel::Panel(const Blocking& blocking, Slot slot, const Extents& box)
    : blocking_(&blocking),
      slot_(slot),
      box_(box),
      buffer_(volume(box) * size_of(blocking.sweep().dtype)),
      strides_(box) {}

const std::byte* Panel::read(const Block& block) {
  const Extents first = blocking_->corner(block);
  Extents corner = first;
  for (int i = 0; i < corner.size(); ++i) corner[i] -= corner[i] % box_[i];
  if (corner_ != corner) {
    corner_ = corner;
    pack();
  }
  const std::byte* data = buffer_.data();
  for (int i = 0; i < corner.size(); ++i) data += (first[i] - corner[i]) * strides_[i];
  return data;
}

void Panel::pack() {
  const Sweep& whole = blocking_->sweep();
  Sweep part(whole.dtype);
  part.data = {buffer_.data(), whole.data[slot_]};
  int64_t stride = size_of(whole.dtype);
  for (int i = box_.size() - 1; i >= 0; --i) {
    const int64_t first = corner_.value_or(Extents())[i];
    const int64_t extent = std::min(box_[i], whole.axes[i].extent - first);
    part.data[kX] += first * whole.axes[i].stride[slot_];
    part.append({extent, {stride, whole.axes[i].stride[slot_]}});
    strides_[i] = stride;
    stride *= extent;
  }
  simplify(part.axes);
  const Blocking tiles(part, tile_box(part));
  BlockCopy copy(tiles, kOut, kX);
  Blocking::Cursor cursor(tiles, 0);
  for (int64_t i = 0; i < tiles.count(); ++i) {
    const Block tile = cursor.take();
    copy(tile.data[kOut], {tile.data[kX], cursor.upcoming().data[kX]}, tile.short_axes);
  }
}

}  // namespace rowkit::cpu

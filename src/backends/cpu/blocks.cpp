#include "backends/cpu/blocks.h"

#include <algorithm>
#include <numeric>

#include "core/layout.h"

namespace rowkit::cpu {

Extents inner_box(const Axes& axes, int64_t elements) {
  Extents box = Extents::filled(axes.size(), 1);
  int64_t size = 1;
  for (int i = axes.size() - 1; i >= 0; --i) {
    const int64_t extent = axes[i].extent;
    if (extent * size > elements) {
      // Where possible a block is whole cache lines, so that the next one starts aligned too.
      constexpr int64_t kLineElements = 32;
      const int64_t room = elements / size;
      const int64_t unit = kLineElements / std::gcd(size, kLineElements);
      box[i] = room >= unit ? room / unit * unit : room;
      break;
    }
    box[i] = extent;
    size *= extent;
  }
  return box;
}

Blocking::Blocking(const Sweep& sweep, const Extents& box) : sweep_(sweep), box_(box) {
  const bool sums = sweep.sums();
  for (const bool fastest : {false, true}) {
    for (int i = 0; i < box.size(); ++i) {
      const auto& [extent, stride] = sweep.axes[i];
      const bool stays =
          sums ? stride[kOut] == 0 : stride[kX] == 0 && stride[kY] == 0 && stride[kSecondY] == 0;
      if (box[i] == extent || stays != fastest) continue;
      const int64_t count = ceil_div(extent, box[i]);
      levels_.push_back({i, count, count * box[i] == extent ? -1 : count - 1});
      count_ *= count;
      if (sums && fastest) blocks_per_sum_ *= count;
    }
  }
}

std::optional<int64_t> Blocking::column_stride(Slot slot) const {
  const int inner = box_.size() - 1;
  if (inner < 1 || sweep_.axes[inner].stride[slot] != 0 || box_[inner] != sweep_.axes[inner].extent)
    return std::nullopt;
  if (std::any_of(box_.begin(), box_.end() - 2, [](int64_t extent) { return extent != 1; }))
    return std::nullopt;
  return sweep_.axes[inner - 1].stride[slot];
}

bool Blocking::is_contiguous(Slot slot) const {
  int64_t stride = size_of(sweep_.dtype);
  for (int i = box_.size() - 1; i >= 0; --i) {
    if (box_[i] != 1 && sweep_.axes[i].stride[slot] != stride) return false;
    stride *= box_[i];
  }
  return true;
}

bool Blocking::is_uniform(Slot slot) const {
  for (int i = 0; i < box_.size(); ++i) {
    if (box_[i] != 1 && sweep_.axes[i].stride[slot] != 0) return false;
  }
  return true;
}

Blocking::Cursor::Cursor(const Blocking& blocking, int64_t index)
    : blocking_(blocking),
      indices_(Extents::filled(blocking.levels_.size(), 0)),
      block_{blocking.sweep_.data, 0, 0} {
  for (int level = indices_.size() - 1; index > 0; --level) {
    move(level, index % blocking.levels_[level].count);
    index /= blocking.levels_[level].count;
  }
  measure();
}

Block Blocking::Cursor::take() {
  const Block taken = block_;
  for (int level = indices_.size() - 1; level >= 0; --level) {
    const bool wraps = indices_[level] + 1 == blocking_.levels_[level].count;
    move(level, wraps ? 0 : indices_[level] + 1);
    if (!wraps) break;
  }
  if (block_.short_axes != taken.short_axes) measure();
  return taken;
}

void Blocking::Cursor::move(int level, int64_t index) {
  const auto [axis, count, short_index] = blocking_.levels_[level];
  const int64_t elements = (index - indices_[level]) * blocking_.box_[axis];
  for (int slot = 0; slot < kSlots; ++slot) {
    block_.data[slot] += elements * blocking_.sweep_.axes[axis].stride[slot];
  }
  indices_[level] = index;
  block_.short_axes &= ~(1U << axis);
  if (index == short_index) block_.short_axes |= 1U << axis;
}

void Blocking::Cursor::measure() {
  block_.size = 1;
  for (int i = 0; i < blocking_.box_.size(); ++i) {
    block_.size *= blocking_.extent(i, block_.short_axes);
  }
}

}  // namespace rowkit::cpu

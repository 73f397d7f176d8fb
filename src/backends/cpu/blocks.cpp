#include "backends/cpu/blocks.h"

#include <algorithm>
#include <cstdlib>
#include <functional>
#include <numeric>

#include "backends/cpu/simd/kernels.h"
#include "core/layout.h"

namespace rowkit::cpu {
namespace {

/// Where possible a block is whole cache lines, so that the next one starts aligned too.
constexpr int64_t kLineElements = 32;

int64_t volume_before(const Extents& box, int axis) {
  return std::reduce(box.begin(), box.begin() + axis, int64_t{1}, std::multiplies{});
}

/// Lengthens a box from its innermost axis outwards, to at most `elements`.
Extents grown(Extents box, const Axes& axes, int64_t elements) {
  int64_t size = volume(box);
  for (int i = axes.size() - 1; i >= 0; --i) {
    const int64_t extent = axes[i].extent;
    if (box[i] > 1) size /= box[i];
    if (extent * size > elements) {
      const int64_t room = elements / size;
      const int64_t unit = kLineElements / std::gcd(size / volume_before(box, i), kLineElements);
      box[i] = std::max(box[i], room >= unit ? room / unit * unit : room);
      break;
    }
    box[i] = extent;
    size *= extent;
  }
  return box;
}

}  // namespace

int64_t volume(const Extents& box) { return volume_before(box, box.size()); }

int64_t elements_of(const Sweep& sweep, int slot) {
  int64_t count = 1;
  for (const Axis& axis : sweep.axes) count *= axis.stride[slot] == 0 ? 1 : axis.extent;
  return count;
}

Extents inner_box(const Axes& axes, int64_t elements) {
  return grown(Extents::filled(axes.size(), 1), axes, elements);
}

Extents box_within(const Axes& axes, Slot slot, int64_t bytes) {
  Extents box;
  for (const auto& [extent, stride] : axes) {
    const int64_t step = std::abs(stride[slot]);
    box.push_back(step == 0 || step >= bytes ? 1 : std::min(extent, ceil_div(bytes, step)));
  }
  return box;
}

bool is_transposed(const Axes& axes, Slot slot, const Extents& box) {
  constexpr int64_t kManyLines = 32;
  int64_t lines = 1;
  for (int i = axes.size() - 1; i >= 0; --i) {
    const int64_t step = std::abs(axes[i].stride[slot]);
    if (lines >= kManyLines && step != 0 && box[i] < axes[i].extent && box[i] * step < kLineBytes)
      return true;
    if (step >= kLineBytes || i + 1 == axes.size())
      lines *= std::clamp<int64_t>(box[i] * step / kLineBytes, 1, box[i]);
  }
  return false;
}

Extents tile_box(const Sweep& sweep) {
  const int64_t elements = kBlockBytes / size_of(sweep.dtype);
  const Extents box = inner_box(sweep.axes, elements);
  for (const Slot slot : {kX, kY, kSecondY}) {
    if (!is_transposed(sweep.axes, slot, box)) continue;
    const Extents lines = box_within(sweep.axes, slot, 4 * kLineBytes);
    // Elements that overlap each other can make it any size.
    if (volume(lines) <= elements) return grown(lines, sweep.axes, elements);
  }
  return box;
}

Extents evened(Extents box, const Axes& axes) {
  for (int i = 0; i < box.size(); ++i) {
    if (box[i] == 1 || box[i] == axes[i].extent) continue;
    const int64_t even = ceil_div(axes[i].extent, ceil_div(axes[i].extent, box[i]));
    box[i] = round_up(even, std::gcd(box[i], kLineElements));
  }
  return box;
}

void extend(std::vector<int64_t>& offsets, int64_t extent, int64_t stride) {
  const size_t length = offsets.size();
  offsets.resize(length * static_cast<size_t>(extent));
  for (size_t i = length; i < offsets.size(); ++i) offsets[i] = offsets[i - length] + stride;
}

Blocking::Blocking(const Sweep& sweep, const Extents& box, Order order) : sweep_(sweep), box_(box) {
  const bool sums = sweep.sums();
  for (const bool fastest : {false, true}) {
    for (int i = 0; i < box.size(); ++i) {
      const auto& [extent, stride] = sweep.axes[i];
      const bool stays =
          sums ? stride[kOut] == 0 : stride[kX] == 0 && stride[kY] == 0 && stride[kSecondY] == 0;
      if (box[i] == extent || (stays && order == Order::reusing) != fastest) continue;
      const int64_t count = ceil_div(extent, box[i]);
      levels_.push_back({i, count, count * box[i] == extent ? -1 : count - 1});
      count_ *= count;
      if (volume_before(box, i) > 1) is_slab_ = false;
      if (sums && fastest) blocks_per_sum_ *= count;
    }
  }
}

Extents Blocking::corner(const Block& block) const {
  Extents corner = Extents::filled(box_.size(), 0);
  int64_t index = block.index;
  for (int level = levels_.size() - 1; level >= 0; index /= levels_[level--].count) {
    corner[levels_[level].axis] = index % levels_[level].count * box_[levels_[level].axis];
  }
  return corner;
}

Extents Blocking::consecutive_box(const Extents& least) const {
  Extents box = box_;
  bool started = false;
  for (const Level& level : levels_) {
    const int i = level.axis;
    const int64_t extent = sweep_.axes[i].extent;
    box[i] = started ? extent : std::min(extent, round_up(least[i], box_[i]));
    started = started || box[i] > box_[i];
  }
  return box;
}

bool Blocking::is_matrix() const {
  const int rank = box_.size();
  return rank >= 2 && box_[rank - 2] > 1 && volume_before(box_, rank - 2) == 1;
}

bool Blocking::is_contiguous(Slot slot) const {
  int64_t stride = size_of(sweep_.dtype);
  for (int i = box_.size() - 1; i >= 0; --i) {
    if (box_[i] != 1 && sweep_.axes[i].stride[slot] != stride) return false;
    stride *= box_[i];
  }
  return is_slab_;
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
      block_{blocking.sweep_.data, index, 0, 0} {
  for (int level = indices_.size() - 1; index > 0; --level) {
    move(level, index % blocking.levels_[level].count);
    index /= blocking.levels_[level].count;
  }
  measure();
}

Block Blocking::Cursor::take() {
  const Block taken = block_;
  ++block_.index;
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

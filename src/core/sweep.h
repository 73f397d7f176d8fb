// A loop nest over several strided operands: what a map or a reduction hands to a back end.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "rowkit/broadcast.h"
#include "rowkit/tensor.h"

namespace rowkit {

/// A sweep computes out = x op y. The last two slots serve only `Backend::product_pair`.
enum Slot : uint8_t { kOut, kX, kY, kSecondOut, kSecondY };
inline constexpr int kSlots = 5;

struct Axis {
  int64_t extent;
  /// In bytes, by slot. 0 where an operand is stretched or summed over, and in unused slots.
  std::array<int64_t, kSlots> stride;
};

/// Outermost first. A tile walks each dimension with two axes: the repeat and the source.
using Axes = PerDimension<Axis, 2 * kMaxRank>;

enum class MapOp : uint8_t { copy, add, mul };

/// A back end gets only sweeps whose extents are all 2 or more. No axes means one element.
struct Sweep {
  explicit Sweep(DType element) : dtype(element) {}

  DType dtype;
  Axes axes;
  /// Null in unused slots.
  std::array<std::byte*, kSlots> data{};
  /// Stands in for y, in a map only. It fits the compute dtype.
  std::optional<Number> number;

  /// Adds an innermost axis, unless its extent is 1.
  void append(const Axis& axis) {
    if (axis.extent != 1) axes.push_back(axis);
  }

  /// Whether several elements go to one place in `out`.
  bool sums() const {
    return std::ranges::any_of(axes, [](const Axis& axis) { return axis.stride[kOut] == 0; });
  }

  int64_t size() const {
    int64_t size = 1;
    for (const Axis& axis : axes) size *= axis.extent;
    return size;
  }
};

/// Whether every operand crosses from `inner` to `outer` evenly, so that the two can be one axis.
bool continues(const Axis& outer, const Axis& inner);

/// Makes one axis of any neighbours that continue each other.
void join_neighbours(Axes& axes);

/// Orders the axes as `out` lies in memory, and joins them. The elements are then visited in
/// another order, so this is for maps only.
void simplify(Axes& axes);

}  // namespace rowkit

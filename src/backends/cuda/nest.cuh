// The axes of a sweep, as kernels see them.
#pragma once

#include "backends/cuda/divisor.cuh"
#include "backends/cuda/packs.cuh"

namespace rowkit::cuda {

/// Where an item lies, in bytes, in each of the first `kUsed` slots.
template <int kUsed>
struct Place {
  std::array<int64_t, kUsed> offset;
  /// Along the innermost axis.
  int64_t inner;
};

/// Numbers the items of some axes in row-major order.
template <int kUsed>
class Nest {
 public:
  /// An item is `lanes` elements of the last axis. There is at least one axis.
  Nest(const Axes& axes, int64_t lanes) : rank_(axes.size()) {
    for (int i = 0; i < rank_; ++i) {
      const Axis& axis = axes[rank_ - 1 - i];
      const int64_t unit = i == 0 ? lanes : 1;
      extents_[i] = Divisor(ceil_div(axis.extent, unit));
      size_ *= ceil_div(axis.extent, unit);
      for (int slot = 0; slot < kUsed; ++slot) strides_[i][slot] = axis.stride[slot] * unit;
    }
  }

  __host__ ROWKIT_DEVICE int64_t size() const { return size_; }

  ROWKIT_DEVICE Place<kUsed> locate(int64_t item) const {
    Place<kUsed> place{};
    place.inner = rank_ == 1 ? item : extents_[0].split(item);
    advance(place, 0, place.inner);
#pragma unroll 1
    for (int i = 1; i < rank_; ++i)
      advance(place, i, i + 1 == rank_ ? item : extents_[i].split(item));
    return place;
  }

 private:
  ROWKIT_DEVICE void advance(Place<kUsed>& place, int axis, int64_t steps) const {
#pragma unroll
    for (int slot = 0; slot < kUsed; ++slot) place.offset[slot] += steps * strides_[axis][slot];
  }

  int rank_;
  int64_t size_ = 1;
  /// Innermost first.
  std::array<Divisor, 2 * kMaxRank> extents_;
  std::array<std::array<int64_t, kUsed>, 2 * kMaxRank> strides_{};
};

/// Whether, along the last axis, a slot is made of whole packs or is one aligned element.
inline bool has_whole_packs(const Sweep& sweep, int slot) {
  const Axis& last = sweep.axes.back();
  const auto element = static_cast<int>(size_of(sweep.dtype));
  const bool stretched = last.stride[slot] == 0;
  if (last.extent % lanes_of(sweep.dtype) != 0 || (!stretched && last.stride[slot] != element)) {
    return false;
  }
  int64_t strides = 0;
  for (int i = 0; i + 1 < sweep.axes.size(); ++i) strides |= sweep.axes[i].stride[slot];
  return is_aligned(sweep.data[slot], strides, stretched ? element : kPackBytes);
}

/// As `load`, for a slot that may be stretched along the pack.
template <class T, bool kWhole>
ROWKIT_DEVICE Pack<T> load_operand(const std::byte* from, int64_t step, int count) {
  if (!kWhole || step != 0) return load<T, kWhole>(from, step, count);
  // Spread as a word, so that both branches leave the pack in the same four registers.
  const uint64_t spread =
      *reinterpret_cast<const Bits<T>*>(from) * (~uint64_t{0} / Bits<T>(~uint64_t{0}));
  return same_bits<Pack<T>>(std::array<uint64_t, 2>{spread, spread});
}

}  // namespace rowkit::cuda

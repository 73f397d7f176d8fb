#include "backends/cpu/simd/rearrange.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/rearrange.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rowkit::cpu::HWY_NAMESPACE {
namespace {

template <class Result, class F>
Result with_element(int64_t bytes, const F& f) {
  if (bytes == 2) return f(uint16_t{});
  if (bytes == 4) return f(uint32_t{});
  return bytes == 8 ? f(uint64_t{}) : nullptr;
}

/// Calls `step(byte offset)` for vectors that cover `count` elements. The last may overlap.
template <class D, class Step>
HWY_INLINE void for_each_whole_vector(D /*d*/, int64_t count, const Step& step) {
  for (int64_t i = 0; i < count; i += kLanes<D>)
    step(HWY_MIN(i, count - kLanes<D>) * kBytes<hn::TFromD<D>>);
}

/// Takes every kStep-th element, for a step of -1 or 2.
template <class Element, int64_t kStep>
void pack_elements(std::byte* to, Run from, const Pieces& pieces) {
  using D = hn::ScalableTag<Element>;
  constexpr int64_t kSize = kBytes<Element>;
  constexpr int64_t kVector = kLanes<D> * kSize;
  const D d;
  const int64_t bytes = pieces.count * kSize;
  if (bytes < kVector) {
    for (int64_t at = 0; at < bytes; at += kSize)
      std::memcpy(to + at, from.data + at * kStep, kSize);
    return;
  }
  const auto pack = [&](int64_t at) ROWKIT_LAMBDA {
    const std::byte* first = from.data + at * kStep;
    const std::byte* last = first + (kVector - kSize) * kStep;
    __builtin_prefetch(from.next + at * kStep);
    if constexpr (kStep < 0) {
      store_bits(d, hn::Reverse(d, load_bits(d, last)), to + at);
    } else {
      __builtin_prefetch(from.next + at * kStep + kVector);
      // The second vector ends at the last element, as the gap after that may not be readable.
      const auto low = load_bits(d, first);
      const auto high = load_bits(d, last + kSize - kVector);
      store_bits(d,
                 hn::ConcatLowerLower(d, hn::ConcatOdd(d, high, high), hn::ConcatEven(d, low, low)),
                 to + at);
    }
  };
  for_each_whole_vector(d, pieces.count, pack);
}

/// Of a square. Matrices no wider than this are interleaved instead, if they have no gaps.
constexpr int64_t kLeastSide = 4;

/// Whether rows that short lie end to end, and are enough to fill a vector each way.
template <class Element>
bool is_interleaved(std::span<const int64_t> rows, size_t length) {
  const auto has_gap = [&](int64_t a, int64_t b) {
    return b - a != kBytes<Element> * static_cast<int64_t>(length);
  };
  return length > 1 && length <= kLeastSide &&
         std::ssize(rows) >= kLanes<hn::ScalableTag<Element>> &&
         std::ranges::adjacent_find(rows, has_gap) == rows.end();
}

template <class Element, int64_t kCount>
void interleave(std::byte* to, Run from, const Crossing& crossing) {
  const hn::ScalableTag<Element> d;
  for_each_whole_vector(
      d, std::ssize(crossing.to_rows), [&, rows = crossing.from_rows](int64_t at) ROWKIT_LAMBDA {
        const auto row = [&](size_t k)
                             ROWKIT_LAMBDA { return load_bits(d, from.data + rows[k] + at); };
        auto* out = reinterpret_cast<Element*>(to + at * kCount);
        if constexpr (kCount == 2) hn::StoreInterleaved2(row(0), row(1), d, out);
        if constexpr (kCount == 3) hn::StoreInterleaved3(row(0), row(1), row(2), d, out);
        if constexpr (kCount == 4) hn::StoreInterleaved4(row(0), row(1), row(2), row(3), d, out);
      });
}

template <class Element, int64_t kCount>
void deinterleave(std::byte* to, Run from, const Crossing& crossing) {
  using D = hn::ScalableTag<Element>;
  const D d;
  for_each_whole_vector(
      d, std::ssize(crossing.from_rows), [&, rows = crossing.to_rows](int64_t at) ROWKIT_LAMBDA {
        const auto* in = reinterpret_cast<const Element*>(from.data + at * kCount);
        Vectors<D, kCount> v;
        if constexpr (kCount == 2) hn::LoadInterleaved2(d, in, v[0], v[1]);
        if constexpr (kCount == 3) hn::LoadInterleaved3(d, in, v[0], v[1], v[2]);
        if constexpr (kCount == 4) hn::LoadInterleaved4(d, in, v[0], v[1], v[2], v[3]);
        for (int64_t k = 0; k < kCount; ++k) store_bits(d, v[k], to + rows[k] + at);
      });
}

/// Dealing a square's elements into even and odd ones, once for each bit of a side, transposes it.
template <class D, int64_t kRounds = kLanes<D>>
HWY_INLINE void transpose_square(D d, Vectors<D, kLanes<D>>& rows) {
  if constexpr (kRounds > 1) {
    constexpr int64_t kHalf = kLanes<D> / 2;
    Vectors<D, kLanes<D>> dealt;
#pragma GCC unroll 8
    for (int64_t i = 0; i < kHalf; ++i) {
      dealt[i] = hn::ConcatEven(d, rows[2 * i + 1], rows[2 * i]);
      dealt[kHalf + i] = hn::ConcatOdd(d, rows[2 * i + 1], rows[2 * i]);
    }
#pragma GCC unroll 16
    for (int64_t i = 0; i < kLanes<D>; ++i) rows[i] = dealt[i];
    transpose_square<D, kRounds / 2>(d, rows);
  }
}

/// The last square along each side overlaps the one before, unless they fit exactly.
template <class D>
void transpose(std::byte* to, Run from, const Crossing& crossing) {
  constexpr int64_t kSide = kLanes<D>;
  constexpr int64_t kSize = kBytes<hn::TFromD<D>>;
  constexpr int kToSecondLevel = 2;
  const D d;
  const int64_t* from_rows = crossing.from_rows.data();
  const int64_t* to_rows = crossing.to_rows.data();
  const int64_t last_j = std::ssize(crossing.from_rows) - kSide;
  const int64_t last_i = std::ssize(crossing.to_rows) - kSide;
  for (int64_t next_i = 0; next_i < last_i + kSide; next_i += kSide) {
    for (int64_t next_j = 0; next_j < last_j + kSide; next_j += kSide) {
      const int64_t i = HWY_MIN(next_i, last_i);
      const int64_t j = HWY_MIN(next_j, last_j);
      Vectors<D, kSide> rows;
#pragma GCC unroll 16
      for (int64_t k = 0; k < kSide; ++k) {
        const int64_t offset = from_rows[j + k] + i * kSize;
        // Rows a power of two apart would push each other out of the first level.
        __builtin_prefetch(from.next + offset, 0, kToSecondLevel);
        rows[k] = load_bits(d, from.data + offset);
      }
      transpose_square(d, rows);
#pragma GCC unroll 16
      for (int64_t k = 0; k < kSide; ++k) store_bits(d, rows[k], to + to_rows[i + k] + j * kSize);
    }
  }
}

template <class D>
Transpose widest_transposer(int64_t shorter_side) {
  if (shorter_side >= kLanes<D>) return transpose<D>;
  if constexpr (kLanes<D> > kLeastSide) return widest_transposer<hn::Half<D>>(shorter_side);
  return nullptr;
}

/// Words move anywhere in a vector, and bytes only within each 16 of it.
template <class Unit>
constexpr int64_t kWindowBytes = sizeof(Unit) == 1 ? 16 : kLanes<hn::ScalableTag<uint8_t>>;

template <class Unit>
void pick(std::byte* to, Run from, const Picks& picks) {
  using D = hn::ScalableTag<Unit>;
  constexpr int64_t kVector = kLanes<D> * kBytes<Unit>;
  constexpr int64_t kWindow = kWindowBytes<Unit>;
  const D d;
  const auto picked = [&](const std::byte* window, int64_t at) ROWKIT_LAMBDA {
    const auto places = load_bits(d, picks.places.data() + at);
    if constexpr (sizeof(Unit) == 1) {
      return hn::TableLookupBytes(hn::LoadDup128(d, reinterpret_cast<const Unit*>(window)), places);
    } else {
      const auto words = hn::And(hn::ShiftRight<2>(places), hn::Set(d, kLanes<D> - 1));
      return hn::TableLookupLanes(load_bits(d, window), hn::IndicesFromVec(d, words));
    }
  };
  const int64_t piece = picks.piece_bytes;
  const int64_t stride = picks.from_stride;
  std::array<std::byte, 2 * kWindow> last_windows;
  int64_t from_left = picks.from_bytes;
  for (int64_t to_left = picks.to_bytes; to_left > 0; to_left -= piece, to += piece) {
    if (HWY_UNLIKELY(from_left < kWindow)) {
      last_windows.fill({});
      std::memcpy(last_windows.data(), from.data, static_cast<size_t>(from_left));
      from.data = last_windows.data();
      from_left = std::ssize(last_windows);
    }
    __builtin_prefetch(from.next);
    // A whole vector may run into the next piece, which is written later.
    int64_t at = 0;
    for (const int64_t end = HWY_MIN(piece, to_left - kVector + 1); at < end; at += kVector)
      store_bits(d, picked(from.data, at), to + at);
    if (HWY_UNLIKELY(at < piece && at < to_left))
      store_bits(d, picked(from.data, at), to + at, (to_left - at) / kBytes<Unit>);
    from = from + stride;
    from_left -= stride;
  }
}

}  // namespace

Picker picker(int64_t unit_bytes) {
  if (unit_bytes % 4 == 0) return {kWindowBytes<uint32_t>, pick<uint32_t>};
  return {kWindowBytes<uint8_t>, pick<uint8_t>};
}

MovePieces element_packer(int64_t element_bytes, int64_t from_stride) {
  return with_element<MovePieces>(element_bytes, [&]<class Element>(Element) -> MovePieces {
    if (from_stride == -element_bytes) return pack_elements<Element, -1>;
    return from_stride == 2 * element_bytes ? pack_elements<Element, 2> : nullptr;
  });
}

Transpose transposer(int64_t element_bytes, const Crossing& crossing) {
  return with_element<Transpose>(element_bytes, [&]<class Element>(Element) -> Transpose {
    const auto [from_rows, to_rows] = crossing;
    if (is_interleaved<Element>(to_rows, from_rows.size()))
      return std::array{interleave<Element, 2>, interleave<Element, 3>,
                        interleave<Element, 4>}[from_rows.size() - 2];
    if (is_interleaved<Element>(from_rows, to_rows.size()))
      return std::array{deinterleave<Element, 2>, deinterleave<Element, 3>,
                        deinterleave<Element, 4>}[to_rows.size() - 2];
    // A larger square would not fit the registers.
    return widest_transposer<hn::CappedTag<Element, 16>>(
        HWY_MIN(std::ssize(from_rows), std::ssize(to_rows)));
  });
}

}  // namespace rowkit::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rowkit::cpu {

HWY_EXPORT(element_packer);
HWY_EXPORT(picker);
HWY_EXPORT(transposer);

Picker picker(int64_t unit_bytes) { return HWY_DYNAMIC_DISPATCH(picker)(unit_bytes); }

MovePieces element_packer(int64_t element_bytes, int64_t from_stride) {
  return HWY_DYNAMIC_DISPATCH(element_packer)(element_bytes, from_stride);
}

Transpose transposer(int64_t element_bytes, const Crossing& crossing) {
  return HWY_DYNAMIC_DISPATCH(transposer)(element_bytes, crossing);
}

}  // namespace rowkit::cpu
#endif

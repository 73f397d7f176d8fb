// Reads scattered rows of any width without touching a byte outside them. A masked load would not
// do: it waits for the next cache line all the same, which no prefetch has asked for.

#if defined(ROWKIT_ROWS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ROWKIT_ROWS_INL_H
#undef ROWKIT_ROWS_INL_H
#else
#define ROWKIT_ROWS_INL_H
#endif

#include <bit>
#include <utility>

#include "backends/cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rowkit::cpu::HWY_NAMESPACE {

/// How many vectors of sums a kernel keeps in registers.
inline constexpr int64_t kMostVectors = 8;

/// Calls `f(d)` with the widest vector that fits within a row, which is not empty.
template <class Lane, class D = hn::ScalableTag<Lane>, class F>
auto with_row_vector(int64_t width, const F& f) {
  if constexpr (kLanes<D> > 1) {
    if (width < kLanes<D>)
      return with_row_vector<Lane, hn::CappedTag<Lane, kLanes<D> / 2>>(width, f);
  }
  return f(D());
}

/// A row of kVectors vectors, the last of which overlaps the one before unless they fit exactly.
template <class VectorTag, int64_t kCount>
struct ShortRow {
  using D = VectorTag;
  static constexpr int64_t kVectors = kCount;

  /// Calls `visit(k, column)` for each vector, unrolled.
  template <class Visit>
  static HWY_INLINE void each(int64_t width, const Visit& visit) {
    each(width, visit, std::make_integer_sequence<int64_t, kVectors>());
  }

 private:
  template <class Visit, int64_t... kIndex>
  static HWY_INLINE void each(int64_t width, const Visit& visit,
                              std::integer_sequence<int64_t, kIndex...>) {
    (visit(kIndex, kIndex == 0 || kIndex + 1 < kVectors ? kIndex * kLanes<D> : width - kLanes<D>),
     ...);
  }
};

template <class D, int64_t kVectors = 1, class F>
auto with_vector_count(int64_t width, const F& f) {
  // A vector narrower than the widest is chosen only for rows of fewer than two.
  constexpr bool kWidest = kLanes<D> == kLanes<hn::ScalableTag<hn::TFromD<D>>>;
  if constexpr (kVectors < (kWidest ? kMostVectors : HWY_MIN(kLanes<D>, 2))) {
    if (width > kVectors * kLanes<D>) return with_vector_count<D, kVectors + 1>(width, f);
  }
  return f(ShortRow<D, kVectors>());
}

/// Calls `f` with the ShortRow for a width of at most kMostVectors whole vectors.
template <class Lane, class F>
auto with_short_row(int64_t width, const F& f) {
  return with_row_vector<Lane>(width, [&]<class D>(D) { return with_vector_count<D>(width, f); });
}

/// For loops that keep their sums in padded memory, where vectors must not overlap.
template <class T, class D>
class RowReader {
 public:
  HWY_INLINE explicit RowReader(int64_t width) : width_(width) {
    const hn::RebindToSigned<D> di;
    using Index = hn::TFromD<decltype(di)>;
    const auto shifted = hn::Iota(di, static_cast<Index>(-width & (kLanes<D> - 1)));
    order_ = hn::IndicesFromVec(D(), hn::And(shifted, hn::Set(di, kLanes<D> - 1)));
  }

  /// Calls `visit(column, vector)` along the row. Lanes past its end hold other columns.
  template <class Visit>
  HWY_INLINE void each(const std::byte* row, const Visit& visit) const {
    int64_t column = 0;
    for (; column + kLanes<D> <= width_; column += kLanes<D>)
      visit(column, load<T>(D(), row + column * kBytes<T>));
    if (column == width_) return;
    visit(column, hn::TableLookupLanes(load<T>(D(), row + (width_ - kLanes<D>)*kBytes<T>), order_));
  }

 private:
  int64_t width_;
  decltype(hn::IndicesFromVec(D(), hn::Zero(hn::RebindToSigned<D>()))) order_;
};

// A loop over a row prefetches a later row as it goes: that keeps more misses in flight than a
// burst.

/// For prefetching. The product wraps, as a padding id may lie far outside the table.
HWY_INLINE const std::byte* row_address(const std::byte* table, int64_t id, int64_t stride) {
  const auto address = reinterpret_cast<uintptr_t>(table) +
                       static_cast<uint64_t>(id) * static_cast<uint64_t>(stride);
  return reinterpret_cast<const std::byte*>(address);  // NOLINT(performance-no-int-to-ptr)
}

/// Chooses with arithmetic, where a branch would mispredict.
HWY_INLINE const std::byte* either(bool takes_first, const void* first, const void* second) {
  const auto base = reinterpret_cast<uintptr_t>(second);
  const uintptr_t address =
      base + ((reinterpret_cast<uintptr_t>(first) - base) & -static_cast<uintptr_t>(takes_first));
  return reinterpret_cast<const std::byte*>(address);  // NOLINT(performance-no-int-to-ptr)
}

inline constexpr bool kForWriting = true;

/// For the vector at `offset`. Asking twice for a line that is on its way is not free.
template <bool kWrites = false>
HWY_INLINE void prefetch_at(const std::byte* row, int64_t offset) {
  if (offset % kLineBytes == 0) __builtin_prefetch(row + offset, kWrites);
}

/// False if no row can need `prefetch_end`, since the rows are aligned.
HWY_INLINE bool may_straddle(const std::byte* table, int64_t stride, int64_t bytes) {
  const auto unit =
      static_cast<intptr_t>(std::bit_ceil(static_cast<uint64_t>(HWY_MIN(bytes, kLineBytes))));
  return ((reinterpret_cast<intptr_t>(table) | stride) & (unit - 1)) != 0;
}

/// For the one further line that a row takes if it is not aligned.
template <bool kWrites = false>
HWY_INLINE void prefetch_end(const std::byte* row, int64_t bytes, const void* in_cache) {
  const bool crosses =
      (reinterpret_cast<intptr_t>(row) & (kLineBytes - 1)) + ((bytes - 1) & (kLineBytes - 1)) >=
      kLineBytes;
  __builtin_prefetch(either(crosses, row + bytes - 1, in_cache), kWrites);
}

HWY_INLINE void prefetch_at(std::nullptr_t /*row*/, int64_t /*offset*/) {}
HWY_INLINE void prefetch_end(std::nullptr_t /*row*/, int64_t /*bytes*/, const void* /*in_cache*/) {}

/// Calls `visit(i, prefetches)` for each i in [begin, end). `prefetches` is a constant that says
/// whether item i + distance is below `visible`; never, for a distance of 0.
template <class Visit>
HWY_INLINE void for_each_ahead(int64_t begin, int64_t end, int64_t visible, int64_t distance,
                               const Visit& visit) {
  const int64_t prefetching = distance == 0 ? 0 : HWY_MIN(end, visible - distance);
  int64_t i = begin;
  for (; i < prefetching; ++i) visit(i, std::true_type{});
  for (; i < end; ++i) visit(i, std::false_type{});
}

}  // namespace rowkit::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

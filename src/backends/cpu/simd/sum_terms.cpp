#include "backends/cpu/simd/sum_terms.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/sum_terms.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/rows-inl.h"
#include "core/layout.h"

HWY_BEFORE_NAMESPACE();
namespace rowkit::cpu::HWY_NAMESPACE {
namespace {

template <bool kScaled>
HWY_INLINE TermSource source_at(const TermRows& rows, uint64_t index) {
  if constexpr (kScaled) return rows.sources[index];
  return {rows.data + static_cast<int64_t>(index) * rows.stride, 1};
}

template <bool kScaled, class D>
HWY_INLINE hn::Vec<D> scaled([[maybe_unused]] D d, hn::Vec<D> v,
                             [[maybe_unused]] const TermSource& source) {
  if constexpr (kScaled) return hn::Mul(v, hn::Set(d, static_cast<hn::TFromD<D>>(source.scale)));
  return v;
}

/// Runs of equal ids end at random, so there is no branch on it: every term stores its running sum,
/// and the last store to each row stays.
template <class T, bool kScaled, class Row>
void sum_in_registers(std::byte* sums, const TermRows& term_rows, const TermRef* terms,
                      int64_t count, int64_t visible) {
  using D = typename Row::D;
  const D d;
  const TermRows rows = term_rows;
  Vectors<D, Row::kVectors> running;
  Row::each(rows.width, [&](int64_t k, int64_t) ROWKIT_LAMBDA { running[k] = hn::Zero(d); });
  int64_t offset = -rows.width;
  for_each_ahead(0, count, visible, rows.distance, [&](int64_t i, auto prefetches) ROWKIT_LAMBDA {
    const std::byte* ahead =
        source_at<kScaled>(rows, terms[prefetches ? i + rows.distance : i] >> 1).row;
    if constexpr (prefetches && kLanes<D> > 1)
      prefetch_end(ahead, rows.width * kBytes<T>, terms + i);

    const TermSource source = source_at<kScaled>(rows, terms[i] >> 1);
    const auto starts = static_cast<int32_t>(terms[i] & 1);
    offset += rows.width & -starts;
    const auto kept = hn::BitCast(d, hn::Set(hn::RebindToSigned<D>(), starts - 1));
    Row::each(rows.width, [&](int64_t k, int64_t column) ROWKIT_LAMBDA {
      if constexpr (prefetches) prefetch_at(ahead, k * kLanes<D> * kBytes<T>);
      const auto term = scaled<kScaled>(d, load<T>(d, source.row + column * kBytes<T>), source);
      running[k] = hn::Add(hn::And(running[k], kept), term);
      store_bits(d, running[k], sums + (offset + column) * kBytes<Computed<T>>);
    });
  });
}

/// For wide rows, and for filters.
template <class T, bool kScaled, class D>
void sum_in_memory(std::byte* sums, const TermRows& term_rows, const TermRef* terms, int64_t count,
                   int64_t visible) {
  using Sum = Computed<T>;
  using Place = hwy::MakeSigned<Sum>;
  const D d;
  const hn::RebindToSigned<D> di;
  const TermRows rows = term_rows;
  const RowReader<T, D> reader(rows.width);
  int64_t offset = -rows.width;
  for_each_ahead(0, count, visible, rows.distance, [&](int64_t i, auto prefetches) ROWKIT_LAMBDA {
    const TermSource source = source_at<kScaled>(rows, terms[i] >> 1);
    const std::byte* ahead =
        source_at<kScaled>(rows, terms[prefetches ? i + rows.distance : i] >> 1).row;
    if constexpr (prefetches) prefetch_end(ahead, rows.width * kBytes<T>, terms + i);
    const bool starts = (terms[i] & 1) != 0;
    if (starts) offset += rows.width;
    Sum* sum = reinterpret_cast<Sum*>(sums) + offset;
    const TermFilter filter = kScaled && rows.filters ? rows.filters[terms[i] >> 1] : TermFilter{};
    reader.each(source.row, [&](int64_t column, hn::Vec<D> v) ROWKIT_LAMBDA {
      if constexpr (prefetches) prefetch_at(ahead, column * kBytes<T>);
      if (filter.winners != nullptr) {
        const std::byte* from = filter.winners + column * kBytes<Place>;
        const int64_t left = rows.width - column;
        const auto winners = left >= kLanes<D> ? load_bits(di, from) : load_bits(di, from, left);
        v = hn::IfThenElseZero(
            hn::RebindMask(d, hn::Eq(winners, hn::Set(di, static_cast<Place>(filter.place)))), v);
      }
      const auto so_far = starts ? hn::Zero(d) : load_bits(d, sum + column);
      store_bits(d, hn::Add(so_far, scaled<kScaled>(d, v, source)), sum + column);
    });
  });
}

/// Out of line, which leaves the registers to the loop.
HWY_NOINLINE void start_leaf(Tally& tally, int64_t row) {
  std::byte* sum = tally.sums + row * tally.stride;
  std::memcpy(tally.leaves + tally.leaf_count * tally.stride, sum,
              static_cast<size_t>(tally.stride));
  std::memset(sum, 0, static_cast<size_t>(tally.stride));
  tally.leaf_rows[tally.leaf_count++] = row;
  tally.counts[row] = 1;
}

template <class T, bool kScaled, class D>
void tally_terms(Tally& running, const TermRows& term_rows, const uint64_t* keys, int64_t count,
                 int source_bits) {
  constexpr int64_t kVectorBytes = kLanes<D> * kBytes<Computed<T>>;
  const D d;
  const TermRows rows = term_rows;
  const Tally tally = running;
  const uint64_t source_mask = (uint64_t{1} << source_bits) - 1;
  const RowReader<T, D> reader(kLanes<D> == 1 ? 1 : rows.width);
  const int64_t stride = kLanes<D> == 1 ? kVectorBytes : tally.stride;
  // The terms come in the order of memory, so the hardware's own prefetch serves for narrow ones,
  // which wait for their sums instead.
  constexpr bool kIsNarrow = kVectorBytes < 32;
  const int64_t distance = HWY_MIN(kIsNarrow ? tally.distance : rows.distance, 32);
  for_each_ahead(0, count, count, distance, [&](int64_t i, auto prefetches) ROWKIT_LAMBDA {
    const auto row = static_cast<int64_t>(keys[i] >> source_bits);
    const TermSource source = source_at<kScaled>(rows, keys[i] & source_mask);
    const uint64_t coming = keys[prefetches ? i + distance : i];
    const std::byte* ahead = source_at<kScaled>(rows, coming & source_mask).row;
    if constexpr (prefetches && kIsNarrow) {
      const auto coming_row = static_cast<int64_t>(coming >> source_bits);
      __builtin_prefetch(tally.sums + coming_row * stride, kForWriting);
      __builtin_prefetch(tally.counts + coming_row, kForWriting);
    } else if constexpr (prefetches) {
      prefetch_end(ahead, rows.width * kBytes<T>, keys + i);
    }
    std::byte* sum = tally.sums + row * stride;
    if (HWY_UNLIKELY(++tally.counts[row] > kLeafTerms)) start_leaf(running, row);
    reader.each(source.row, [&](int64_t column, hn::Vec<D> v) ROWKIT_LAMBDA {
      if constexpr (prefetches && !kIsNarrow) prefetch_at(ahead, column * kBytes<T>);
      std::byte* at = sum + column * kBytes<Computed<T>>;
      store_bits(d, hn::Add(load_bits(d, at), scaled<kScaled>(d, v, source)), at);
    });
  });
}

template <class T, bool kScaled>
TermTallier tallier_of(int64_t width) {
  return with_row_vector<Computed<T>>(width, [&]<class D>(D) {
    return TermTallier{tally_terms<T, kScaled, D>,
                       round_up(width, kLanes<D>) * kBytes<Computed<T>>};
  });
}

template <class T, bool kScaled>
SumTerms summer_of(const TermRows& rows) {
  using Sum = Computed<T>;
  using Whole = hn::ScalableTag<Sum>;
  if (rows.width > kMostVectors * kLanes<Whole>) return sum_in_memory<T, kScaled, Whole>;
  if constexpr (kScaled) {
    if (rows.filters != nullptr) {
      return with_row_vector<Sum>(rows.width,
                                  []<class D>(D) -> SumTerms { return sum_in_memory<T, true, D>; });
    }
  }
  return with_short_row<Sum>(
      rows.width, []<class Row>(Row) -> SumTerms { return sum_in_registers<T, kScaled, Row>; });
}

}  // namespace

SumTerms term_summer(DType dtype, const TermRows& rows) {
  return with_float_type(dtype, [&]<class T>(T) {
    return rows.sources != nullptr ? summer_of<T, true>(rows) : summer_of<T, false>(rows);
  });
}

TermTallier term_tallier(DType dtype, const TermRows& rows) {
  return with_float_type(dtype, [&]<class T>(T) {
    return rows.sources != nullptr ? tallier_of<T, true>(rows.width)
                                   : tallier_of<T, false>(rows.width);
  });
}

}  // namespace rowkit::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rowkit::cpu {

HWY_EXPORT(term_summer);
HWY_EXPORT(term_tallier);

TermTallier term_tallier(DType dtype, const TermRows& rows) {
  return HWY_DYNAMIC_DISPATCH(term_tallier)(dtype, rows);
}

SumTerms term_summer(DType dtype, const TermRows& rows) {
  return HWY_DYNAMIC_DISPATCH(term_summer)(dtype, rows);
}

}  // namespace rowkit::cpu
#endif

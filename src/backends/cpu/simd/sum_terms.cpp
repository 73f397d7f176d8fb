// Sums of scattered rows.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/sum_terms.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/lanes-inl.h"
#include "core/layout.h"

HWY_BEFORE_NAMESPACE();
namespace rowkit::cpu::HWY_NAMESPACE {
namespace {

/// One term's row, read a vector at a time.
template <class T, bool kScaled>
struct Term {
  TermSource source;

  HWY_INLINE Term(const TermRows& rows, uint64_t source_index) {
    const auto index = static_cast<int64_t>(source_index);
    source =
        kScaled ? rows.sources[index] : TermSource{rows.data + index * rows.stride, rows.end, 1};
  }

  /// Lanes past `count`, if it is given, hold anything.
  template <class D, class... Count>
  HWY_INLINE hn::Vec<D> at(D d, int64_t column, Count... count) const {
    const auto v = load_in_row<T>(d, source.row + column * kBytes<T>, source.end, count...);
    if constexpr (kScaled) return hn::Mul(v, hn::Set(d, static_cast<Computed<T>>(source.scale)));
    return v;
  }
};

/// For rows of up to kVectors vectors. Runs of equal ids end at random, so there is no branch on
/// it: every term stores its running sum, and the last store to each row stays.
template <class T, bool kScaled, class D, int64_t kVectors>
void sum_in_registers(std::byte* sums, const TermRows& term_rows, const TermRef* terms,
                      int64_t count, int64_t visible) {
  const D d;
  const hn::RebindToSigned<D> di;
  const TermRows rows = term_rows;
  const int64_t last_lanes = rows.width - (kVectors - 1) * kLanes<D>;
  Vectors<D, kVectors> running;
  for (auto& sum : running) sum = hn::Zero(d);
  int64_t offset = -rows.width;
  for_each_ahead(0, count, visible, rows.distance, [&](int64_t i, auto prefetches) ROWKIT_LAMBDA {
    if constexpr (prefetches) {
      const Term<T, kScaled> ahead(rows, terms[i + rows.distance] >> 1);
      prefetch_short_row<T, D, kVectors>(ahead.source.row, rows.width * kBytes<T>, terms + i);
    }
    const Term<T, kScaled> term(rows, terms[i] >> 1);
    const auto starts = static_cast<int32_t>(terms[i] & 1);
    offset += rows.width & -starts;
    const auto kept = hn::BitCast(d, hn::Set(di, starts - 1));
#pragma GCC unroll 8
    for (int64_t k = 0; k < kVectors; ++k) {
      const int64_t column = k * kLanes<D>;
      const auto v = k + 1 < kVectors ? term.at(d, column) : term.at(d, column, last_lanes);
      running[k] = hn::Add(hn::And(running[k], kept), v);
      store_bits(d, running[k], sums + (offset + column) * kBytes<Computed<T>>);
    }
  });
}

template <class T, bool kScaled>
void sum_in_memory(std::byte* sums, const TermRows& term_rows, const TermRef* terms, int64_t count,
                   int64_t visible) {
  using Sum = Computed<T>;
  using Place = hwy::MakeSigned<Sum>;
  const hn::ScalableTag<Sum> d;
  const hn::ScalableTag<Place> di;
  const TermRows rows = term_rows;
  int64_t offset = -rows.width;
  for_each_ahead(0, count, visible, rows.distance, [&](int64_t at, auto prefetches) ROWKIT_LAMBDA {
    const TermRef reference = terms[at];
    const Term<T, kScaled> term(rows, reference >> 1);
    const std::byte* ahead =
        Term<T, kScaled>(rows, terms[prefetches ? at + rows.distance : at] >> 1).source.row;
    if constexpr (prefetches) prefetch_end(ahead, rows.width * kBytes<T>, terms + at);
    const bool starts = (reference & 1) != 0;
    if (starts) offset += rows.width;
    Sum* sum = reinterpret_cast<Sum*>(sums) + offset;
    const TermFilter filter = kScaled && rows.filters ? rows.filters[reference >> 1] : TermFilter{};
    for_each_vector(d, 0, rows.width, [&](int64_t i, auto... lanes) ROWKIT_LAMBDA {
      if constexpr (prefetches) prefetch_at(ahead, i * kBytes<T>);
      auto v = term.at(d, i, lanes...);
      if (filter.winners != nullptr) {
        const auto winners = load_bits(di, filter.winners + i * kBytes<Place>, lanes...);
        const auto won = hn::Eq(winners, hn::Set(di, static_cast<Place>(filter.place)));
        v = hn::IfThenElseZero(hn::RebindMask(d, won), v);
      }
      hn::StoreU(hn::Add(starts ? hn::Zero(d) : hn::LoadU(d, sum + i), v), d, sum + i);
    });
  });
}

/// kOneVector spares the narrowest rows a loop.
template <class T, bool kScaled, class D, bool kOneVector>
void tally_terms(Tally& running, const TermRows& term_rows, const uint64_t* keys, int64_t count,
                 int source_bits) {
  const D d;
  const TermRows rows = term_rows;
  Tally tally = running;
  const uint64_t source_mask = (uint64_t{1} << source_bits) - 1;
  const int64_t width = kLanes<D> == 1 ? 1 : rows.width;
  const int64_t stride = kOneVector ? kLanes<D> * kBytes<Computed<T>> : tally.stride;
  const int64_t distance = kOneVector ? 0 : HWY_MIN(rows.distance, 16);
  for_each_ahead(0, count, count, distance, [&](int64_t i, auto prefetches) ROWKIT_LAMBDA {
    const auto row = static_cast<int64_t>(keys[i] >> source_bits);
    const Term<T, kScaled> term(rows, keys[i] & source_mask);
    const std::byte* ahead =
        Term<T, kScaled>(rows, keys[prefetches ? i + distance : i] & source_mask).source.row;
    std::byte* sum = tally.sums + row * stride;
    if (HWY_UNLIKELY(++tally.counts[row] > kLeafTerms)) {
      for (int64_t offset = 0; offset < stride; offset += kLanes<D> * kBytes<Computed<T>>) {
        store_bits(d, load_bits(d, sum + offset),
                   tally.leaves + tally.leaf_count * stride + offset);
        store_bits(d, hn::Zero(d), sum + offset);
      }
      tally.leaf_rows[tally.leaf_count++] = row;
      tally.counts[row] = 1;
    }
    const auto add = [&](int64_t column, auto... lanes) ROWKIT_LAMBDA {
      if constexpr (prefetches) prefetch_at(ahead, column * kBytes<T>);
      std::byte* at = sum + column * kBytes<Computed<T>>;
      store_bits(d, hn::Add(load_bits(d, at), term.at(d, column, lanes...)), at);
    };
    if constexpr (kOneVector && kLanes<D> > 1) {
      add(0, width);
    } else {
      for_each_vector(d, 0, width, add);
    }
  });
  running.leaf_count = tally.leaf_count;
}

template <class T, bool kScaled>
TermTallier tallier_of(int64_t width) {
  using Sum = Computed<T>;
  using Whole = hn::ScalableTag<Sum>;
  if (width == 1) return {tally_terms<T, kScaled, hn::CappedTag<Sum, 1>, true>, kBytes<Sum>};
  if (width <= kLanes<hn::Full128<Sum>>)
    return {tally_terms<T, kScaled, hn::Full128<Sum>, true>, 16};
  return {tally_terms<T, kScaled, Whole, false>, round_up(width, kLanes<Whole>) * kBytes<Sum>};
}

template <class T, bool kScaled>
SumTerms summer_of(const TermRows& rows) {
  using Sum = Computed<T>;
  if (rows.filters != nullptr || rows.width > kMostVectors * kLanes<hn::ScalableTag<Sum>>) {
    return sum_in_memory<T, kScaled>;
  }
  return with_vectors<Sum>(rows.width, []<class D, int64_t kVectors>() -> SumTerms {
    return sum_in_registers<T, kScaled, D, kVectors>;
  });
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

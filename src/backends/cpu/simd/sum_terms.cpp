// Sums of scattered rows.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/sum_terms.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rowkit::cpu::HWY_NAMESPACE {
namespace {

/// One term's row, read a vector at a time.
template <class T, bool kScaled>
struct Term {
  TermSource source;

  HWY_INLINE Term(const TermRows& rows, TermRef term) {
    const auto index = static_cast<int64_t>(term >> 1);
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

/// Calls `add(term, reference)` for each term, and prefetches.
template <class T, bool kScaled, class Add>
HWY_INLINE void for_each_term(const TermRows& rows, const TermRef* terms, int64_t count,
                              int64_t visible, const Add& add) {
  const int64_t prefetching = rows.distance == 0 ? 0 : visible - rows.distance;
  for (int64_t i = 0; i < count; ++i) {
    if (i < prefetching) {
      prefetch_row(Term<T, kScaled>(rows, terms[i + rows.distance]).source.row,
                   rows.width * kBytes<T>);
    }
    add(Term<T, kScaled>(rows, terms[i]), terms[i]);
  }
}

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
  const auto add = [&](const Term<T, kScaled>& term, TermRef reference) ROWKIT_LAMBDA {
    const auto starts = static_cast<int32_t>(reference & 1);
    offset += rows.width & -starts;
    const auto kept = hn::BitCast(d, hn::Set(di, starts - 1));
#pragma GCC unroll 8
    for (int64_t k = 0; k < kVectors; ++k) {
      const int64_t column = k * kLanes<D>;
      const auto v = k + 1 < kVectors ? term.at(d, column) : term.at(d, column, last_lanes);
      running[k] = hn::Add(hn::And(running[k], kept), v);
      store_bits(d, running[k], sums + (offset + column) * kBytes<Computed<T>>);
    }
  };
  for_each_term<T, kScaled>(rows, terms, count, visible, add);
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
  const auto add = [&](const Term<T, kScaled>& term, TermRef reference) ROWKIT_LAMBDA {
    const bool starts = (reference & 1) != 0;
    if (starts) offset += rows.width;
    Sum* sum = reinterpret_cast<Sum*>(sums) + offset;
    const TermFilter filter = kScaled && rows.filters ? rows.filters[reference >> 1] : TermFilter{};
    for_each_vector(d, 0, rows.width, [&](int64_t i, auto... lanes) ROWKIT_LAMBDA {
      auto v = term.at(d, i, lanes...);
      if (filter.winners != nullptr) {
        const auto winners = load_bits(di, filter.winners + i * kBytes<Place>, lanes...);
        const auto won = hn::Eq(winners, hn::Set(di, static_cast<Place>(filter.place)));
        v = hn::IfThenElseZero(hn::RebindMask(d, won), v);
      }
      hn::StoreU(hn::Add(starts ? hn::Zero(d) : hn::LoadU(d, sum + i), v), d, sum + i);
    });
  };
  for_each_term<T, kScaled>(rows, terms, count, visible, add);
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

}  // namespace rowkit::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rowkit::cpu {

HWY_EXPORT(term_summer);

SumTerms term_summer(DType dtype, const TermRows& rows) {
  return HWY_DYNAMIC_DISPATCH(term_summer)(dtype, rows);
}

}  // namespace rowkit::cpu
#endif

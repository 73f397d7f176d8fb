// The total of each of many contiguous rows, vectorised across the rows.

#if defined(ROWKIT_ROW_TOTALS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ROWKIT_ROW_TOTALS_INL_H
#undef ROWKIT_ROW_TOTALS_INL_H
#else
#define ROWKIT_ROW_TOTALS_INL_H
#endif

#include "backends/cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rowkit::cpu::HWY_NAMESPACE {

/// No chain of additions covers more vectors than this, which bounds the rounding error.
inline constexpr int64_t kChainVectors = 64;

/// A vector whose lanes add up to the total of `term` over one short, padded row.
template <class D, class Term>
HWY_INLINE hn::Vec<D> chain_partials(D d, const hn::TFromD<D>* row, int64_t width,
                                     const Term& term) {
  constexpr int64_t kStep = kLanes<D>;
  const auto at = [&](int64_t i) ROWKIT_LAMBDA { return term(hn::LoadU(d, row + i)); };
  const int64_t last = (width - 1) / kStep * kStep;
  auto partials = hn::IfThenElseZero(hn::FirstN(d, static_cast<size_t>(width - last)), at(last));
  int64_t i = 0;
  for (; i + 4 * kStep <= last; i += 4 * kStep) {
    partials = hn::Add(partials, hn::Add(hn::Add(at(i), at(i + kStep)),
                                         hn::Add(at(i + 2 * kStep), at(i + 3 * kStep))));
  }
  for (; i < last; i += kStep) partials = hn::Add(partials, at(i));
  return partials;
}

/// The same for a row of any length.
template <class D, class Term>
hn::Vec<D> tree_partials(D d, const hn::TFromD<D>* row, int64_t width, const Term& term) {
  if (width <= kChainVectors * kLanes<D>) return chain_partials(d, row, width, term);
  const int64_t half = width / (2 * kLanes<D>)*kLanes<D>;
  return hn::Add(tree_partials(d, row, half, term),
                 tree_partials(d, row + half, width - half, term));
}

/// Halves the lanes for each of kCount vectors until, at one vector for each lane, each has one.
template <int64_t kCount, class D, class Partials>
HWY_INLINE hn::Vec<D> transpose_add(D d, int64_t first, const Partials& partials) {
  if constexpr (kCount == 1) {
    return partials(first);
  } else {
    const auto low = transpose_add<kCount / 2>(d, first, partials);
    const auto high = transpose_add<kCount / 2>(d, first + kCount / 2, partials);
    return hn::Add(hn::ConcatEven(d, high, low), hn::ConcatOdd(d, high, low));
  }
}

/// Lane i is the total of `term` over row i of padded `rows`, for i below `count`. A row's total
/// does not depend on which lane it falls in.
template <class D, class Term>
HWY_INLINE hn::Vec<D> row_totals(D d, const hn::TFromD<D>* rows, int64_t count, int64_t width,
                                 const Term& term) {
  hn::Vec<D> a;
  hn::Vec<D> b;
  hn::Vec<D> c;
  hn::Vec<D> e;
  switch (width) {
    case 1:
      return term(hn::LoadU(d, rows));
    case 2:
      hn::LoadInterleaved2(d, rows, a, b);
      return hn::Add(term(a), term(b));
    case 3:
      hn::LoadInterleaved3(d, rows, a, b, c);
      return hn::Add(hn::Add(term(a), term(b)), term(c));
    case 4:
      hn::LoadInterleaved4(d, rows, a, b, c, e);
      return hn::Add(hn::Add(term(a), term(b)), hn::Add(term(c), term(e)));
    default:
      break;
  }
  if (width <= kLanes<D> && count == kLanes<D>) {
    const auto in_row = hn::FirstN(d, static_cast<size_t>(width));
    return transpose_add<kLanes<D>>(d, 0, [&](int64_t i) ROWKIT_LAMBDA {
      return hn::IfThenElseZero(in_row, term(hn::LoadU(d, rows + i * width)));
    });
  }
  Vectors<D, kLanes<D>> partials;
  if (width <= kChainVectors * kLanes<D>) {
    for (int64_t i = 0; i < count; ++i)
      partials[i] = chain_partials(d, rows + i * width, width, term);
  } else {
    for (int64_t i = 0; i < count; ++i)
      partials[i] = tree_partials(d, rows + i * width, width, term);
  }
  return transpose_add<kLanes<D>>(
      d, 0, [&](int64_t i) ROWKIT_LAMBDA { return i < count ? partials[i] : hn::Zero(d); });
}

}  // namespace rowkit::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

// The total of each of many contiguous rows, vectorised across the rows.

#if defined(ROWKIT_ROW_TOTALS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ROWKIT_ROW_TOTALS_INL_H
#undef ROWKIT_ROW_TOTALS_INL_H
#else
#define ROWKIT_ROW_TOTALS_INL_H
#endif

#include "backends/cpu/simd/lanes-inl.h"
#include "backends/cpu/simd/sum.h"

HWY_BEFORE_NAMESPACE();
namespace rowkit::cpu::HWY_NAMESPACE {

template <class D>
HWY_INLINE hn::Vec<D> add_in_pairs(hn::Vec<D> only) {
  return only;
}

template <class D>
HWY_INLINE hn::Vec<D> add_in_pairs(hn::Vec<D> a, hn::Vec<D> b, hn::Vec<D> c, hn::Vec<D> e) {
  return hn::Add(hn::Add(a, b), hn::Add(c, e));
}

// `term(i)` gives the vector at element i, and `term(i, n)` its first n lanes and zeros.

/// A vector whose lanes add up to the total of the terms in a short range.
template <class D, class Term>
HWY_INLINE hn::Vec<D> chain_partials(D d, int64_t begin, int64_t end, const Term& term) {
  constexpr int64_t kStep = kLanes<D>;
  auto partials = hn::Zero(d);
  for (; begin + 4 * kStep <= end; begin += 4 * kStep) {
    partials = hn::Add(partials, add_in_pairs<D>(term(begin), term(begin + kStep),
                                                 term(begin + 2 * kStep), term(begin + 3 * kStep)));
  }
  for_each_vector(d, begin, end,
                  [&](auto... at) ROWKIT_LAMBDA { partials = hn::Add(partials, term(at...)); });
  return partials;
}

/// The same for a range of any length.
template <class D, class Term>
hn::Vec<D> tree_partials(D d, int64_t begin, int64_t end, Term term) {
  if (end - begin <= kChainVectors * kLanes<D>) return chain_partials(d, begin, end, term);
  const int64_t middle = begin + (end - begin) / 2 / kLanes<D> * kLanes<D>;
  return hn::Add(tree_partials(d, begin, middle, term), tree_partials(d, middle, end, term));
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

/// Adds kCount vectors in the order in which `transpose_add` adds as many lanes.
template <int64_t kCount, class D, class Partials>
HWY_INLINE hn::Vec<D> add_in_tree([[maybe_unused]] D d, int64_t first, const Partials& partials) {
  if constexpr (kCount == 1) {
    return partials(first);
  } else {
    return hn::Add(add_in_tree<kCount / 2>(d, first, partials),
                   add_in_tree<kCount / 2>(d, first + kCount / 2, partials));
  }
}

/// Lane i is the total of the terms of row i, for i below `count`; the rows start at element
/// `first`. A row's total does not depend on which lane it falls in.
template <class D, class Term>
HWY_INLINE hn::Vec<D> term_totals(D d, int64_t first, int64_t count, int64_t width,
                                  const Term& term) {
  if (width <= kLanes<D> && count == kLanes<D>) {
    const auto row = [&](int64_t i) ROWKIT_LAMBDA { return term(first + i * width, width); };
    return hn::Add(hn::Zero(d), transpose_add<kLanes<D>>(d, 0, row));
  }
  Vectors<D, kLanes<D>> partials;
  for (int64_t i = 0; i < count; ++i, first += width) {
    partials[i] = HWY_LIKELY(width <= kChainVectors * kLanes<D>)
                      ? chain_partials(d, first, first + width, term)
                      : tree_partials(d, first, first + width, term);
  }
  if (count == 1)
    return transpose_add<kLanes<D>>(d, 0, [&](int64_t) ROWKIT_LAMBDA { return partials[0]; });
  for (int64_t i = count; i < kLanes<D>; ++i) partials[i] = hn::Zero(d);
  return transpose_add<kLanes<D>>(d, 0, [&](int64_t i) ROWKIT_LAMBDA { return partials[i]; });
}

/// The same for the terms `term(v)` of padded `rows`, which for the shortest rows are split by
/// column.
template <class D, class Term>
HWY_INLINE hn::Vec<D> row_totals(D d, const hn::TFromD<D>* rows, int64_t count, int64_t width,
                                 const Term& term) {
  static_assert(kWidestInterleave == 4);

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
      return add_in_pairs<D>(term(a), term(b), term(c), term(e));
    default:
      return term_totals(d, 0, count, width, [=](int64_t i, auto... lanes) ROWKIT_LAMBDA {
        return first_lanes(d, term(hn::LoadU(d, rows + i)), lanes...);
      });
  }
}

}  // namespace rowkit::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

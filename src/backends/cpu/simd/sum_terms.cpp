// Sums of scattered rows.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/sum_terms.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rowkit::cpu::HWY_NAMESPACE {
namespace {

/// The last `count` elements of a row. The other lanes hold anything.
template <class T, class D>
HWY_INLINE hn::Vec<D> load_row_end(D d, const std::byte* from, int64_t count,
                                   const std::byte* memory_end) {
  if constexpr (!kHasMasks) {
    if (HWY_LIKELY(memory_end - from >= kLanes<D> * kBytes<T>)) return load<T>(d, from);
  }
  return load<T>(d, from, count);
}

/// Calls `add(row, starts_sum)` for each term, and prefetches.
template <class T, class Add>
HWY_INLINE void for_each_term(const TermRows& rows, const TermRef* terms, int64_t count,
                              int64_t visible, const Add& add) {
  const auto row_of = [&](TermRef term) ROWKIT_LAMBDA {
    return rows.data + static_cast<int64_t>(term >> 1) * rows.stride;
  };
  const int64_t prefetching = rows.distance == 0 ? 0 : visible - rows.distance;
  for (int64_t i = 0; i < count; ++i) {
    if (i < prefetching) prefetch_row(row_of(terms[i + rows.distance]), rows.width * kBytes<T>);
    add(row_of(terms[i]), static_cast<int64_t>(terms[i] & 1));
  }
}

/// For rows of up to kVectors vectors. Runs of equal ids end at random, so there is no branch on
/// it: every term stores its running sum, and the last store to each row stays.
template <class T, class D, int64_t kVectors>
void sum_in_registers(std::byte* sums, const TermRows& term_rows, const TermRef* terms,
                      int64_t count, int64_t visible) {
  using Sum = Computed<T>;
  const D d;
  const hn::RebindToSigned<D> di;
  const TermRows rows = term_rows;
  const int64_t last_lanes = rows.width - (kVectors - 1) * kLanes<D>;
  hn::Vec<D> running[kVectors];  // NOLINT(modernize-avoid-c-arrays): vectors lose attributes
  for (auto& sum : running) sum = hn::Zero(d);
  int64_t offset = -rows.width;
  for_each_term<T>(
      rows, terms, count, visible, [&](const std::byte* row, int64_t starts) ROWKIT_LAMBDA {
        offset += rows.width & -starts;
        const auto kept =
            hn::BitCast(d, hn::Set(di, static_cast<hn::TFromD<decltype(di)>>(starts - 1)));
#pragma GCC unroll 8
        for (int64_t k = 0; k < kVectors; ++k) {
          const std::byte* from = row + k * kLanes<D> * kBytes<T>;
          const auto term =
              k + 1 < kVectors ? load<T>(d, from) : load_row_end<T>(d, from, last_lanes, rows.end);
          running[k] = hn::Add(hn::And(running[k], kept), term);
          store_bits(d, running[k], sums + (offset + k * kLanes<D>)*kBytes<Sum>);
        }
      });
}

template <class T>
void sum_in_memory(std::byte* sums, const TermRows& term_rows, const TermRef* terms, int64_t count,
                   int64_t visible) {
  using Sum = Computed<T>;
  const hn::ScalableTag<Sum> d;
  const TermRows rows = term_rows;
  int64_t offset = -rows.width;
  const auto add_row = [&](const std::byte* row, const auto& previous) ROWKIT_LAMBDA {
    Sum* sum = reinterpret_cast<Sum*>(sums) + offset;
    for_each_vector(d, 0, rows.width, [&](int64_t i, auto... lanes) ROWKIT_LAMBDA {
      const std::byte* from = row + i * kBytes<T>;
      if constexpr (sizeof...(lanes) == 0) {
        hn::StoreU(hn::Add(previous(sum + i), load<T>(d, from)), d, sum + i);
      } else {
        hn::StoreU(hn::Add(previous(sum + i), load_row_end<T>(d, from, lanes..., rows.end)), d,
                   sum + i);
      }
    });
  };
  for_each_term<T>(
      rows, terms, count, visible, [&](const std::byte* row, int64_t starts) ROWKIT_LAMBDA {
        if (starts != 0) {
          offset += rows.width;
          add_row(row, [&](const Sum*) ROWKIT_LAMBDA { return hn::Zero(d); });
        } else {
          add_row(row, [&](const Sum* sum) ROWKIT_LAMBDA { return hn::LoadU(d, sum); });
        }
      });
}

template <class T, int64_t kVectors = 1>
SumTerms summer_of(int64_t width) {
  using D = hn::ScalableTag<Computed<T>>;
  if constexpr (kVectors > 8) {
    return sum_in_memory<T>;
  } else {
    if (width <= kVectors * kLanes<D>) return sum_in_registers<T, D, kVectors>;
    return summer_of<T, kVectors + 1>(width);
  }
}

}  // namespace

SumTerms term_summer(DType dtype, int64_t width) {
  return with_float_type(dtype, [&]<class T>(T) {
    // A whole vector for each very short row would cross a cache line in every store.
    using Short = hn::Full128<Computed<T>>;
    return width <= kLanes<Short> ? sum_in_registers<T, Short, 1> : summer_of<T>(width);
  });
}

}  // namespace rowkit::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rowkit::cpu {

HWY_EXPORT(term_summer);

SumTerms term_summer(DType dtype, int64_t width) {
  return HWY_DYNAMIC_DISPATCH(term_summer)(dtype, width);
}

}  // namespace rowkit::cpu
#endif

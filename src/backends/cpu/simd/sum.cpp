#include "backends/cpu/simd/sum.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/sum.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/row_totals-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rowkit::cpu::HWY_NAMESPACE {
namespace {

/// Calls `use(term)`, where `term` reads x, or x * y, as `term_totals` wants it.
template <class T, class Use>
HWY_INLINE void with_term(Run x, Run y, int64_t count, const Use& use) {
  using D = hn::ScalableTag<Computed<T>>;
  const auto read = [count](Run run, int64_t i, auto... lanes) ROWKIT_LAMBDA {
    __builtin_prefetch(run.next + i * kBytes<T>);
    const std::byte* from = run.data + i * kBytes<T>;
    if (kHasMasks || i + kLanes<D> > count) return load<T>(D(), from, lanes...);
    return first_lanes(D(), load<T>(D(), from), lanes...);
  };
  if (y.data == nullptr) return use([=](auto... at) ROWKIT_LAMBDA { return read(x, at...); });
  use([=](auto... at) ROWKIT_LAMBDA { return hn::Mul(read(x, at...), read(y, at...)); });
}

template <class T, bool kAdd>
void accumulate(std::byte* sums, Run x, Run y, int64_t count) {
  const hn::ScalableTag<Computed<T>> d;
  with_term<T>(x, y, count, [&](const auto& term) ROWKIT_LAMBDA {
    for_each_vector(d, 0, count, [&](int64_t i, auto... lanes) ROWKIT_LAMBDA {
      std::byte* sum = sums + i * kBytes<Computed<T>>;
      auto v = term(i, lanes...);
      if constexpr (kAdd) v = hn::Add(load_bits(d, sum, lanes...), v);
      store_bits(d, v, sum, lanes...);
    });
  });
}

template <class T>
void row_sums(std::byte* sums, Run x, Run y, int64_t rows, int64_t width) {
  using D = hn::ScalableTag<Computed<T>>;
  with_term<T>(x, y, rows * width, [&](const auto& term) ROWKIT_LAMBDA {
    for (int64_t row = 0; row < rows; row += kLanes<D>) {
      const auto totals =
          term_totals(D(), row * width, HWY_MIN(rows - row, kLanes<D>), width, term);
      store_bits(D(), totals, sums + row * kBytes<Computed<T>>);
    }
  });
}

template <class T>
void column_sums(std::byte* sums, Run x, Run y, int64_t outer, int64_t middle, int64_t inner) {
  const hn::ScalableTag<Computed<T>> d;
  with_term<T>(x, y, outer * middle * inner, [&](const auto& term) ROWKIT_LAMBDA {
    for (int64_t matrix = 0; matrix < outer; ++matrix) {
      for_each_vector(d, 0, inner, [&](int64_t column, auto... lanes) ROWKIT_LAMBDA {
        int64_t at = matrix * middle * inner + column;
        const int64_t end = at + middle * inner;
        const auto row = [&](int64_t i) ROWKIT_LAMBDA { return term(at + i * inner, lanes...); };
        auto sum = row(0);
        for (at += inner; at + 3 * inner < end; at += 4 * inner) {
          sum = hn::Add(sum, hn::Add(hn::Add(row(0), row(1)), hn::Add(row(2), row(3))));
        }
        for (; at < end; at += inner) sum = hn::Add(sum, row(0));
        store_bits(d, sum, sums + (matrix * inner + column) * kBytes<Computed<T>>);
      });
    }
  });
}

/// Sums the rows of each [middle, inner] matrix. A store may run into the next result, which is
/// written later.
template <class D, class Sum = hn::TFromD<D>>
void fold_columns(D d, Sum* to, Sum* from, int64_t outer, int64_t middle, int64_t inner) {
  const hn::ScalableTag<Sum> whole;
  constexpr int64_t kLongestChain = 16;
  for (int64_t matrix = 0; matrix < outer; ++matrix, from += middle * inner, to += inner) {
    // Adding one half of the rows to the other uses whole vectors, however short the rows are.
    int64_t rows = middle;
    while (rows > kLongestChain) {
      const int64_t moved = rows / 2 * inner;
      rows -= rows / 2;
      for_each_vector(whole, 0, moved, [&](int64_t i, auto... lanes) ROWKIT_LAMBDA {
        const auto term = first_lanes(whole, hn::LoadU(whole, from + rows * inner + i), lanes...);
        hn::StoreU(hn::Add(hn::LoadU(whole, from + i), term), whole, from + i);
      });
    }
    for (int64_t column = 0; column < inner; column += kLanes<D>) {
      auto sum = hn::LoadU(d, from + column);
      for (int64_t row = 1; row < rows; ++row) {
        sum = hn::Add(sum, hn::LoadU(d, from + row * inner + column));
      }
      hn::StoreU(sum, d, to + column);
    }
  }
}

template <class Sum>
void fold(std::byte* to_bytes, std::byte* from_bytes, int64_t outer, int64_t middle,
          int64_t inner) {
  auto* to = reinterpret_cast<Sum*>(to_bytes);
  auto* from = reinterpret_cast<Sum*>(from_bytes);
  using D = hn::ScalableTag<Sum>;
  using Short = hn::Full128<Sum>;
  if (inner > kLanes<Short>) return fold_columns(D(), to, from, outer, middle, inner);
  if (inner > 1) return fold_columns(Short(), to, from, outer, middle, inner);
  const auto itself = [](hn::Vec<D> v) ROWKIT_LAMBDA { return v; };
  for (int64_t row = 0; row < outer; row += kLanes<D>) {
    const int64_t count = HWY_MIN(outer - row, kLanes<D>);
    hn::StoreU(row_totals(D(), from + row * middle, count, middle, itself), D(), to + row);
  }
}

template <class T>
void round_sums(std::byte* out, const std::byte* sums, int64_t count) {
  const hn::ScalableTag<Computed<T>> d;
  for_each_vector(d, 0, count, [&](int64_t i, auto... lanes) ROWKIT_LAMBDA {
    store<T>(d, load_bits(d, sums + i * kBytes<Computed<T>>, lanes...), out + i * kBytes<T>,
             lanes...);
  });
}

}  // namespace

SumKernels sum_kernels(DType dtype) {
  return with_number_type(dtype, []<class T>(T) {
    return SumKernels{accumulate<T, false>, accumulate<T, true>, fold<Computed<T>>,
                      row_sums<T>,          column_sums<T>,      round_sums<T>};
  });
}

}  // namespace rowkit::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rowkit::cpu {

HWY_EXPORT(sum_kernels);

SumKernels sum_kernels(DType dtype) { return HWY_DYNAMIC_DISPATCH(sum_kernels)(dtype); }

}  // namespace rowkit::cpu
#endif

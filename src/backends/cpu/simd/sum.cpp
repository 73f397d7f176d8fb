#include "backends/cpu/simd/sum.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/sum.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/row_totals-inl.h"
#include "core/layout.h"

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
HWY_INLINE const std::byte* address_of(RowsAcross from, int64_t term, int64_t rows) {
  return from.data + (from.offsets == nullptr ? term * rows * kBytes<T> : from.offsets[term]);
}

// In the two functions below, each lane of `chain_partials` has a partial sum for every row, and
// these lie together in `partials`.

/// With no gaps in the terms, all lanes of all rows make one run.
template <class T>
void joined_partials(std::byte* partials, const std::byte* x, const std::byte* y, int64_t rows,
                     int64_t width) {
  using D = hn::ScalableTag<Computed<T>>;
  constexpr int64_t kSumBytes = kBytes<Computed<T>>;
  const D d;
  const int64_t run = kLanes<D> * rows;
  const int64_t count = width * rows;
  // About as much as the first-level cache holds twice: one piece in use, and one on its way.
  const int64_t piece = round_up(8192 / kBytes<T>, 4 * run);
  const auto ahead = [&](const std::byte* data) {
    return data == nullptr ? Run() : Run(data, data + piece * kBytes<T>);
  };
  with_term<T>(ahead(x), ahead(y), count, [&](const auto& term) ROWKIT_LAMBDA {
    for (int64_t begin = 0; begin < count; begin += piece) {
      const int64_t end = HWY_MIN(begin + piece, count);
      const int64_t end_of_fours = end - (end - begin) % (4 * run);
      for (int64_t column = 0; column < run; column += kLanes<D>) {
        auto sum = begin == 0 ? hn::Zero(d) : load_bits(d, partials + column * kSumBytes);
        int64_t i = begin + column;
        for (; i < end_of_fours; i += 4 * run)
          sum = hn::Add(
              sum, add_in_pairs<D>(term(i), term(i + run), term(i + 2 * run), term(i + 3 * run)));
        for (; i + kLanes<D> <= end; i += run) sum = hn::Add(sum, term(i));
        if (i < end) sum = hn::Add(sum, term(i, end - i));
        store_bits(d, sum, partials + column * kSumBytes);
      }
    }
  });
}

/// There are kStep lanes, which start `stretch` bytes apart.
template <class T, int64_t kStep>
void separate_partials(std::byte* partials, int64_t stretch, RowsAcross x, RowsAcross y,
                       int64_t rows, int64_t width) {
  using D = hn::ScalableTag<Computed<T>>;
  constexpr int64_t kAheadBytes = 2048;
  const D d;
  const auto add_all = [&](const auto& term_at) ROWKIT_LAMBDA {
    const auto add_to_lane = [&](int64_t first, const auto&... terms) ROWKIT_LAMBDA {
      std::byte* lane = partials + first % kStep * stretch;
      for_each_vector(d, 0, rows, [&](int64_t i, auto... count) ROWKIT_LAMBDA {
        std::byte* sum = lane + i * kBytes<Computed<T>>;
        const auto so_far = first < kStep ? hn::Zero(d) : load_bits(d, sum);
        store_bits(d, hn::Add(so_far, add_in_pairs<D>(terms(i, count...)...)), sum);
      });
    };
    int64_t done = 0;
    for (; done + 4 * kStep <= width; done += 4 * kStep) {
      for (int64_t i = done; i < done + kStep; ++i) {
        add_to_lane(i, term_at(i), term_at(i + kStep), term_at(i + 2 * kStep),
                    term_at(i + 3 * kStep));
      }
    }
    for (; done < width; ++done) add_to_lane(done, term_at(done));
  };
  const int64_t ahead = HWY_MIN(kStep, ceil_div(kAheadBytes, rows * kBytes<T>));
  const auto read = [&](RowsAcross from, int64_t term) ROWKIT_LAMBDA {
    // The term that takes this one's place a few turns later.
    const int64_t next = term + ahead + (term % kStep + ahead >= kStep ? 3 * kStep : 0);
    const Run run(address_of<T>(from, term, rows),
                  address_of<T>(from, next < width ? next : term % (4 * kStep), rows) +
                      (next < width ? 0 : from.ahead));
    return [=](int64_t i, auto... count) ROWKIT_LAMBDA {
      __builtin_prefetch(run.next + i * kBytes<T>);
      return load<T>(d, run.data + i * kBytes<T>, count...);
    };
  };
  if (y.data == nullptr) return add_all([&](int64_t term) ROWKIT_LAMBDA { return read(x, term); });
  add_all([&](int64_t term) ROWKIT_LAMBDA {
    return [a = read(x, term), b = read(y, term)](auto... at)
               ROWKIT_LAMBDA { return hn::Mul(a(at...), b(at...)); };
  });
}

template <class T>
void row_sums_across(std::byte* sums, RowsAcross x, RowsAcross y, int64_t rows, int64_t width) {
  using D = hn::ScalableTag<Computed<T>>;
  constexpr int64_t kSumBytes = kBytes<Computed<T>>;
  constexpr int64_t kMostJoined = 64;
  const D d;
  const bool joins = x.offsets == nullptr && y.offsets == nullptr && rows <= kMostJoined;
  const int64_t stretch = (joins ? rows : round_up(rows, kLanes<D>)) * kSumBytes;
  if (joins) {
    joined_partials<T>(sums, x.data, y.data, rows, width);
  } else {
    separate_partials<T, kLanes<D>>(sums, stretch, x, y, rows, width);
  }
  for (int64_t at = 0; at < stretch; at += kLanes<D> * kSumBytes) {
    const auto lane = [&](int64_t i) ROWKIT_LAMBDA {
      return i < width ? load_bits(d, sums + i * stretch + at) : hn::Zero(d);
    };
    store_bits(d, add_in_tree<kLanes<D>>(d, 0, lane), sums + at);
  }
}

template <class T>
void short_sums_across(std::byte* sums, RowsAcross x, RowsAcross y, int64_t rows, int64_t width) {
  separate_partials<T, 1>(sums, 0, x, y, rows, width);
}

template <class T>
void column_sums(std::byte* sums, Run x, Run y, int64_t outer, int64_t middle, int64_t inner) {
  using D = hn::ScalableTag<Computed<T>>;
  const D d;
  with_term<T>(x, y, outer * middle * inner, [&](const auto& term) ROWKIT_LAMBDA {
    for (int64_t matrix = 0; matrix < outer; ++matrix) {
      for_each_vector(d, 0, inner, [&](int64_t column, auto... lanes) ROWKIT_LAMBDA {
        int64_t at = matrix * middle * inner + column;
        const int64_t end = at + middle * inner;
        const auto row = [&](int64_t i) ROWKIT_LAMBDA { return term(at + i * inner, lanes...); };
        auto sum = hn::Zero(d);
        for (; at + 3 * inner < end; at += 4 * inner) {
          sum = hn::Add(sum, add_in_pairs<D>(row(0), row(1), row(2), row(3)));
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
    return SumKernels{kLanes<hn::ScalableTag<Computed<T>>>,
                      accumulate<T, false>,
                      accumulate<T, true>,
                      fold<Computed<T>>,
                      row_sums<T>,
                      row_sums_across<T>,
                      column_sums<T>,
                      short_sums_across<T>,
                      round_sums<T>};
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

// Pools bags of table rows.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/pool.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/rows-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rowkit::cpu::HWY_NAMESPACE {
namespace {

/// Calls `visit(row, position)` for each id of a bag but padding, and returns how many that was.
/// Calls `prefetch(row)` for the rows ahead, in later bags too. An Id of void is looked up as it
/// runs.
template <class Id, class Prefetch, class Visit>
HWY_INLINE int64_t visit_rows(const PoolBatch& batch, int64_t bag, const Prefetch& prefetch,
                              const Visit& visit) {
  const auto id_at = [&](int64_t i) ROWKIT_LAMBDA -> int64_t {
    const bool wide = std::is_void_v<Id> ? batch.ids_are_int64 : std::is_same_v<Id, int64_t>;
    return wide ? static_cast<const int64_t*>(batch.ids)[i]
                : static_cast<const int32_t*>(batch.ids)[i];
  };
  const TermRows& table = batch.table;
  const int64_t begin = batch.offsets[bag];
  const int64_t end = batch.offsets[bag + 1];
  int64_t count = end - begin;
  for_each_ahead(begin, end, batch.id_count, table.distance,
                 [&](int64_t i, auto prefetches) ROWKIT_LAMBDA {
                   if constexpr (prefetches)
                     prefetch(row_address(table.data, id_at(i + table.distance), table.stride));
                   if (HWY_UNLIKELY(id_at(i) == batch.padding)) {
                     --count;
                   } else {
                     visit(table.data + id_at(i) * table.stride, i);
                   }
                 });
  return count;
}

template <class D>
HWY_INLINE hn::Vec<D> finished(D d, hn::Vec<D> sum, PoolMode mode, int64_t count) {
  if (HWY_UNLIKELY(count == 0)) return hn::Zero(d);
  if (mode == PoolMode::sum) return sum;
  const auto size = hn::Set(d, static_cast<hn::TFromD<D>>(count));
  return hn::Div(sum, mode == PoolMode::mean ? size : hn::Sqrt(size));
}

template <class T, class Row, class Id, bool kWeighted>
void sum_columns(const PoolBatch& bags) {
  using Sum = Computed<T>;
  using D = typename Row::D;
  const D d;
  const PoolBatch batch = bags;
  const int64_t width = batch.table.width;
  const auto prefetch = [&](const std::byte* row)
                            ROWKIT_LAMBDA { prefetch_short_row<T, Row>(row, width, &bags); };

  for (int64_t bag = 0; bag < batch.count; ++bag) {
    // -0 is the one value whose addition changes nothing, so a bag of one id gives that row's bits.
    Vectors<D, Row::kVectors> sums;
    Row::each(width, [&](int64_t k, int64_t) ROWKIT_LAMBDA { sums[k] = hn::Set(d, Sum{-0.0}); });
    const auto add = [&](const std::byte* row, int64_t i) ROWKIT_LAMBDA {
      Row::each(width, [&](int64_t k, int64_t column) ROWKIT_LAMBDA {
        const auto v = load<T>(d, row + column * kBytes<T>);
        sums[k] =
            kWeighted
                ? hn::MulAdd(v, hn::Set(d, reinterpret_cast<const Sum*>(batch.weights)[i]), sums[k])
                : hn::Add(sums[k], v);
      });
    };
    const int64_t count = visit_rows<Id>(batch, bag, prefetch, add);

    std::byte* out = batch.out + bag * batch.out_stride;
    if (HWY_UNLIKELY(batch.counts != nullptr)) {
      batch.counts[bag] = count;
      Row::each(width, [&](int64_t k, int64_t column)
                           ROWKIT_LAMBDA { store_bits(d, sums[k], out + column * kBytes<Sum>); });
    } else {
      Row::each(width, [&](int64_t k, int64_t column) ROWKIT_LAMBDA {
        store<T>(d, finished(d, sums[k], batch.mode, count), out + column * kBytes<T>);
      });
    }
  }
}

/// Wide rows are pooled in strips that fit the registers.
template <class T>
void sum_bags(const PoolBatch& batch) {
  using Sum = Computed<T>;
  using Kernel = void (*)(const PoolBatch&);
  constexpr int64_t kStrip = kMostVectors * kLanes<hn::ScalableTag<Sum>>;
  PoolBatch strip = batch;
  for (int64_t column = 0; column < batch.table.width; column += kStrip) {
    strip.table.data = batch.table.data + column * kBytes<T>;
    strip.table.width = HWY_MIN(batch.table.width - column, kStrip);
    strip.table.distance = batch.table.distance * batch.table.width / strip.table.width;
    strip.out = batch.out + column * (batch.counts != nullptr ? kBytes<Sum> : kBytes<T>);
    with_short_row<Sum>(strip.table.width, [&]<class Row>(Row) -> Kernel {
      if (batch.weights != nullptr) return sum_columns<T, Row, void, true>;
      return batch.ids_are_int64 ? sum_columns<T, Row, int64_t, false>
                                 : sum_columns<T, Row, int32_t, false>;
    })(strip);
  }
}

template <class T, class D>
void max_bags_of(const PoolBatch& bags) {
  using Sum = Computed<T>;
  using Place = hwy::MakeSigned<Sum>;
  const D d;
  const hn::RebindToSigned<D> di;
  const PoolBatch batch = bags;
  const int64_t width = batch.table.width;
  const RowReader<T, D> reader(width);
  auto* best = reinterpret_cast<Sum*>(batch.scratch);
  auto* places = reinterpret_cast<Place*>(batch.scratch + width * kBytes<Sum> + kPadBytes);

  const auto prefetch = [&](const std::byte* row) ROWKIT_LAMBDA {
    for (int64_t offset = 0; offset < width * kBytes<T>; offset += kLineBytes)
      prefetch_at(row, offset);
    prefetch_end(row, width * kBytes<T>, best);
  };

  for (int64_t bag = 0; bag < batch.count; ++bag) {
    bool empty = true;
    visit_rows<void>(batch, bag, prefetch, [&](const std::byte* row, int64_t i) ROWKIT_LAMBDA {
      const auto place = hn::Set(di, static_cast<Place>(i - batch.offsets[bag]));
      reader.each(row, [&](int64_t column, hn::Vec<D> v) ROWKIT_LAMBDA {
        auto winner = place;
        if (!empty) {
          const auto held = hn::LoadU(d, best + column);
          const auto wins = hn::AndNot(hn::Le(v, held), hn::Eq(held, held));
          v = hn::IfThenElse(wins, v, held);
          winner = hn::IfThenElse(hn::RebindMask(di, wins), place, hn::LoadU(di, places + column));
        }
        hn::StoreU(v, d, best + column);
        hn::StoreU(winner, di, places + column);
      });
      empty = false;
    });
    for_each_vector(d, 0, width, [&](int64_t column, auto... lanes) ROWKIT_LAMBDA {
      store<T>(d, empty ? hn::Zero(d) : hn::LoadU(d, best + column),
               batch.out + bag * batch.out_stride + column * kBytes<T>, lanes...);
      if (batch.winners == nullptr) return;
      store_bits(di, empty ? hn::Zero(di) : hn::LoadU(di, places + column),
                 batch.winners + (bag * width + column) * kBytes<Place>, lanes...);
    });
  }
}

template <class T>
void max_bags(const PoolBatch& batch) {
  with_row_vector<Computed<T>>(batch.table.width,
                               []<class D>(D) { return &max_bags_of<T, D>; })(batch);
}

template <class T>
void finish_row(std::byte* out, const std::byte* sums, int64_t width, PoolMode mode,
                int64_t count) {
  const hn::ScalableTag<Computed<T>> d;
  for_each_vector(d, 0, width, [&](int64_t i, auto... lanes) ROWKIT_LAMBDA {
    const auto sum = load_bits(d, sums + i * kBytes<Computed<T>>, lanes...);
    store<T>(d, finished(d, sum, mode, count), out + i * kBytes<T>, lanes...);
  });
}

}  // namespace

PoolKernels pool_kernels(DType dtype) {
  return with_float_type(
      dtype, []<class T>(T) { return PoolKernels{sum_bags<T>, max_bags<T>, finish_row<T>}; });
}

}  // namespace rowkit::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rowkit::cpu {

HWY_EXPORT(pool_kernels);

PoolKernels pool_kernels(DType dtype) { return HWY_DYNAMIC_DISPATCH(pool_kernels)(dtype); }

}  // namespace rowkit::cpu
#endif

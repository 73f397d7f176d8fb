#include "backends/cpu/simd/pool.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/pool.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/rows-inl.h"
#include "core/layout.h"

HWY_BEFORE_NAMESPACE();
namespace rowkit::cpu::HWY_NAMESPACE {
namespace {

/// Calls `visit(row, position, ahead)` for each id of a bag but padding, and returns how many that
/// was. `ahead` is a row to prefetch, which may be of a later bag, or else nullptr itself. An Id of
/// void is looked up as it runs.
template <class Id, class Visit>
HWY_INLINE int64_t visit_rows(const PoolBatch& batch, int64_t bag, const std::byte* data,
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
                   if (HWY_UNLIKELY(id_at(i) == batch.padding)) {
                     --count;
                   } else if constexpr (prefetches) {
                     visit(data + id_at(i) * table.stride, i,
                           row_address(data, id_at(i + table.distance), table.stride));
                   } else {
                     visit(data + id_at(i) * table.stride, i, nullptr);
                   }
                 });
  return count;
}

/// Calls `write(finished)`, where `finished(sum)` gives a vector of the bag's result as it is
/// stored.
template <class T, class D, class Write>
HWY_INLINE void with_finish(D d, PoolMode mode, int64_t count, const Write& write) {
  if (count == 0)
    return write([](hn::Vec<D>) ROWKIT_LAMBDA { return hn::Zero(hn::Rebind<Stored<T>, D>()); });
  if (mode == PoolMode::sum)
    return write([d](hn::Vec<D> sum) ROWKIT_LAMBDA { return narrow<T>(d, sum); });
  const auto size = hn::Set(d, static_cast<hn::TFromD<D>>(count));
  const auto divisor = mode == PoolMode::mean ? size : hn::Sqrt(size);
  write([&](hn::Vec<D> sum) ROWKIT_LAMBDA { return narrow<T>(d, hn::Div(sum, divisor)); });
}

/// Pools `width` columns of one bag, from `first` on.
template <class T, class Row, class Id, bool kWeighted>
HWY_INLINE void sum_strip(const PoolBatch& batch, int64_t bag, int64_t first, int64_t width) {
  using Sum = Computed<T>;
  using D = typename Row::D;
  const D d;
  // -0 is the one value whose addition changes nothing, so a bag of one id gives that row's bits.
  Vectors<D, Row::kVectors> sums;
  Row::each(width, [&](int64_t k, int64_t) ROWKIT_LAMBDA { sums[k] = hn::Set(d, Sum{-0.0}); });
  const std::byte* data = batch.table.data + first * kBytes<T>;
  const bool straddles = may_straddle(data, batch.table.stride, width * kBytes<T>);
  const auto add = [&](const std::byte* row, int64_t i, auto ahead) ROWKIT_LAMBDA {
    if (straddles) prefetch_end(ahead, width * kBytes<T>, batch.offsets);
    Row::each(width, [&](int64_t k, int64_t column) ROWKIT_LAMBDA {
      prefetch_at(ahead, k * kLanes<D> * kBytes<T>);
      const auto v = load<T>(d, row + column * kBytes<T>);
      sums[k] =
          kWeighted
              ? hn::MulAdd(v, hn::Set(d, reinterpret_cast<const Sum*>(batch.weights)[i]), sums[k])
              : hn::Add(sums[k], v);
    });
  };
  const int64_t count = visit_rows<Id>(batch, bag, data, add);

  std::byte* out = batch.out + bag * batch.out_stride;
  if (HWY_UNLIKELY(batch.counts != nullptr)) {
    batch.counts[bag] = count;
    Row::each(width, [&](int64_t k, int64_t column) ROWKIT_LAMBDA {
      store_bits(d, sums[k], out + (first + column) * kBytes<Sum>);
    });
  } else {
    with_finish<T>(d, batch.mode, count, [&](const auto& finished) ROWKIT_LAMBDA {
      Row::each(width, [&](int64_t k, int64_t column) ROWKIT_LAMBDA {
        store_bits(hn::Rebind<Stored<T>, D>(), finished(sums[k]),
                   out + (first + column) * kBytes<T>);
      });
    });
  }
}

/// Rows too wide for the registers go in equal strips, the last of which may overlap the one
/// before. Sums kept in memory would fill the store queue, and so leave fewer misses in flight.
template <class T, class Row, class Id, bool kWeighted>
void sum_in_registers(const PoolBatch& bags, int64_t strip) {
  const PoolBatch batch = bags;
  const int64_t last = Row::kVectors > kMostVectors / 2 ? batch.table.width - strip : 0;
  for (int64_t i = 0; i < batch.count; ++i) {
    const int64_t bag = batch.order == nullptr ? i : batch.order[i];
    for (int64_t first = 0; first < last + strip; first += strip) {
      sum_strip<T, Row, Id, kWeighted>(batch, bag, HWY_MIN(first, last), strip);
    }
  }
}

template <class T>
void finish_row(std::byte* out, const std::byte* sums, int64_t width, PoolMode mode,
                int64_t count) {
  using D = hn::ScalableTag<Computed<T>>;
  with_finish<T>(D(), mode, count, [&](const auto& finished) ROWKIT_LAMBDA {
    for_each_vector(D(), 0, width, [&](int64_t i, auto... lanes) ROWKIT_LAMBDA {
      const auto sum = load_bits(D(), sums + i * kBytes<Computed<T>>, lanes...);
      store_bits(hn::Rebind<Stored<T>, D>(), finished(sum), out + i * kBytes<T>, lanes...);
    });
  });
}

template <class T, class Row>
void sum_strips(PoolBatch batch, int64_t strip) {
  batch.table.distance *= ceil_div(batch.table.width, strip);
  if (batch.weights != nullptr) return sum_in_registers<T, Row, void, true>(batch, strip);
  if (batch.ids_are_int64) return sum_in_registers<T, Row, int64_t, false>(batch, strip);
  sum_in_registers<T, Row, int32_t, false>(batch, strip);
}

template <class T>
void sum_bags(const PoolBatch& batch) {
  using D = hn::ScalableTag<Computed<T>>;
  const int64_t width = batch.table.width;
  // Longer strips read memory faster, where there are the registers for them.
  constexpr int64_t kLongest = 2 * kMostVectors * kLanes<D>;
  if constexpr (kHasMasks) {
    const bool overlap_little = round_up(width, kLongest) <= width + width / 4;
    if (width >= kLongest && overlap_little)
      return sum_strips<T, ShortRow<D, 2 * kMostVectors>>(batch, kLongest);
  }
  const int64_t strips = ceil_div(width, kMostVectors * kLanes<D>);
  const int64_t strip = strips == 1 ? width : round_up(ceil_div(width, strips), kLanes<D>);
  with_short_row<Computed<T>>(strip, []<class Row>(Row) { return &sum_strips<T, Row>; })(batch,
                                                                                         strip);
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

  for (int64_t bag = 0; bag < batch.count; ++bag) {
    bool empty = true;
    visit_rows<void>(batch, bag, batch.table.data,
                     [&](const std::byte* row, int64_t i, auto ahead) ROWKIT_LAMBDA {
                       prefetch_end(ahead, width * kBytes<T>, best);
                       const auto place = hn::Set(di, static_cast<Place>(i - batch.offsets[bag]));
                       reader.each(row, [&](int64_t column, hn::Vec<D> v) ROWKIT_LAMBDA {
                         prefetch_at(ahead, column * kBytes<T>);
                         auto winner = place;
                         if (!empty) {
                           const auto held = hn::LoadU(d, best + column);
                           const auto wins = hn::AndNot(hn::Le(v, held), hn::Eq(held, held));
                           v = hn::IfThenElse(wins, v, held);
                           winner = hn::IfThenElse(hn::RebindMask(di, wins), place,
                                                   hn::LoadU(di, places + column));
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

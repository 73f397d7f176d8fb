#include "backends/cpu/simd/update.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/update.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/row_totals-inl.h"
#include "backends/cpu/simd/rows-inl.h"
#include "core/hash.h"

HWY_BEFORE_NAMESPACE();
namespace rowkit::cpu::HWY_NAMESPACE {
namespace {

using optim::Rule;

template <class V>
HWY_INLINE V square_root(V v) {
  return hn::Sqrt(v);
}

#define ROWKIT_FORMULA HWY_INLINE
#include "core/update_rules-inl.h"
#undef ROWKIT_FORMULA

template <class D>
HWY_INLINE Coefficients<hn::Vec<D>> coefficients(D d, const RowUpdate& update) {
  const auto all = [&](double value)
                       ROWKIT_LAMBDA { return hn::Set(d, static_cast<hn::TFromD<D>>(value)); };
  const auto [beta1, beta2] = update.betas;
  return {all(update.rate), all(update.keep), all(update.eps), all(beta1),
          all(beta2),       all(1 - beta1),   all(1 - beta2)};
}

/// Rounds away from zero with a probability equal to the fraction that the format drops.
template <class T, class D>
HWY_INLINE auto narrow_stochastically(D d, hn::Vec<D> v, hn::Vec<hn::RebindToUnsigned<D>> counter) {
  const hn::RebindToUnsigned<D> du;
  // The 32-bit finaliser of MurmurHash3, less its last step, which changes only the low bits.
  auto random = hn::Mul(hn::Xor(counter, hn::ShiftRight<16>(counter)), hn::Set(du, 0x85EBCA6BU));
  random = hn::Mul(hn::Xor(random, hn::ShiftRight<13>(random)), hn::Set(du, 0xC2B2AE35U));
  const auto is_number = hn::RebindMask(du, hn::Eq(v, v));
  if constexpr (std::is_same_v<T, BFloat16>) {
    const auto nudge = hn::IfThenElseZero(is_number, hn::ShiftRight<16>(random));
    return upper_halves(d, hn::Add(hn::BitCast(du, v), nudge));
  } else {
    // Subnormals are spaced like the lowest normal numbers, so they are rounded up there.
    const auto least_normal = hn::Set(d, 0x1p-14F);
    const auto lift = hn::IfThenElseZero(hn::Lt(hn::Abs(v), least_normal), least_normal);
    const auto nudge = hn::IfThenElseZero(is_number, hn::ShiftRight<19>(random));
    const auto nudged = hn::Add(hn::BitCast(du, hn::Add(hn::Abs(v), lift)), nudge);
    const auto cut = hn::BitCast(d, hn::And(nudged, hn::Set(du, 0xFFFFE000U)));
    return narrow<T>(d, hn::CopySignToAbs(hn::Sub(cut, lift), v));
  }
}

/// The new values for one vector of a row.
template <class T>
struct Step {
  using D = hn::ScalableTag<Computed<T>>;
  hn::Vec<hn::Rebind<Stored<T>, D>> weight;
  hn::Vec<D> first;
  hn::Vec<D> second;
};

template <class T, Rule kRule>
void apply(const RowUpdate& update, const UpdateBatch& rows) {
  using Sum = Computed<T>;
  using D = typename Step<T>::D;
  constexpr bool kHasFirst = kRule != Rule::sgd;
  constexpr bool kHasSecond = kRule == Rule::adam;
  const D d;
  const auto c = coefficients(d, update);
  const UpdateBatch batch = rows;
  const int64_t state_stride = batch.width * kBytes<Sum>;
  const auto* grads = reinterpret_cast<const Sum*>(batch.sums);

  const auto update_row = [&](int64_t r, auto prefetches) ROWKIT_LAMBDA {
    std::byte* weights = batch.table + batch.rows[r] * batch.table_stride;
    const int64_t in_state = batch.rows[r] * state_stride;
    const int64_t ahead = batch.rows[prefetches ? r + batch.distance : r];
    const auto for_each_ahead_row = [&](const auto& prefetch) ROWKIT_LAMBDA {
      if constexpr (!prefetches) return;
      prefetch(batch.table + ahead * batch.table_stride, kBytes<T>);
      if constexpr (kHasFirst) prefetch(batch.state[0] + ahead * state_stride, kBytes<Sum>);
      if constexpr (kHasSecond) prefetch(batch.state[1] + ahead * state_stride, kBytes<Sum>);
    };
    const auto prefetch_column = [&](int64_t i) ROWKIT_LAMBDA {
      for_each_ahead_row([&](const std::byte* row, int64_t size)
                             ROWKIT_LAMBDA { prefetch_at<kForWriting>(row, i * size); });
    };
    const auto compute = [&](int64_t i) ROWKIT_LAMBDA {
      Step<T> step{.weight = {}, .first = hn::Zero(d), .second = hn::Zero(d)};
      if constexpr (kHasFirst)
        step.first = load_bits(d, batch.state[0] + in_state + i * kBytes<Sum>);
      if constexpr (kHasSecond)
        step.second = load_bits(d, batch.state[1] + in_state + i * kBytes<Sum>);
      const int64_t in_batch = r * batch.width + i;
      const auto weight = updated<kRule>(c, load<T>(d, weights + i * kBytes<T>),
                                         load_bits(d, grads + in_batch), step.first, step.second);
      if constexpr (kIs16Bit<T>) {
        step.weight = narrow_stochastically<T>(
            d, weight, load_bits(hn::ScalableTag<uint32_t>(), batch.noise + in_batch));
      } else {
        step.weight = weight;
      }
      return step;
    };
    const auto write = [&](int64_t i, const Step<T>& step) ROWKIT_LAMBDA {
      store_bits(hn::Rebind<Stored<T>, D>(), step.weight, weights + i * kBytes<T>);
      if constexpr (kHasFirst)
        store_bits(d, step.first, batch.state[0] + in_state + i * kBytes<Sum>);
      if constexpr (kHasSecond)
        store_bits(d, step.second, batch.state[1] + in_state + i * kBytes<Sum>);
    };

    // The last vector may overlap the one before, so it is computed first, from the old values.
    const int64_t last = batch.width - kLanes<D>;
    const Step<T> last_step = compute(last);
    int64_t i = 0;
    for (; i < last; i += kLanes<D>) {
      prefetch_column(i);
      write(i, compute(i));
    }
    prefetch_column(i);
    for_each_ahead_row([&](const std::byte* row, int64_t size) ROWKIT_LAMBDA {
      prefetch_end<kForWriting>(row, batch.width * size, weights);
    });
    write(last, last_step);
  };
  for_each_ahead(0, batch.count, batch.visible, batch.distance, update_row);
}

template <class Sum>
void normalise(const RowUpdate& update, const UpdateBatch& rows, std::byte* scaled_bytes) {
  using D = hn::ScalableTag<Sum>;
  const D d;
  const auto c = coefficients(d, update);
  const UpdateBatch batch = rows;
  const auto* sums = reinterpret_cast<const Sum*>(batch.sums);
  auto* scaled = reinterpret_cast<Sum*>(scaled_bytes);
  auto* state = reinterpret_cast<Sum*>(batch.state[0]);
  const auto square = [](hn::Vec<D> v) ROWKIT_LAMBDA { return hn::Mul(v, v); };
  const auto width = hn::Set(d, static_cast<Sum>(batch.width));
  constexpr int64_t kAhead = 32;

  for (int64_t first = 0; first < batch.count; first += kLanes<D>) {
    const int64_t count = HWY_MIN(batch.count - first, kLanes<D>);
    std::array<Sum, kLanes<D>> lanes{};
    for (int64_t i = 0; i < count; ++i) {
      __builtin_prefetch(state + batch.rows[HWY_MIN(first + i + kAhead, batch.visible - 1)]);
      lanes[i] = state[batch.rows[first + i]];
    }
    const auto totals = row_totals(d, sums + first * batch.width, count, batch.width, square);
    const auto squares = hn::Add(hn::LoadU(d, lanes.data()), hn::Div(totals, width));
    hn::StoreU(squares, d, lanes.data());
    for (int64_t i = 0; i < count; ++i) state[batch.rows[first + i]] = lanes[i];

    hn::StoreU(hn::Div(hn::Set(d, Sum{1}), denominator(c, squares)), d, lanes.data());
    for (int64_t i = 0; i < count; ++i) {
      const int64_t begin = (first + i) * batch.width;
      for (int64_t at = begin; at < begin + batch.width; at += kLanes<D>) {
        hn::StoreU(hn::Mul(hn::LoadU(d, sums + at), hn::Set(d, lanes[i])), d, scaled + at);
      }
    }
  }
}

void count_noise(const RowUpdate& update, const UpdateBatch& rows, uint32_t* noise) {
  const hn::ScalableTag<uint32_t> d;
  const UpdateBatch batch = rows;
  const uint64_t first_key = mix(mix(update.seed) + static_cast<uint64_t>(update.step)) +
                             static_cast<uint64_t>(update.first_row);
  for (int64_t r = 0; r < batch.count; ++r) {
    const auto key = static_cast<uint32_t>(mix(first_key + static_cast<uint64_t>(batch.rows[r])));
    auto counter = hn::Add(hn::Set(d, key), hn::Iota(d, 0));
    for (int64_t i = 0; i < batch.width; i += kLanes<decltype(d)>) {
      hn::StoreU(counter, d, noise + r * batch.width + i);
      counter = hn::Add(counter, hn::Set(d, uint32_t{kLanes<decltype(d)>}));
    }
  }
}

}  // namespace

UpdateKernels update_kernels(DType dtype, Rule rule) {
  return with_float_type(dtype, [&]<class T>(T) {
    UpdateKernels kernels{apply<T, Rule::sgd>, normalise<Computed<T>>, count_noise,
                          kLanes<typename Step<T>::D>};
    if (rule == Rule::adagrad) kernels.apply = apply<T, Rule::adagrad>;
    if (rule == Rule::adam) kernels.apply = apply<T, Rule::adam>;
    return kernels;
  });
}

}  // namespace rowkit::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rowkit::cpu {

HWY_EXPORT(update_kernels);

UpdateKernels update_kernels(DType dtype, optim::Rule rule) {
  return HWY_DYNAMIC_DISPATCH(update_kernels)(dtype, rule);
}

}  // namespace rowkit::cpu
#endif

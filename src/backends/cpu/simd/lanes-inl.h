// Loads and stores that widen each dtype to the one it is computed in, and round it back.

// Highway's toggling guard: this header is compiled once for each target.
#if defined(ROWKIT_LANES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ROWKIT_LANES_INL_H
#undef ROWKIT_LANES_INL_H
#else
#define ROWKIT_LANES_INL_H
#endif

#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include <array>
#include <cstring>
#include <type_traits>

#include "backends/cpu/simd/kernels.h"
#include "rowkit/dtype.h"

// A lambda in a kernel needs both: the target's instructions, and no call in the inner loop.
#undef ROWKIT_LAMBDA
#define ROWKIT_LAMBDA HWY_ATTR __attribute__((always_inline))

HWY_BEFORE_NAMESPACE();
namespace rowkit::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

/// Whether a partial load or store is one instruction. Elsewhere it goes through memory.
inline constexpr bool kHasMasks = HWY_MEM_OPS_MIGHT_FAULT == 0;
/// On x86, Highway's own float16 conversions need F16C to round correctly.
inline constexpr bool kHasFloat16 = HWY_ARCH_X86 == 0 || HWY_TARGET <= HWY_AVX2;

template <class T>
inline constexpr bool kIs16Bit = sizeof(T) == 2;
/// The lane types that T is stored and computed in. Integers are unsigned here, so that they wrap.
template <class T>
using Stored = std::conditional_t<kIs16Bit<T>, uint16_t, T>;
template <class T>
using Computed = std::conditional_t<kIs16Bit<T>, float, T>;

template <class D>
inline constexpr int64_t kLanes = static_cast<int64_t>(hn::MaxLanes(D()));
template <class T>
inline constexpr int64_t kBytes = sizeof(T);

/// Calls `f` with a value of the type that stands for a float dtype.
template <class F>
auto with_float_type(DType dtype, const F& f) {
  if (dtype == DType::float16) return f(Float16{});
  if (dtype == DType::bfloat16) return f(BFloat16{});
  if (dtype == DType::float32) return f(float{});
  return f(double{});
}

template <class F>
auto with_number_type(DType dtype, const F& f) {
  if (dtype == DType::int32) return f(uint32_t{});
  if (dtype == DType::int64) return f(uint64_t{});
  return with_float_type(dtype, f);
}

template <class D>
HWY_INLINE hn::Vec<D> load_bits(D d, const void* from) {
  // As bytes, since a one-lane load would otherwise assume alignment.
  return hn::BitCast(d,
                     hn::LoadU(hn::Repartition<uint8_t, D>(), static_cast<const uint8_t*>(from)));
}

template <class D>
HWY_INLINE void store_bits(D /*d*/, hn::Vec<D> v, void* to) {
  const hn::Repartition<uint8_t, D> bytes;
  hn::StoreU(hn::BitCast(bytes, v), bytes, static_cast<uint8_t*>(to));
}

/// The first `count` lanes, and zeros in the rest. Touches no other memory.
template <class D>
HWY_INLINE hn::Vec<D> load_bits(D d, const void* from, int64_t count) {
  using Lane = hn::TFromD<D>;
  const auto lanes = static_cast<size_t>(count);
  if constexpr (kHasMasks) {
    return hn::MaskedLoad(hn::FirstN(d, lanes), d, static_cast<const Lane*>(from));
  } else {
    std::array<Lane, kLanes<D>> copy{};
    std::memcpy(copy.data(), from, lanes * sizeof(Lane));
    return hn::LoadU(d, copy.data());
  }
}

template <class D>
HWY_INLINE void store_bits(D d, hn::Vec<D> v, void* to, int64_t count) {
  using Lane = hn::TFromD<D>;
  const auto lanes = static_cast<size_t>(count);
  if constexpr (kHasMasks) {
    hn::BlendedStore(v, hn::FirstN(d, lanes), d, static_cast<Lane*>(to));
  } else {
    std::array<Lane, kLanes<D>> copy;
    hn::StoreU(v, d, copy.data());
    std::memcpy(to, copy.data(), lanes * sizeof(Lane));
  }
}

/// The bits of the nearest bfloat16, ties to even, in the upper half of each lane. Highway's own
/// conversion truncates in some releases and flushes subnormals on some processors.
template <class D>
HWY_INLINE auto nearest_bfloat16(D /*d*/, hn::Vec<D> v) {
  const hn::RebindToUnsigned<D> du;
  const auto bits = hn::BitCast(du, v);
  const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(du, 1));
  const auto rounded = hn::Add(bits, hn::Add(odd, hn::Set(du, 0x7FFF)));
  // Arithmetic leaves a NaN quiet, so its upper half is a NaN too.
  return hn::IfThenElse(hn::RebindMask(du, hn::Eq(v, v)), rounded, bits);
}

/// The bits of the nearest float16, ties to even, in the lower half of each lane.
template <class D>
HWY_INLINE auto nearest_float16(D d, hn::Vec<D> v) {
  const hn::RebindToSigned<D> di;
  const auto magnitude = hn::BitCast(di, hn::Abs(v));
  const auto odd = hn::And(hn::ShiftRight<13>(magnitude), hn::Set(di, 1));
  const auto rebias_and_round = hn::Add(odd, hn::Set(di, (15 - 127) * (1 << 23) + 0xFFF));
  const auto normal = hn::ShiftRight<13>(hn::Add(magnitude, rebias_and_round));
  // One unit in the last place of 0.5 is the least float16, so this addition does the rounding.
  const auto half = hn::Set(d, 0.5F);
  const auto subnormal = hn::Sub(hn::BitCast(di, hn::Add(hn::Abs(v), half)), hn::BitCast(di, half));
  auto bits = hn::IfThenElse(hn::Lt(magnitude, hn::Set(di, 0x38800000)), subnormal,
                             hn::Min(normal, hn::Set(di, 0x7C00)));
  bits = hn::IfThenElse(hn::Gt(magnitude, hn::Set(di, 0x7F800000)), hn::Set(di, 0x7E00), bits);
  return hn::Or(bits, hn::And(hn::ShiftRight<16>(hn::BitCast(di, v)), hn::Set(di, 0x8000)));
}

template <class T, class D>
HWY_INLINE hn::Vec<D> widen(D d, hn::Vec<hn::Rebind<Stored<T>, D>> stored) {
  if constexpr (!kIs16Bit<T>) {
    return stored;
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    return hn::BitCast(d, hn::ShiftLeft<16>(hn::PromoteTo(hn::RebindToUnsigned<D>(), stored)));
  } else if constexpr (kHasFloat16) {
    return hn::PromoteTo(d, hn::BitCast(hn::Rebind<hwy::float16_t, D>(), stored));
  } else {
    const hn::RebindToSigned<D> di;
    const auto bits = hn::PromoteTo(di, stored);
    const auto magnitude = hn::ShiftLeft<13>(hn::And(bits, hn::Set(di, 0x7FFF)));
    const auto finite = hn::Mul(hn::BitCast(d, magnitude), hn::Set(d, 0x1p112F));
    const auto special = hn::IfThenElseZero(hn::Gt(magnitude, hn::Set(di, (0x7C00 << 13) - 1)),
                                            hn::Set(di, 0x7F800000));
    const auto sign = hn::ShiftLeft<16>(hn::And(bits, hn::Set(di, 0x8000)));
    return hn::Or(finite, hn::BitCast(d, hn::Or(special, sign)));
  }
}

/// The upper half of each 32-bit lane.
template <class D>
HWY_INLINE auto upper_halves(D /*d*/, hn::Vec<hn::RebindToUnsigned<D>> bits) {
  const hn::Repartition<uint16_t, D> pairs;
  const auto halves = hn::BitCast(pairs, bits);
  return hn::LowerHalf(hn::Rebind<uint16_t, D>(), hn::ConcatOdd(pairs, halves, halves));
}

/// Rounds to nearest, ties to even.
template <class T, class D>
HWY_INLINE hn::Vec<hn::Rebind<Stored<T>, D>> narrow(D d, hn::Vec<D> v) {
  const hn::Rebind<Stored<T>, D> ds;
  if constexpr (!kIs16Bit<T>) {
    return v;
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    return upper_halves(d, nearest_bfloat16(d, v));
  } else if constexpr (kHasFloat16) {
    return hn::BitCast(ds, hn::DemoteTo(hn::Rebind<hwy::float16_t, D>(), v));
  } else {
    return hn::DemoteTo(ds, nearest_float16(d, v));
  }
}

/// A whole vector of T's, or the first `count` of them.
template <class T, class D, class... Count>
HWY_INLINE hn::Vec<D> load(D d, const void* from, Count... count) {
  return widen<T>(d, load_bits(hn::Rebind<Stored<T>, D>(), from, count...));
}

template <class T, class D, class... Count>
HWY_INLINE void store(D d, hn::Vec<D> v, void* to, Count... count) {
  store_bits(hn::Rebind<Stored<T>, D>(), narrow<T>(d, v), to, count...);
}

template <class D, int64_t kCount>
using Vectors =
    hn::Vec<D>[kCount];  // NOLINT(modernize-avoid-c-arrays): std::array drops attributes

/// `v`, with zeros past `count` if that is given.
template <class D, class... Count>
HWY_INLINE hn::Vec<D> first_lanes([[maybe_unused]] D d, hn::Vec<D> v, Count... count) {
  ((v = hn::IfThenElseZero(hn::FirstN(d, static_cast<size_t>(count)), v)), ...);
  return v;
}

/// Calls `step(i)` for each whole vector in [begin, end), then `step(i, count)` for what is left.
template <class D, class Step>
HWY_INLINE void for_each_vector(D /*d*/, int64_t begin, int64_t end, const Step& step) {
  int64_t i = begin;
  for (; i + kLanes<D> <= end; i += kLanes<D>) step(i);
  if (i < end) step(i, end - i);
}

}  // namespace rowkit::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

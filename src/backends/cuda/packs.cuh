// A thread works on a pack: the elements of a row that would fill 16 bytes. Packs are the same in
// every layout, so sums keep their order; only the way in which they are moved differs.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstring>
#include <tuple>
#include <type_traits>

#include "backends/cuda/launch.cuh"

namespace rowkit::cuda {

inline constexpr int kPackBytes = 16;
template <class T>
inline constexpr int kBytes = sizeof(T);
template <class T>
inline constexpr int kLanes = kPackBytes / kBytes<T>;
template <class T>
using Computed = std::conditional_t<sizeof(T) == 2, float, T>;

template <class T, size_t kCount = kLanes<T>>
using Pack = std::array<T, kCount>;
/// A pack of T, widened.
template <class T>
using Values = Pack<Computed<T>, kLanes<T>>;

inline int64_t lanes_of(DType dtype) { return kPackBytes / size_of(dtype); }

template <class Visit>
auto with_float_type(DType dtype, const Visit& visit) {
  if (dtype == DType::float16) return visit(Float16{});
  if (dtype == DType::bfloat16) return visit(BFloat16{});
  return dtype == DType::float32 ? visit(float{}) : visit(double{});
}

/// Integers are unsigned here, so that they wrap.
template <class Visit>
auto with_number_type(DType dtype, const Visit& visit) {
  if (is_float(dtype)) return with_float_type(dtype, visit);
  return dtype == DType::int32 ? visit(uint32_t{}) : visit(uint64_t{});
}

template <class T>
ROWKIT_DEVICE Computed<T> widen(T value) {
  if constexpr (std::is_same_v<T, Float16>) {
    return __half2float(__ushort_as_half(value.bits));
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    return __uint_as_float(uint32_t{value.bits} << 16);
  } else {
    return value;
  }
}

/// To nearest, ties to even.
template <class T>
ROWKIT_DEVICE T narrow(Computed<T> value) {
  if constexpr (std::is_same_v<T, Float16>) {
    return {__half_as_ushort(__float2half_rn(value))};
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    return {__bfloat16_as_ushort(__float2bfloat16_rn(value))};
  } else {
    return value;
  }
}

template <class T>
ROWKIT_DEVICE Pack<T> narrow_all(const Values<T>& values) {
  Pack<T> pack;
#pragma unroll
  for (int k = 0; k < kLanes<T>; ++k) pack[k] = narrow<T>(values[k]);
  return pack;
}

/// How many of a pack's elements lie within a row, if it starts at `column`.
template <class T>
ROWKIT_DEVICE int lanes_within(int64_t column, int64_t width) {
  return static_cast<int>(lesser<int64_t>(kLanes<T>, width - column));
}

/// What moves a T in one instruction.
template <class T>
using Bits = std::tuple_element_t<std::countr_zero(sizeof(T)),
                                  std::tuple<uint8_t, uint16_t, uint32_t, uint64_t, uint4>>;

/// By value: nvcc would copy from a reference to device memory one byte at a time.
template <class To, class From>
ROWKIT_DEVICE To same_bits(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

__host__ ROWKIT_DEVICE bool is_aligned(const void* address, int64_t stride, int bytes) {
  return ((reinterpret_cast<intptr_t>(address) | stride) & (bytes - 1)) == 0;
}

/// Whether each row of a matrix is made of whole, contiguous and aligned packs.
inline bool has_whole_packs(const Tensor& rows) {
  return rows.shape()[1] % lanes_of(rows.dtype()) == 0 &&
         rows.strides()[1] == size_of(rows.dtype()) &&
         is_aligned(rows.data(), rows.strides()[0], kPackBytes);
}

/// At any alignment, unless `kAligned` promises that of T.
template <class T, bool kAligned = false>
ROWKIT_DEVICE T load_one(const std::byte* from) {
  if constexpr (kAligned) {
    return same_bits<T>(*reinterpret_cast<const Bits<T>*>(from));
  } else {
    if (is_aligned(from, 0, kBytes<T>)) return load_one<T, true>(from);
    uint64_t bits = 0;
#pragma unroll 1
    for (int i = 0; i < kBytes<T>; ++i) bits |= uint64_t{static_cast<uint8_t>(from[i])} << (8 * i);
    return same_bits<T>(static_cast<Bits<T>>(bits));
  }
}

template <class T, bool kAligned = false>
ROWKIT_DEVICE void store_one(std::byte* to, T value) {
  const auto bits = same_bits<Bits<T>>(value);
  if constexpr (kAligned) {
    *reinterpret_cast<Bits<T>*>(to) = bits;
  } else {
    if (is_aligned(to, 0, kBytes<T>)) return store_one<T, true>(to, value);
#pragma unroll 1
    for (int i = 0; i < kBytes<T>; ++i) to[i] = static_cast<std::byte>(uint64_t{bits} >> (8 * i));
  }
}

/// Whether a pack that is not whole can still move two elements at a time, as at any even width.
template <class T>
ROWKIT_DEVICE bool has_pairs(const std::byte* address, int64_t step, int count) {
  return step == kBytes<T> && is_aligned(address, count * kBytes<T>, 2 * kBytes<T>);
}

/// `count` elements, `step` bytes apart, then zeros. `kWhole` promises a whole, contiguous and
/// aligned pack, which moves 16 bytes at a time.
template <class T, bool kWhole, int kCount = kLanes<T>>
ROWKIT_DEVICE Pack<T, kCount> load(const std::byte* from, int64_t step, int count) {
  if constexpr (kWhole) {
    std::array<uint4, kCount / kLanes<T>> words;
#pragma unroll
    for (int i = 0; i < kCount / kLanes<T>; ++i) words[i] = reinterpret_cast<const uint4*>(from)[i];
    return same_bits<Pack<T, kCount>>(words);
  } else {
    Pack<T, kCount> pack{};
    if (has_pairs<T>(from, step, count)) {
      Pack<Pack<T, 2>, kCount / 2> pairs{};
#pragma unroll
      for (int k = 0; k < kCount; k += 2) {
        if (k < count) pairs[k / 2] = load_one<Pack<T, 2>, true>(from + k * kBytes<T>);
      }
      return same_bits<Pack<T, kCount>>(pairs);
    }
    if (is_aligned(from, step, kBytes<T>)) {
#pragma unroll
      for (int k = 0; k < kCount; ++k) {
        if (k < count) pack[k] = load_one<T, true>(from + k * step);
      }
      return pack;
    }
    // Shifted in, since an index that is known only at run time would put the pack in memory.
#pragma unroll 1
    for (int i = count - 1; i >= 0; --i) {
#pragma unroll
      for (int k = kCount - 1; k > 0; --k) pack[k] = pack[k - 1];
      pack[0] = load_one<T>(from + i * step);
    }
    return pack;
  }
}

template <class T, bool kWhole, int kCount = kLanes<T>>
ROWKIT_DEVICE void store(std::byte* to, int64_t step, int count,
                         std::type_identity_t<Pack<T, kCount>> pack) {
  if constexpr (kWhole) {
    const auto words = same_bits<std::array<uint4, kCount / kLanes<T>>>(pack);
#pragma unroll
    for (int i = 0; i < kCount / kLanes<T>; ++i) reinterpret_cast<uint4*>(to)[i] = words[i];
  } else if (has_pairs<T>(to, step, count)) {
#pragma unroll
    for (int k = 0; k < kCount; k += 2) {
      if (k < count) store_one<Pack<T, 2>, true>(to + k * kBytes<T>, {pack[k], pack[k + 1]});
    }
  } else if (is_aligned(to, step, kBytes<T>)) {
#pragma unroll
    for (int k = 0; k < kCount; ++k) {
      if (k < count) store_one<T, true>(to + k * step, pack[k]);
    }
  } else {
#pragma unroll 1
    for (int i = 0; i < count; ++i) {
      store_one(to + i * step, pack[0]);
#pragma unroll
      for (int k = 1; k < kCount; ++k) pack[k - 1] = pack[k];
    }
  }
}

/// The two for a row of values in the compute type, contiguous, in the packs of T.
template <class T, bool kWhole>
ROWKIT_DEVICE Values<T> load_values(const std::byte* row, int64_t column, int count) {
  constexpr int kStep = kBytes<Computed<T>>;
  return load<Computed<T>, kWhole, kLanes<T>>(row + column * kStep, kStep, count);
}

template <class T, bool kWhole>
ROWKIT_DEVICE void store_values(std::byte* row, int64_t column, int count,
                                const Values<T>& values) {
  constexpr int kStep = kBytes<Computed<T>>;
  store<Computed<T>, kWhole, kLanes<T>>(row + column * kStep, kStep, count, values);
}

/// Adds the terms that were in flight together, as a tree: that halves the rounding error's bound.
template <class V, size_t kCount>
ROWKIT_DEVICE void add_terms(std::array<V, kCount>& sum,
                             const std::array<std::array<V, kCount>, kInFlight>& terms) {
  static_assert(kInFlight == 4);
#pragma unroll
  for (size_t k = 0; k < kCount; ++k) {
    sum[k] += (terms[0][k] + terms[1][k]) + (terms[2][k] + terms[3][k]);
  }
}

}  // namespace rowkit::cuda

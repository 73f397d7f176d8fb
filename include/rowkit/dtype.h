#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <type_traits>

namespace rowkit {

enum class DType : uint8_t { boolean, int32, int64, float16, bfloat16, float32, float64 };

inline constexpr std::array kDTypes{DType::boolean,  DType::int32,   DType::int64,  DType::float16,
                                    DType::bfloat16, DType::float32, DType::float64};

/// The 16-bit formats as they are stored. All arithmetic on them is done in float32.
struct Float16 {
  uint16_t bits;
};
struct BFloat16 {
  uint16_t bits;
};

/// Bytes in one element.
constexpr int64_t size_of(DType dtype) {
  constexpr std::array<int64_t, kDTypes.size()> kSizes{1, 4, 8, 2, 2, 4, 8};
  return kSizes[static_cast<size_t>(dtype)];
}

/// NumPy's name for the dtype.
constexpr std::string_view name_of(DType dtype) {
  constexpr std::array<std::string_view, kDTypes.size()> kNames{
      "bool", "int32", "int64", "float16", "bfloat16", "float32", "float64"};
  return kNames[static_cast<size_t>(dtype)];
}

constexpr bool is_float(DType dtype) { return dtype >= DType::float16; }
constexpr bool is_integer(DType dtype) { return dtype == DType::int32 || dtype == DType::int64; }

/// The dtype that values of `dtype` are computed and summed in.
constexpr DType compute_dtype(DType dtype) { return size_of(dtype) == 2 ? DType::float32 : dtype; }

template <class T>
constexpr DType dtype_of() {
  if constexpr (std::is_same_v<T, bool>) {
    return DType::boolean;
  } else if constexpr (std::is_same_v<T, int32_t>) {
    return DType::int32;
  } else if constexpr (std::is_same_v<T, int64_t>) {
    return DType::int64;
  } else if constexpr (std::is_same_v<T, Float16>) {
    return DType::float16;
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    return DType::bfloat16;
  } else if constexpr (std::is_same_v<T, float>) {
    return DType::float32;
  } else {
    static_assert(std::is_same_v<T, double>, "rowkit has no dtype for this type");
    return DType::float64;
  }
}

}  // namespace rowkit

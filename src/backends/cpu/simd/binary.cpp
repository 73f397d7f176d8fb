#include "backends/cpu/simd/binary.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/binary.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/produce-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rowkit::cpu::HWY_NAMESPACE {
namespace {

/// A whole stored vector, widened. A 16-bit one needs two vectors, in whichever order of lanes is
/// cheapest to undo.
template <class T>
struct Widened {
  using D = hn::ScalableTag<Computed<T>>;
  using StoredD = hn::ScalableTag<Stored<T>>;

  hn::Vec<D> first;
  hn::Vec<D> second;

  static HWY_INLINE Widened from(hn::Vec<StoredD> stored) {
    const D d;
    if constexpr (std::is_same_v<T, BFloat16>) {
      const hn::RebindToUnsigned<D> du;
      const auto pairs = hn::BitCast(du, stored);
      return {hn::BitCast(d, hn::ShiftLeft<16>(pairs)),
              hn::BitCast(d, hn::And(pairs, hn::Set(du, 0xFFFF0000U)))};
    } else if constexpr (std::is_same_v<T, Float16>) {
      const hn::Half<StoredD> half;
      return {widen<T>(d, hn::LowerHalf(half, stored)), widen<T>(d, hn::UpperHalf(half, stored))};
    } else {
      return {stored, stored};
    }
  }

  HWY_INLINE hn::Vec<StoredD> rounded() const {
    const D d;
    const StoredD ds;
    if constexpr (std::is_same_v<T, BFloat16>) {
      return hn::OddEven(hn::BitCast(ds, nearest_bfloat16(d, second)),
                         hn::BitCast(ds, hn::ShiftRight<16>(nearest_bfloat16(d, first))));
    } else if constexpr (std::is_same_v<T, Float16>) {
      return hn::Combine(ds, narrow<T>(d, second), narrow<T>(d, first));
    } else {
      return first;
    }
  }
};

template <MapOp kOp, class T>
HWY_INLINE auto combine(const Widened<T>& x, const Widened<T>& y) {
  if constexpr (kOp == MapOp::add) {
    return Widened<T>{hn::Add(x.first, y.first), hn::Add(x.second, y.second)}.rounded();
  } else {
    return Widened<T>{hn::Mul(x.first, y.first), hn::Mul(x.second, y.second)}.rounded();
  }
}

template <class T>
HWY_INLINE Computed<T> element_at(const std::byte* from) {
  return hn::GetLane(load<T>(hn::CappedTag<Computed<T>, 1>(), from));
}

template <MapOp kOp, class T>
void with_run(std::byte* out, Run x, Run y, int64_t count, Stores stores) {
  const typename Widened<T>::StoredD ds;
  produce(
      ds, out, count, stores,
      [&](int64_t offset, auto... lanes) ROWKIT_LAMBDA {
        return combine<kOp>(Widened<T>::from(load_bits(ds, x.data + offset, lanes...)),
                            Widened<T>::from(load_bits(ds, y.data + offset, lanes...)));
      },
      [&](int64_t offset) ROWKIT_LAMBDA {
        __builtin_prefetch(x.next + offset);
        __builtin_prefetch(y.next + offset);
      });
}

template <MapOp kOp, class T>
void with_number(std::byte* out, Run x, Run y, int64_t count, Stores stores) {
  const typename Widened<T>::StoredD ds;
  Computed<T> number;
  std::memcpy(&number, y.data, sizeof number);
  const auto v = hn::Set(typename Widened<T>::D(), number);
  produce(
      ds, out, count, stores,
      [&](int64_t offset, auto... lanes) ROWKIT_LAMBDA {
        return combine<kOp>(Widened<T>::from(load_bits(ds, x.data + offset, lanes...)), {v, v});
      },
      [&](int64_t offset) ROWKIT_LAMBDA { __builtin_prefetch(x.next + offset); });
}

template <MapOp kOp, class T>
void with_element(std::byte* out, Run x, Run y, int64_t count, Stores stores) {
  const Computed<T> number = element_at<T>(y.data);
  with_number<kOp, T>(out, x, reinterpret_cast<const std::byte*>(&number), count, stores);
}

template <MapOp kOp, class T, SecondOperand kSecond>
void with_rows(std::byte* out, Run x, Run y, const BinaryRows& rows) {
  using StoredD = typename Widened<T>::StoredD;
  constexpr int64_t kVector = kLanes<StoredD> * kBytes<T>;
  const StoredD ds;
  const auto [count, width, out_stride, x_stride, y_stride, out_ahead] = rows;
  const int64_t last = width * kBytes<T> - kVector;
  // The processor finds rows that lie end to end by itself.
  const bool prefetches_out = out_stride != width * kBytes<T>;
  for (int64_t row = 0; row < count; ++row, out += out_stride, x = x + x_stride, y = y + y_stride) {
    const auto v = hn::Set(typename Widened<T>::D(), kSecond == SecondOperand::number
                                                         ? element_at<Computed<T>>(y.data)
                                                         : element_at<T>(y.data));
    const auto result = [&](int64_t at) ROWKIT_LAMBDA {
      __builtin_prefetch(x.next + at);
      if (prefetches_out) __builtin_prefetch(out + out_ahead + at, 1);
      const auto run = Widened<T>::from(load_bits(ds, x.data + at));
      if constexpr (kSecond != SecondOperand::run) return combine<kOp>(run, {v, v});
      __builtin_prefetch(y.next + at);
      return combine<kOp>(run, Widened<T>::from(load_bits(ds, y.data + at)));
    };
    // The last vector overlaps the one before, which may overwrite its inputs.
    const auto end = result(last);
    for (int64_t at = 0; at < last; at += kVector) store_bits(ds, result(at), out + at);
    store_bits(ds, end, out + last);
  }
}

template <MapOp kOp, class T>
RowsBinary rows_variant(SecondOperand second) {
  if (second == SecondOperand::run) return with_rows<kOp, T, SecondOperand::run>;
  return second == SecondOperand::element ? with_rows<kOp, T, SecondOperand::element>
                                          : with_rows<kOp, T, SecondOperand::number>;
}

template <MapOp kOp, class T>
Binary variant(SecondOperand second) {
  if (second == SecondOperand::run) return with_run<kOp, T>;
  return second == SecondOperand::element ? with_element<kOp, T> : with_number<kOp, T>;
}

}  // namespace

Binary binary_kernel(MapOp op, DType dtype, SecondOperand second) {
  return with_number_type(dtype, [&]<class T>(T) {
    return op == MapOp::add ? variant<MapOp::add, T>(second) : variant<MapOp::mul, T>(second);
  });
}

RowsBinary rows_kernel(MapOp op, DType dtype, SecondOperand second, int64_t width) {
  return with_number_type(dtype, [&]<class T>(T) -> RowsBinary {
    constexpr int64_t kVector = kLanes<typename Widened<T>::StoredD>;
    if (width % kVector != 0 && width < 2 * kVector) return nullptr;
    return op == MapOp::add ? rows_variant<MapOp::add, T>(second)
                            : rows_variant<MapOp::mul, T>(second);
  });
}

}  // namespace rowkit::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rowkit::cpu {

HWY_EXPORT(binary_kernel);
HWY_EXPORT(rows_kernel);

RowsBinary rows_kernel(MapOp op, DType dtype, SecondOperand second, int64_t width) {
  return HWY_DYNAMIC_DISPATCH(rows_kernel)(op, dtype, second, width);
}

Binary binary_kernel(MapOp op, DType dtype, SecondOperand second) {
  return HWY_DYNAMIC_DISPATCH(binary_kernel)(op, dtype, second);
}

}  // namespace rowkit::cpu
#endif

// Writes a contiguous run with aligned stores, cached or streaming.

#if defined(ROWKIT_PRODUCE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ROWKIT_PRODUCE_INL_H
#undef ROWKIT_PRODUCE_INL_H
#else
#define ROWKIT_PRODUCE_INL_H
#endif

#include "backends/cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rowkit::cpu::HWY_NAMESPACE {

/// Writes `count` lanes. `value(offset)` gives the vector at a byte offset, and `value(offset, n)`
/// the first n lanes of one. `prefetch(offset)` is called once for each streamed line.
template <class D, class Value, class Prefetch>
HWY_INLINE void produce(D d, std::byte* out, int64_t count, Stores stores, const Value& value,
                        const Prefetch& prefetch) {
  constexpr int64_t kSize = kBytes<hn::TFromD<D>>;
  constexpr int64_t kLine = kLineBytes / kSize;
  const auto write = [&](int64_t i, auto... lanes) ROWKIT_LAMBDA {
    store_bits(d, value(i * kSize, lanes...), out + i * kSize, lanes...);
  };
  const int64_t head_bytes = -reinterpret_cast<intptr_t>(out) & (kLineBytes - 1);
  int64_t i = 0;
  if (count >= 16 * kLine && head_bytes % kSize == 0) {
    i = head_bytes / kSize;
    for_each_vector(d, 0, i, write);
    if (stores == Stores::streaming) {
      // The last, partial line takes a plain store, and its miss would hold up the stores behind
      // it.
      if ((count - i) % kLine != 0) __builtin_prefetch(out + count * kSize, 1);
      for (; i + kLine <= count; i += kLine) {
        prefetch(i * kSize);
        for (int64_t lane = 0; lane < kLine; lane += kLanes<D>) {
          const int64_t offset = (i + lane) * kSize;
          hn::Stream(value(offset), d, reinterpret_cast<hn::TFromD<D>*>(out + offset));
        }
      }
    }
  }
  for_each_vector(d, i, count, write);
}

}  // namespace rowkit::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

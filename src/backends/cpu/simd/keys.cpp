#include "backends/cpu/simd/keys.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/keys.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rowkit::cpu::HWY_NAMESPACE {
namespace {

using D = hn::ScalableTag<int64_t>;
using Unsigned = hn::ScalableTag<uint64_t>;
static_assert(kKeyGroup % kLanes<D> == 0);

template <class Int>
HWY_INLINE hn::Vec<D> load_wide(const Int* from) {
  const hn::Rebind<Int, D> d;
  if constexpr (sizeof(Int) == 8) {
    return hn::BitCast(D(), hn::LoadU(d, from));
  } else {
    return hn::BitCast(D(),
                       hn::PromoteTo(hn::Repartition<hwy::MakeWide<Int>, D>(), hn::LoadU(d, from)));
  }
}

/// Moves the lanes that a mask leaves unset to the front. Highway's CompressNot does the same, but
/// some of its releases copy their table to the stack in every call.
class Keeper {
 public:
  HWY_INLINE explicit Keeper(hn::Mask<D> dropped) {
    std::array<uint8_t, 8> bits{};
    hn::StoreMaskBits(D(), dropped, bits.data());
    choice_ = kChoices[bits[0]];
  }

  HWY_INLINE int64_t count() const { return choice_ >> kCountShift; }

  HWY_INLINE hn::Vec<D> operator()(hn::Vec<D> v) const {
    const D d;
    const auto shifts = hn::BitCast(Unsigned(), hn::ShiftLeft<2>(hn::Iota(d, 0)));
    const auto lanes =
        hn::BitCast(d, hn::Shr(hn::Set(Unsigned(), static_cast<uint64_t>(choice_)), shifts));
    return hn::TableLookupLanes(v,
                                hn::IndicesFromVec(d, hn::And(lanes, hn::Set(d, kLanes<D> - 1))));
  }

 private:
  static constexpr int kCountShift = 32;
  /// For each mask: four bits for each lane that is kept, and their count above.
  static constexpr auto kChoices = [] {
    std::array<int64_t, size_t{1} << kLanes<D>> choices{};
    for (size_t mask = 0; mask < choices.size(); ++mask) {
      int64_t count = 0;
      for (int64_t lane = 0; lane < kLanes<D>; ++lane) {
        if ((mask >> lane & 1) == 0) choices[mask] |= lane << (4 * count++);
      }
      choices[mask] |= count << kCountShift;
    }
    return choices;
  }();

  int64_t choice_;
};

template <class Key, class Id>
int64_t select(const KeyRange& key_range, int64_t begin, int64_t end, const uint64_t* sources,
               void* out) {
  const D d;
  const KeyRange range = key_range;
  const auto* ids = static_cast<const Id*>(range.ids);
  auto* keys = static_cast<Key*>(out);
  const auto low = hn::Set(d, range.low);
  const auto last = hn::Set(d, range.high - 1);
  const auto padding = hn::Set(d, range.padding);
  auto positions = hn::Iota(d, begin);
  int64_t count = 0;
  for (int64_t i = begin; i < end; i += kLanes<D>) {
    const auto id = load_wide(ids + i);
    const Keeper keep(hn::Or(hn::Or(hn::Lt(id, low), hn::Gt(id, last)), hn::Eq(id, padding)));
    const auto source = sources == nullptr ? positions : load_wide(sources + (i - begin));
    const auto key = hn::Or(hn::ShiftLeftSame(hn::Sub(id, low), range.source_bits), source);
    const auto kept = hn::BitCast(Unsigned(), keep(key));
    if constexpr (sizeof(Key) == 8) {
      hn::StoreU(kept, Unsigned(), keys + count);
    } else {
      const hn::Rebind<Key, D> narrow;
      hn::StoreU(hn::TruncateTo(narrow, kept), narrow, keys + count);
    }
    count += keep.count();
    positions = hn::Add(positions, hn::Set(d, kLanes<D>));
  }
  return count;
}

template <class Key>
bool never_fall(const void* given, int64_t begin, int64_t end) {
  const auto* keys = static_cast<const Key*>(given);
  for (int64_t i = begin; i < end; i += kLanes<D>) {
    if (!hn::AllFalse(D(), hn::Lt(load_wide(keys + i), load_wide(keys + i - 1)))) return false;
  }
  return true;
}

template <class Key>
int64_t find_runs(const KeyRange& range, const void* sorted, int64_t begin, int64_t end,
                  const RunArrays& arrays) {
  const D d;
  const auto [rows, starts, terms] = arrays;
  const auto* keys = static_cast<const Key*>(sorted);
  const int bits = range.source_bits;
  const auto low = hn::Set(d, range.low);
  const auto source_mask = hn::Set(d, (int64_t{1} << bits) - 1);
  const auto id_of = [&](hn::Vec<D> key) ROWKIT_LAMBDA {
    return hn::BitCast(d, hn::ShiftRightSame(hn::BitCast(Unsigned(), key), bits));
  };
  auto positions = hn::Iota(d, begin);
  int64_t count = 0;
  for (int64_t i = begin; i < end; i += kLanes<D>) {
    const auto key = load_wide(keys + i);
    const auto continues = hn::Eq(id_of(key), id_of(load_wide(keys + i - 1)));
    const auto term = hn::Or(hn::ShiftLeft<1>(hn::And(key, source_mask)),
                             hn::IfThenZeroElse(continues, hn::Set(d, 1)));
    store_bits(d, term, terms + i);
    const Keeper keep(continues);
    hn::StoreU(keep(hn::Add(id_of(key), low)), d, rows + count);
    hn::StoreU(keep(positions), d, starts + count);
    count += keep.count();
    positions = hn::Add(positions, hn::Set(d, kLanes<D>));
  }
  return count;
}

template <class Key>
KeyKernels kernels_for(DType id_dtype) {
  return {id_dtype == DType::int32 ? select<Key, int32_t> : select<Key, int64_t>, never_fall<Key>,
          find_runs<Key>};
}

}  // namespace

KeyKernels key_kernels(DType id_dtype, int64_t key_bytes) {
  return key_bytes == 4 ? kernels_for<uint32_t>(id_dtype) : kernels_for<uint64_t>(id_dtype);
}

int64_t list_nonzero(const uint8_t* counts, int64_t size, int64_t first, int64_t* out) {
  const D d;
  auto positions = hn::Iota(d, first);
  int64_t count = 0;
  for (int64_t i = 0; i < size; i += kLanes<D>) {
    const auto narrow =
        hn::PromoteTo(hn::Rebind<int32_t, D>(), hn::LoadU(hn::Rebind<uint8_t, D>(), counts + i));
    const Keeper keep(hn::Eq(hn::PromoteTo(d, narrow), hn::Zero(d)));
    hn::StoreU(keep(positions), d, out + count);
    count += keep.count();
    positions = hn::Add(positions, hn::Set(d, kLanes<D>));
  }
  return count;
}

}  // namespace rowkit::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rowkit::cpu {

HWY_EXPORT(key_kernels);
HWY_EXPORT(list_nonzero);

KeyKernels key_kernels(DType id_dtype, int64_t key_bytes) {
  return HWY_DYNAMIC_DISPATCH(key_kernels)(id_dtype, key_bytes);
}

int64_t list_nonzero(const uint8_t* counts, int64_t size, int64_t first, int64_t* out) {
  return HWY_DYNAMIC_DISPATCH(list_nonzero)(counts, size, first, out);
}

}  // namespace rowkit::cpu
#endif

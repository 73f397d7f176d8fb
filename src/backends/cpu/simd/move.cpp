// Kernels that move bits: strided pieces, streamed runs, and rows named by ids.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/move.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/produce-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rowkit::cpu::HWY_NAMESPACE {
namespace {

/// Covers a piece exactly, with no branch and no mask, by moves of kUnit bytes: one if that is its
/// length, else a second that overlaps the first. Only pieces longer than a cache line need a loop.
template <int64_t kUnit, bool kExact>
struct Cover {
  static constexpr int64_t kMove = kUnit;

  static HWY_INLINE int64_t length(int64_t bytes) { return kExact ? kUnit : bytes; }

  template <class Move>
  static HWY_INLINE void each(int64_t bytes, const Move& move) {
    move(0);
    if constexpr (!kExact) {
      if constexpr (kUnit == kLineBytes) {
        for (int64_t offset = kUnit; offset < bytes - kUnit; offset += kUnit) move(offset);
      }
      move(bytes - kUnit);
    }
  }

  static HWY_INLINE void copy(std::byte* to, const std::byte* from, int64_t bytes) {
    const hn::CappedTag<uint8_t, kUnit> d;
    each(bytes, [&](int64_t offset) ROWKIT_LAMBDA {
      if constexpr (kUnit < 16) {
        std::memcpy(to + offset, from + offset, kUnit);
      } else {
        for (int64_t i = 0; i < kUnit; i += kLanes<decltype(d)>) {
          store_bits(d, load_bits(d, from + offset + i), to + offset + i);
        }
      }
    });
  }

  template <class Element>
  static HWY_INLINE void fill(std::byte* to, Element element, int64_t bytes) {
    const hn::CappedTag<Element, kUnit / sizeof(Element)> d;
    const auto v = hn::Set(d, element);
    each(bytes, [&](int64_t offset) ROWKIT_LAMBDA {
      for (int64_t i = 0; i < kUnit; i += kLanes<decltype(d)> * kBytes<Element>) {
        store_bits(d, v, to + offset + i);
      }
    });
  }
};

/// Calls `f` with the Cover for pieces of `bytes`, which is kUnit or more.
template <int64_t kUnit = 1, class F>
auto with_cover(int64_t bytes, const F& f) {
  if constexpr (kUnit < kLineBytes) {
    if (bytes >= 2 * kUnit) return with_cover<2 * kUnit>(bytes, f);
  }
  return bytes == kUnit ? f(Cover<kUnit, true>{}) : f(Cover<kUnit, false>{});
}

template <class Piece>
void copy_pieces(std::byte* to, const std::byte* from, const Pieces& pieces) {
  const auto [count, bytes, to_stride, from_stride] = pieces;
#pragma GCC unroll 4
  for (int64_t i = 0; i < count; ++i) {
    Piece::copy(to + i * to_stride, from + i * from_stride, bytes);
  }
}

template <class Piece, class Element>
void fill_pieces(std::byte* to, const std::byte* from, const Pieces& pieces) {
  const auto [count, bytes, to_stride, from_stride] = pieces;
#pragma GCC unroll 2
  for (int64_t i = 0; i < count; ++i) {
    Element element;
    std::memcpy(&element, from + i * from_stride, sizeof element);
    Piece::fill(to + i * to_stride, element, bytes);
  }
}

template <class Element>
MovePieces filler_of(int64_t bytes) {
  return with_cover<kBytes<Element>>(
      bytes, []<class Piece>(Piece) -> MovePieces { return fill_pieces<Piece, Element>; });
}

/// Calls `move(id, batch row, rows)` for each id, and prefetches the table.
template <class Piece, class Id, class Move>
HWY_INLINE void for_each_row(const IndexedRows& rows, const Move& move) {
  // Copied, since stores through byte pointers could otherwise change the fields.
  const IndexedRows r = rows;
  const auto* ids = static_cast<const Id*>(r.ids);
  const int64_t prefetching = r.distance == 0 ? 0 : HWY_MIN(r.count, r.visible - r.distance);
  int64_t i = 0;
  for (; i < prefetching; ++i) {
    // A padding id may lie far outside the table.
    const int64_t next = ids[i + r.distance];
    const std::byte* ahead = r.table + (next == r.padding ? 0 : next) * r.table_stride;
    if constexpr (Piece::kMove <= 8) {
      __builtin_prefetch(ahead);
    } else {
      prefetch_row(ahead, Piece::length(r.row_bytes));
    }
    move(ids[i], r.batch + i * r.batch_stride, r);
  }
#pragma GCC unroll 2
  for (; i < r.count; ++i) move(ids[i], r.batch + i * r.batch_stride, r);
}

template <class Piece, class Id>
void gather_rows(const IndexedRows& rows) {
  for_each_row<Piece, Id>(rows, [](int64_t id, std::byte* row, const IndexedRows& r) ROWKIT_LAMBDA {
    if (HWY_UNLIKELY(id == r.padding)) {
      Piece::fill(row, uint8_t{0}, r.row_bytes);
    } else {
      Piece::copy(row, r.table + id * r.table_stride, r.row_bytes);
    }
  });
}

template <class Piece>
void scatter_rows(const IndexedRows& rows) {
  for_each_row<Piece, int64_t>(
      rows, [](int64_t id, std::byte* row, const IndexedRows& r)
                ROWKIT_LAMBDA { Piece::copy(r.table + id * r.table_stride, row, r.row_bytes); });
}

template <class Id>
bool all_in_range(const void* ids, int64_t count, int64_t height, int64_t padding) {
  const hn::ScalableTag<Id> d;
  constexpr int64_t kLargest = hwy::LimitsMax<Id>();
  const auto last = hn::Set(d, static_cast<Id>(HWY_MIN(height - 1, kLargest)));
  // Only a padding id past the table's end needs an exemption. 0 is exempt only when valid anyway.
  const bool exempts = padding >= height && padding <= kLargest;
  const auto exempt = hn::Set(d, static_cast<Id>(exempts ? padding : 0));
  if (height == 0 && !exempts) return count == 0;
  // An id is in range if neither it nor (last - id) has the sign bit.
  auto signs = hn::Zero(d);
  for_each_vector(d, 0, count, [&](int64_t i, auto... lanes) ROWKIT_LAMBDA {
    const auto id = load_bits(d, static_cast<const Id*>(ids) + i, lanes...);
    auto bad = hn::IfThenZeroElse(hn::Eq(id, exempt), hn::Or(id, hn::Sub(last, id)));
    ((bad = hn::IfThenElseZero(hn::FirstN(d, static_cast<size_t>(lanes)), bad)), ...);
    signs = hn::Or(signs, bad);
  });
  return hn::AllFalse(d, hn::Lt(signs, hn::Zero(d)));
}

}  // namespace

MovePieces piece_copier(int64_t bytes) {
  return with_cover(bytes, []<class Piece>(Piece) -> MovePieces { return copy_pieces<Piece>; });
}

MovePieces piece_filler(int64_t element_bytes, int64_t bytes) {
  if (element_bytes == 1) return filler_of<uint8_t>(bytes);
  if (element_bytes == 2) return filler_of<uint16_t>(bytes);
  return element_bytes == 4 ? filler_of<uint32_t>(bytes) : filler_of<uint64_t>(bytes);
}

void stream_copy(std::byte* to, const std::byte* from, int64_t bytes) {
  const hn::ScalableTag<uint8_t> d;
  produce(
      d, to, bytes, Stores::streaming,
      [&](int64_t offset, auto... lanes)
          ROWKIT_LAMBDA { return load_bits(d, from + offset, lanes...); },
      [&](int64_t offset) ROWKIT_LAMBDA { __builtin_prefetch(from + offset); });
}

void stream_zeros(std::byte* to, int64_t bytes) {
  const hn::ScalableTag<uint8_t> d;
  produce(
      d, to, bytes, Stores::streaming, [&](auto...) ROWKIT_LAMBDA { return hn::Zero(d); },
      [](int64_t) {});
}

MoveRows row_gatherer(int64_t row_bytes, DType id_dtype) {
  return with_cover(row_bytes, [&]<class Piece>(Piece) -> MoveRows {
    return id_dtype == DType::int32 ? gather_rows<Piece, int32_t> : gather_rows<Piece, int64_t>;
  });
}

MoveRows row_scatterer(int64_t row_bytes) {
  return with_cover(row_bytes, []<class Piece>(Piece) -> MoveRows { return scatter_rows<Piece>; });
}

bool ids_in_range(const void* ids, DType id_dtype, int64_t count, int64_t height, int64_t padding) {
  return id_dtype == DType::int32 ? all_in_range<int32_t>(ids, count, height, padding)
                                  : all_in_range<int64_t>(ids, count, height, padding);
}

}  // namespace rowkit::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rowkit::cpu {

HWY_EXPORT(piece_copier);
HWY_EXPORT(piece_filler);
HWY_EXPORT(stream_copy);
HWY_EXPORT(stream_zeros);
HWY_EXPORT(row_gatherer);
HWY_EXPORT(row_scatterer);
HWY_EXPORT(ids_in_range);

MovePieces piece_copier(int64_t bytes) { return HWY_DYNAMIC_DISPATCH(piece_copier)(bytes); }

MovePieces piece_filler(int64_t element_bytes, int64_t bytes) {
  return HWY_DYNAMIC_DISPATCH(piece_filler)(element_bytes, bytes);
}

void stream_copy(std::byte* to, const std::byte* from, int64_t bytes) {
  HWY_DYNAMIC_DISPATCH(stream_copy)(to, from, bytes);
}

void stream_zeros(std::byte* to, int64_t bytes) { HWY_DYNAMIC_DISPATCH(stream_zeros)(to, bytes); }

void finish_streaming() { hwy::FlushStream(); }

MoveRows row_gatherer(int64_t row_bytes, DType id_dtype) {
  return HWY_DYNAMIC_DISPATCH(row_gatherer)(row_bytes, id_dtype);
}

MoveRows row_scatterer(int64_t row_bytes) { return HWY_DYNAMIC_DISPATCH(row_scatterer)(row_bytes); }

bool ids_in_range(const void* ids, DType id_dtype, int64_t count, int64_t height, int64_t padding) {
  return HWY_DYNAMIC_DISPATCH(ids_in_range)(ids, id_dtype, count, height, padding);
}

}  // namespace rowkit::cpu
#endif

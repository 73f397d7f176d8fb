#include "backends/cpu/simd/move.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/move.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/produce-inl.h"
#include "backends/cpu/simd/rows-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rowkit::cpu::HWY_NAMESPACE {
namespace {

/// Covers a piece exactly, with no branch and no mask, by moves of kUnit bytes: one if that is its
/// length, else a second that overlaps the first. Only pieces longer than a cache line need a loop.
template <int64_t kUnit, bool kExact>
struct Cover {
  static constexpr bool kFitsALine = kExact || kUnit < kLineBytes;
  static constexpr bool kIsWorthAPrefetch = kUnit >= kLineBytes / 4;

  static HWY_INLINE int64_t length(int64_t bytes) { return kExact ? kUnit : bytes; }

  /// Calls `move(offset, a byte to prefetch in the row that comes later)`. The moves in the loop
  /// start `skew` bytes early.
  template <class Move>
  static HWY_INLINE void each(int64_t bytes, int64_t skew, const Move& move) {
    move(0, 0);
    if constexpr (!kExact) {
      int64_t offset = kUnit;
      if constexpr (kUnit == kLineBytes) {
        for (; offset - skew < bytes - kUnit; offset += kUnit) move(offset - skew, offset);
      }
      move(bytes - kUnit, HWY_MIN(offset, bytes - 1));
    }
  }

  /// Calls `each_line(offset)` as it reaches each multiple of a cache line.
  template <Stores kStores = Stores::cached, class EachLine>
  static HWY_INLINE void copy(std::byte* to, const std::byte* from, int64_t bytes,
                              const EachLine& each_line) {
    const hn::CappedTag<uint8_t, kUnit> d;
    // A store that spans two lines costs as much as two.
    const int64_t skew = bytes < 4 * kUnit ? 0 : reinterpret_cast<intptr_t>(to) & (kUnit - 1);
    each(bytes, skew, [&](int64_t offset, int64_t line) ROWKIT_LAMBDA {
      if (kUnit == kLineBytes || line == 0) each_line(line);
      if constexpr (kUnit < 16) {
        std::memcpy(to + offset, from + offset, kUnit);
      } else {
        for (int64_t i = offset; i < offset + kUnit; i += kLanes<decltype(d)>) {
          if constexpr (kStores == Stores::streaming) {
            hn::Stream(load_bits(d, from + i), d, reinterpret_cast<uint8_t*>(to + i));
          } else {
            store_bits(d, load_bits(d, from + i), to + i);
          }
        }
      }
    });
  }

  template <class Element>
  static HWY_INLINE void fill(std::byte* to, Element element, int64_t bytes) {
    const hn::CappedTag<Element, kUnit / sizeof(Element)> d;
    const auto v = hn::Set(d, element);
    each(bytes, 0, [&](int64_t offset, int64_t) ROWKIT_LAMBDA {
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
void copy_pieces(std::byte* to, Run from, const Pieces& pieces) {
  const auto [count, bytes, to_stride, from_stride] = pieces;
  const bool prefetches = from_stride != 0;
#pragma GCC unroll 4
  for (int64_t i = 0; i < count; ++i) {
    const Run piece = from + i * from_stride;
    Piece::copy(to + i * to_stride, piece.data, bytes, [&](int64_t offset) ROWKIT_LAMBDA {
      if (Piece::kIsWorthAPrefetch && prefetches) __builtin_prefetch(piece.next + offset);
    });
  }
}

template <class Piece, class Element>
void fill_pieces(std::byte* to, Run from, const Pieces& pieces) {
  const auto [count, bytes, to_stride, from_stride] = pieces;
#pragma GCC unroll 2
  for (int64_t i = 0; i < count; ++i) {
    Element element;
    std::memcpy(&element, from.data + i * from_stride, sizeof element);
    Piece::fill(to + i * to_stride, element, bytes);
  }
}

template <class Element>
MovePieces filler_of(int64_t bytes) {
  return with_cover<kBytes<Element>>(
      bytes, []<class Piece>(Piece) -> MovePieces { return fill_pieces<Piece, Element>; });
}

constexpr std::array<std::byte, kLineBytes> kZeros{};

enum class Direction : uint8_t { gather, gather_with_padding, scatter };

template <class Piece, class Id, Direction kDirection, Stores kStores = Stores::cached>
void move_rows(const IndexedRows& rows) {
  // Copied, since stores through byte pointers could otherwise change the fields.
  const IndexedRows r = rows;
  const auto* ids = static_cast<const Id*>(r.ids);
  // So few of the shortest rows cross a line that looking for them costs more than their misses.
  const bool straddles =
      Piece::length(r.row_bytes) > 8 && may_straddle(r.table, r.table_stride, r.row_bytes);
  for_each_ahead(0, r.count, r.visible, r.distance, [&](int64_t i, auto prefetches) ROWKIT_LAMBDA {
    const std::byte* ahead = nullptr;
    if constexpr (prefetches) {
      ahead = row_address(r.table, ids[i + r.distance], r.table_stride);
      if (straddles) prefetch_end(ahead, Piece::length(r.row_bytes), ids + i);
    }
    const auto prefetch = [&](int64_t offset) ROWKIT_LAMBDA {
      if constexpr (prefetches) __builtin_prefetch(ahead + offset);
    };
    std::byte* in_batch = r.batch + i * r.batch_stride;
    if constexpr (kDirection == Direction::scatter) {
      Piece::copy(r.table + ids[i] * r.table_stride, in_batch, r.row_bytes, prefetch);
    } else if constexpr (Piece::kFitsALine) {
      // Padding comes at random, and a mispredicted branch costs more than several such rows.
      const bool pads = kDirection == Direction::gather_with_padding && ids[i] == r.padding;
      const std::byte* row = row_address(r.table, ids[i], r.table_stride);
      Piece::template copy<kStores>(in_batch, either(pads, kZeros.data(), row), r.row_bytes,
                                    prefetch);
    } else if (HWY_UNLIKELY(ids[i] == r.padding)) {
      Piece::fill(in_batch, uint8_t{0}, r.row_bytes);
    } else {
      Piece::template copy<kStores>(in_batch, r.table + ids[i] * r.table_stride, r.row_bytes,
                                    prefetch);
    }
  });
}

template <class Piece, class Id, Stores kStores>
void gather_rows(const IndexedRows& rows) {
  if constexpr (Piece::kFitsALine) {
    if (rows.padding < 0) return move_rows<Piece, Id, Direction::gather, kStores>(rows);
  }
  move_rows<Piece, Id, Direction::gather_with_padding, kStores>(rows);
}

template <class Piece, Stores kStores>
MoveRows gatherer_of(DType id_dtype) {
  return id_dtype == DType::int32 ? gather_rows<Piece, int32_t, kStores>
                                  : gather_rows<Piece, int64_t, kStores>;
}

template <class Id>
bool all_in_range(const void* ids, int64_t count, int64_t height, int64_t padding) {
  const hn::ScalableTag<Id> d;
  constexpr int64_t kLargest = sizeof(Id) == 4 ? INT32_MAX : INT64_MAX;
  const auto last = hn::Set(d, static_cast<Id>(HWY_MIN(height - 1, kLargest)));
  // Only a padding id past the table's end needs an exemption. 0 is exempt only when valid anyway.
  const bool exempts = padding >= height && padding <= kLargest;
  const auto exempt = hn::Set(d, static_cast<Id>(exempts ? padding : 0));
  if (height == 0 && !exempts) return count == 0;
  // An id is in range if neither it nor (last - id) has the sign bit.
  auto signs = hn::Zero(d);
  for_each_vector(d, 0, count, [&](int64_t i, auto... lanes) ROWKIT_LAMBDA {
    // Long lists are checked piece by piece, between other work that the next piece can arrive
    // during.
    __builtin_prefetch(static_cast<const Id*>(ids) + i + HWY_MIN(count, 4096));
    const auto id = load_bits(d, static_cast<const Id*>(ids) + i, lanes...);
    const auto bad = hn::IfThenZeroElse(hn::Eq(id, exempt), hn::Or(id, hn::Sub(last, id)));
    signs = hn::Or(signs, first_lanes(d, bad, lanes...));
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

void stream_copy(std::byte* to, Run from, int64_t bytes) {
  const hn::ScalableTag<uint8_t> d;
  produce(
      d, to, bytes, Stores::streaming,
      [&](int64_t offset, auto... lanes)
          ROWKIT_LAMBDA { return load_bits(d, from.data + offset, lanes...); },
      [&](int64_t offset) ROWKIT_LAMBDA { __builtin_prefetch(from.next + offset); });
}

void stream_zeros(std::byte* to, int64_t bytes) {
  const hn::ScalableTag<uint8_t> d;
  produce(
      d, to, bytes, Stores::streaming, [&](auto...) ROWKIT_LAMBDA { return hn::Zero(d); },
      [](int64_t) {});
}

MoveRows row_gatherer(int64_t row_bytes, DType id_dtype, Stores stores) {
  if (stores == Stores::streaming) {
    return row_bytes == kLineBytes
               ? gatherer_of<Cover<kLineBytes, true>, Stores::streaming>(id_dtype)
               : gatherer_of<Cover<kLineBytes, false>, Stores::streaming>(id_dtype);
  }
  return with_cover(
      row_bytes, [&]<class Piece>(Piece) { return gatherer_of<Piece, Stores::cached>(id_dtype); });
}

MoveRows row_scatterer(int64_t row_bytes) {
  return with_cover(row_bytes, []<class Piece>(Piece) -> MoveRows {
    return move_rows<Piece, int64_t, Direction::scatter>;
  });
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

void stream_copy(std::byte* to, Run from, int64_t bytes) {
  HWY_DYNAMIC_DISPATCH(stream_copy)(to, from, bytes);
}

void stream_zeros(std::byte* to, int64_t bytes) { HWY_DYNAMIC_DISPATCH(stream_zeros)(to, bytes); }

void finish_streaming() { hwy::FlushStream(); }

MoveRows row_gatherer(int64_t row_bytes, DType id_dtype, Stores stores) {
  return HWY_DYNAMIC_DISPATCH(row_gatherer)(row_bytes, id_dtype, stores);
}

MoveRows row_scatterer(int64_t row_bytes) { return HWY_DYNAMIC_DISPATCH(row_scatterer)(row_bytes); }

bool ids_in_range(const void* ids, DType id_dtype, int64_t count, int64_t height, int64_t padding) {
  return HWY_DYNAMIC_DISPATCH(ids_in_range)(ids, id_dtype, count, height, padding);
}

}  // namespace rowkit::cpu
#endif

// Sums the terms of a small table in one pass, with a running sum for every row.
#include <algorithm>
#include <array>
#include <cstring>

#include "backends/cpu/id_ranges.h"
#include "backends/cpu/row_sums.h"
#include "backends/cpu/simd/keys.h"
#include "backends/cpu/simd/move.h"
#include "backends/cpu/simd/sum.h"
#include "backends/cpu/simd/sum_terms.h"
#include "backends/cpu/tuning.h"

namespace rowkit::cpu {
namespace {

/// The running sums of one range of rows.
class RangeTally {
 public:
  /// `zeros` is where to keep them; null to allocate that.
  RangeTally(const TermList& list, const KeyRange& range, std::byte* zeros)
      : height_(range.high - range.low), low_(range.low) {
    const auto [add_terms, stride] = term_tallier(list.dtype(), list.rows());
    const int64_t id_count = list.ids().size();
    if (zeros == nullptr) own_sums_ = cleared(height_ * stride);
    counts_ = cleared(height_ + kKeyGroup);
    const int64_t most_leaves = id_count / kLeafTerms;
    const Scratch<std::byte> leaves(most_leaves * stride);
    const Scratch<int64_t> leaf_rows(most_leaves);
    tally_ = {zeros != nullptr ? zeros : own_sums_.data(),
              stride,
              reinterpret_cast<uint8_t*>(counts_.data()),
              leaves.data(),
              leaf_rows.data(),
              0,
              prefetch_distance(stride, height_ * stride)};

    std::array<uint64_t, kSelectChunk + kKeyGroup> keys;
    for (int64_t begin = 0; begin < id_count; begin += kSelectChunk) {
      const int64_t end = std::min(begin + kSelectChunk, id_count);
      add_terms(tally_, list.rows(), keys.data(), select_keys(list, range, begin, end, keys.data()),
                range.source_bits);
    }
    combine_leaves(list.dtype());
  }

  Summer::Range list_rows(int64_t most) {
    rows_ = Scratch<int64_t>(std::min(most, height_) + kKeyGroup);
    return {rows_.data(), list_nonzero(tally_.counts, height_, low_, rows_.data())};
  }

  void gather(MoveRows move, int64_t row_bytes, int64_t begin, int64_t end, std::byte* to) const {
    move({.table = tally_.sums - low_ * tally_.stride,
          .table_stride = tally_.stride,
          .batch = to,
          .batch_stride = row_bytes,
          .row_bytes = row_bytes,
          .ids = &rows_[begin],
          .count = end - begin,
          .visible = 0,
          .distance = 0,
          .padding = kNoPadding});
  }

 private:
  static Scratch<std::byte> cleared(int64_t bytes) {
    Scratch<std::byte> memory(bytes);
    std::memset(memory.data(), 0, static_cast<size_t>(bytes));
    return memory;
  }

  /// A hot row's running sum is only its last leaf.
  void combine_leaves(DType dtype) const {
    const int64_t count = tally_.leaf_count;
    if (count == 0) return;
    const int place_bits = bits_for(count);
    std::vector<int64_t> order(static_cast<size_t>(count));
    for (int64_t i = 0; int64_t& key : order) key = tally_.leaf_rows[i] << place_bits | i, ++i;
    std::ranges::sort(order);
    const int64_t stride = tally_.stride;
    const auto bytes = static_cast<size_t>(stride);
    const Scratch<std::byte> leaves((count + 1) * stride);
    for (auto key = order.begin(); key != order.end();) {
      const int64_t row = *key >> place_bits;
      int64_t own = 0;
      for (; key != order.end() && *key >> place_bits == row; ++key) {
        std::memcpy(&leaves[own++ * stride], tally_.leaves + (*key - (row << place_bits)) * stride,
                    bytes);
      }
      std::memcpy(&leaves[own++ * stride], tally_.sums + row * stride, bytes);
      add_rows_in_tree(dtype, leaves.data(), own, stride / size_of(compute_dtype(dtype)));
      std::memcpy(tally_.sums + row * stride, leaves.data(), bytes);
    }
  }

  int64_t height_;
  int64_t low_;
  Tally tally_{};
  Scratch<std::byte> own_sums_;
  Scratch<std::byte> counts_;
  Scratch<int64_t> rows_;
};

std::vector<KeyRange> tally_ranges(const TermList& list) {
  return split_ids(list, threads_for(list.ids().size() * row_cost(list.sum_row_bytes()) / 2));
}

class TallySummer final : public Summer {
 public:
  explicit TallySummer(const TermList& list)
      : row_bytes_(list.sum_row_bytes()),
        gather_(row_gatherer(row_bytes_, DType::int64, Stores::cached)) {
    const std::vector<KeyRange> key_ranges = tally_ranges(list);
    tallies_.resize(key_ranges.size());
    ranges_.resize(key_ranges.size());
    run_shares(static_cast<int>(key_ranges.size()), [&](size_t i) {
      tallies_[i] = std::make_unique<RangeTally>(list, key_ranges[i], nullptr);
      ranges_[i] = tallies_[i]->list_rows(list.ids().size());
    });
  }

  const std::byte* sums(size_t range, int64_t begin, int64_t end,
                        std::byte* buffer) const override {
    tallies_[range]->gather(gather_, row_bytes_, begin, end, buffer);
    return buffer;
  }

 private:
  int64_t row_bytes_;
  MoveRows gather_;
  std::vector<std::unique_ptr<RangeTally>> tallies_;
};

/// A tally gives a row to one thread, and waits for each of its additions before the next.
bool looks_like_one_row(const Tensor& ids) {
  constexpr int64_t kSamples = 8;
  const auto sample = [&](int64_t i) {
    return id_at(ids.data(), ids.dtype(), (ids.size() - 1) * i / kSamples);
  };
  int64_t same = 0;
  for (int64_t i = 0; i < kSamples; ++i) same += static_cast<int64_t>(sample(i) == sample(i + 1));
  return same > kSamples / 2;
}

bool can_tally(const TermList& list) {
  return !list.merged() && list.rows().filters == nullptr && list.rows().width > 0 &&
         !looks_like_one_row(list.ids());
}

}  // namespace

bool suits_tally(const TermList& list) {
  constexpr int64_t kMostBytes = int64_t{2} << 20;
  if (!can_tally(list)) return false;
  const int64_t stride = term_tallier(list.dtype(), list.rows()).stride;
  // Clearing and scanning the sums must cost less than the sort that they save.
  const int64_t budget = std::min(kMostBytes, list.ids().size() * (32 + stride / 2));
  return list.height() <= budget / stride;
}

std::unique_ptr<Summer> sum_by_tally(const TermList& list) {
  return std::make_unique<TallySummer>(list);
}

bool tally_into(const TermList& list, const Tensor& out) {
  if (!can_tally(list)) return false;
  const int64_t stride = term_tallier(list.dtype(), list.rows()).stride;
  // The result is clear already, and for short rows a miss in it costs less than a sort.
  const bool is_narrow = stride < kLineBytes && list.height() <= list.ids().size() * kSortCost;
  if (!is_narrow && !suits_tally(list)) return false;
  if (compute_dtype(out.dtype()) != out.dtype() || stride != out.strides()[0]) return false;
  const std::vector<KeyRange> ranges = tally_ranges(list);
  run_shares(static_cast<int>(ranges.size()), [&](size_t i) {
    const RangeTally tally(list, ranges[i], out.data() + ranges[i].low * stride);
  });
  return true;
}

}  // namespace rowkit::cpu

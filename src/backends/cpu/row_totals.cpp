#include "backends/cpu/row_totals.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <limits>
#include <vector>

#include "backends/cpu/block_copy.h"
#include "backends/cpu/block_terms.h"
#include "backends/cpu/primitives.h"
#include "core/layout.h"
#include "core/memory.h"
#include "core/parallel.h"

namespace rowkit::cpu {
namespace {

constexpr int64_t kLongRow = 128;
/// Shorter runs of memory are not worth a visit each.
constexpr int64_t kNarrowestStrip = 32;

bool is_summed(const Axis& axis) { return axis.stride[kOut] == 0; }

/// An axis along which x stays put is best walked last.
int64_t distance_along(const Axis& axis) {
  return axis.stride[kX] == 0 ? std::numeric_limits<int64_t>::max() : std::abs(axis.stride[kX]);
}

/// Whether an operand has no gaps over the axes from `first` on.
bool is_dense(const Sweep& sweep, Slot slot, int first) {
  int64_t stride = size_of(sweep.dtype);
  for (int i = sweep.axes.size() - 1; i >= first; stride *= sweep.axes[i--].extent) {
    if (sweep.axes[i].stride[slot] != stride) return false;
  }
  return true;
}

/// Shows an operand's part of each block as rows side by side: where it lies, or else packed.
class Strips {
 public:
  Strips(const Blocking& blocking, Slot slot, int first_of_strip, const Extents& chunk)
      : slot_(slot), pack_(blocking, BlockCopy::kRun, slot) {
    const Sweep& sweep = blocking.sweep();
    if (sweep.data[slot] == nullptr) return;
    if (!is_dense(sweep, slot, first_of_strip)) {
      packed_ = Scratch<std::byte>(volume(blocking.box()) * size_of(sweep.dtype));
    } else if (!blocking.is_contiguous(slot)) {
      offsets_.push_back(0);
      for (int i = chunk.size() - 1; i >= 0; --i)
        extend(offsets_, chunk[i], sweep.axes[i].stride[slot]);
    }
  }

  RowsAcross read(const Block& block, const Block& next) {
    const std::byte* data = block.data[slot_];
    if (packed_.data() == nullptr)
      return {data, offsets_.empty() ? nullptr : offsets_.data(), next.data[slot_] - data};
    pack_(packed_.data(), data, block.short_axes);
    return {packed_.data(), nullptr, 0};
  }

 private:
  Slot slot_;
  std::vector<int64_t> offsets_;
  BlockCopy pack_;
  Scratch<std::byte> packed_;
};

/// Whether each result has few terms, and there are enough results side by side to take them a
/// strip at a time. For one summed axis in one block, a pass over blocks gives the same bits, and
/// is quicker unless x is transposed.
bool has_short_rows(const Sweep& sweep, int64_t block) {
  const auto [first, height, width] = inner_columns(sweep.axes);
  int64_t terms = 1;
  for (const Axis& axis : sweep.axes) terms *= is_summed(axis) ? axis.extent : 1;
  if (terms > kLongRow || width < kNarrowestColumns) return false;
  if (terms > height) return width >= 2 * kLongRow;
  return height * width > block ||
         (sweep.size() > block && is_transposed(sweep.axes, kX, inner_box(sweep.axes, block)));
}

void write_second_product(const Sweep& sweep) {
  Sweep product(sweep.dtype);
  product.data = {sweep.data[kSecondOut], sweep.data[kX], sweep.data[kSecondY]};
  for (const auto& [extent, stride] : sweep.axes)
    product.append({extent, {stride[kSecondOut], stride[kX], stride[kSecondY]}});
  simplify(product.axes);
  map(MapOp::mul, product);
}

}  // namespace

std::optional<RowTotals> RowTotals::of(const Sweep& sweep) {
  const Axes& axes = sweep.axes;
  const int rank = axes.size();
  const int64_t block = kBlockBytes / size_of(compute_dtype(sweep.dtype));
  // The innermost summed axes: only as many as a long row needs, so the rest may lie in any order.
  int first = rank;
  int64_t length = 1;
  while (first > 0 && is_summed(axes[first - 1]) && length < 2 * kLongRow)
    length *= axes[--first].extent;

  // A product gains more from a walk in the order of its second result, a block at a time.
  if (sweep.data[kY] == nullptr) {
    const auto length_of = [](const Axis& axis) { return is_summed(axis) ? axis.extent : 0; };
    const auto i = static_cast<int>(std::ranges::max_element(axes, {}, length_of) - axes.begin());
    int64_t inner = 1;
    for (int k = i + 1; k < rank; ++k) inner *= axes[k].extent;
    // One axis suits every layout. But in a row-major array, long innermost rows are a little
    // quicker than any but the narrowest strips.
    const bool is_best = length < 2 * kLongRow || inner <= kNarrowestStrip;
    // Short chunks of wide strips leave more to share among threads, and less to pack at once.
    const int64_t chunk = inner > kNarrowestStrip && axes[i].extent > block ? block / 4 : block;
    if (is_best && axes[i].extent >= kLongRow / 2 && axes[i].extent * inner >= 2 * block)
      return RowTotals(sweep, i, i + 1, chunk);
    if (has_short_rows(sweep, block)) return RowTotals(sweep, 0, rank, block, true);
  }
  const bool is_all = std::none_of(axes.begin(), axes.begin() + first, is_summed);
  if (length < (is_all ? kWidestInterleave + 1 : kLongRow)) return std::nullopt;
  return RowTotals(sweep, first, rank, block);
}

RowTotals::RowTotals(const Sweep& sweep, int first, int end, int64_t longest_chunk, bool is_short)
    : sweep_(sweep), is_short_(is_short), kernels_(sum_kernels(sweep.dtype)) {
  const Axes& axes = sweep.axes;
  const auto in_row = [&](int i) { return i >= first && i < end && is_summed(axes[i]); };
  Axes row;
  for (int i = 0; i < axes.size(); ++i) {
    if (in_row(i)) {
      row.push_back(axes[i]);
    } else {
      const auto is_further = [&](int a, int b) {
        return distance_along(axes[a]) > distance_along(axes[b]);
      };
      auto* place = std::ranges::upper_bound(origins_, i, is_further);
      origins_.push_back(i);
      std::rotate(place, origins_.end() - 1, origins_.end());
    }
  }

  const Extents chunk = inner_box(row, std::min(longest_chunk, kChainVectors * kernels_.lanes));

  // The strip takes axes that lie closer in memory than the row's, up to a gap.
  int outer = origins_.size();
  int64_t width = 1;
  for (int64_t dense = size_of(sweep.dtype); outer > 0; --outer) {
    const Axis& axis = axes[origins_[outer - 1]];
    if (!is_short && distance_along(axis) >= distance_along(row.back())) break;
    if (width >= kNarrowestStrip && axis.stride[kX] != dense) break;
    width *= axis.extent;
    dense = axis.stride[kX] * axis.extent;
  }
  // Blocks that small would cost more than packing the rows does.
  if (!is_short && width * volume(chunk) < 2 * kLongRow) outer = origins_.size();

  for (int i = first; i < end; ++i) {
    if (in_row(i)) origins_.push_back(i);
  }
  std::rotate(origins_.begin() + outer, origins_.end() - row.size(), origins_.end());
  first_of_strip_ = outer + row.size();

  for (int i = 0; i < axes.size(); ++i) sweep_.axes[i] = axes[origins_[i]];
  chunk_ = Extents::filled(axes.size(), 1);
  std::ranges::copy(chunk, chunk_.begin() + outer);
}

Extents RowTotals::steps() const {
  Extents steps = Extents::filled(chunk_.size(), 1);
  for (int i = steps.size() - 1; i > 0; --i)
    steps[i - 1] = steps[i] * ceil_div(sweep_.axes[i].extent, chunk_[i]);
  return steps;
}

int64_t RowTotals::count() const { return steps()[0] * ceil_div(sweep_.axes[0].extent, chunk_[0]); }

Sweep RowTotals::rest(std::byte* totals, DType dtype) const {
  const Extents step = steps();
  Axes axes = sweep_.axes;
  for (int i = 0; i < axes.size(); ++i) {
    const auto& [extent, stride] = sweep_.axes[i];
    axes[origins_[i]] = {ceil_div(extent, chunk_[i]), {stride[kOut], step[i] * size_of(dtype)}};
  }
  Sweep rest(dtype);
  rest.data = {sweep_.data[kOut], totals};
  for (const Axis& axis : axes) rest.append(axis);
  return rest;
}

int64_t RowTotals::first_of(const Blocking& blocking, const Block& block) const {
  if (block.index == 0) return 0;
  const Extents corner = blocking.corner(block);
  const Extents step = steps();
  int64_t first = 0;
  for (int i = 0; i < corner.size(); ++i) first += corner[i] / chunk_[i] * step[i];
  return first;
}

void RowTotals::write(std::byte* totals, DType dtype) const {
  if (first_of_strip_ == sweep_.axes.size()) return write_along(totals, dtype);
  write_across(totals, dtype);
  if (sweep_.data[kSecondOut] != nullptr) write_second_product(sweep_);
}

void RowTotals::write_along(std::byte* totals, DType dtype) const {
  const int64_t chunk = volume(chunk_);
  Extents box = inner_box(sweep_.axes, elements_to_total(sweep_, chunk));
  // The terms from one short chunk to the next.
  int64_t row = 1;
  for (int i = box.size() - 1; i >= 0 && chunk_[i] > 1; --i) {
    row *= sweep_.axes[i].extent;
    if (box[i] < sweep_.axes[i].extent) box[i] -= box[i] % chunk_[i];
  }
  const Blocking blocking(sweep_, box, Blocking::Order::row_major);
  const int64_t sum_bytes = size_of(compute_dtype(sweep_.dtype));
  const auto round = sum_kernels(dtype).round;
  parallel_ranges(blocking.count(), threads_for_sum(sweep_), [&](int64_t begin, int64_t end) {
    alignas(kLineBytes) std::array<std::byte, kBlockBytes + kPadBytes> sums;
    BlockTerms terms(blocking, begin);
    int64_t first = first_of(blocking, terms.upcoming());
    const auto total = [&](const Block& block, Run x, Run y) {
      const int64_t stretch = row % chunk == 0 ? block.size : std::min(row, block.size);
      int64_t count = 0;
      for (int64_t at = 0; at < block.size;) {
        const int64_t left = stretch - at % stretch;
        const int64_t width = std::min(left, chunk);
        const int64_t offset = at * size_of(sweep_.dtype);
        kernels_.row_sums(&sums[count * sum_bytes], x + offset, y.data == nullptr ? y : y + offset,
                          left / width, width);
        count += left / width;
        at += left / width * width;
      }
      round(totals + first * size_of(dtype), sums.data(), count);
      first += count;
    };
    for (int64_t i = begin; i < end; ++i) terms.take(total);
  });
}

void RowTotals::write_across(std::byte* totals, DType dtype) const {
  constexpr int64_t kMostPackedBytes = int64_t{256} << 10;
  const int64_t sum_bytes = size_of(compute_dtype(sweep_.dtype));
  const int64_t chunk = volume(chunk_);
  const int threads = threads_for_sum(sweep_);
  // The lanes of a row with few terms each are worth keeping in the first-level cache.
  const int64_t strip_bytes = is_short_ || chunk >= kLongRow ? kBlockBytes / 2 : kBlockBytes / 4;
  int64_t width = std::min(strip_bytes / sum_bytes, ceil_div(count(), threads));
  if (!is_dense(sweep_, kX, first_of_strip_) ||
      (sweep_.data[kY] != nullptr && !is_dense(sweep_, kY, first_of_strip_))) {
    width = std::min(width, kMostPackedBytes / sum_bytes / chunk);
  }
  width = round_up(width, kNarrowestStrip);

  Axes strip = sweep_.axes;
  for (int i = 0; i < first_of_strip_; ++i) strip[i].extent = 1;
  Extents box = inner_box(strip, width);
  std::copy_n(chunk_.begin(), first_of_strip_, box.begin());
  const Blocking blocking(sweep_, box, Blocking::Order::row_major);
  const auto add = is_short_ ? kernels_.short_sums_across : kernels_.row_sums_across;
  const auto round = sum_kernels(dtype).round;
  parallel_ranges(blocking.count(), threads, [&](int64_t begin, int64_t end) {
    const Scratch<std::byte> sums(kernels_.lanes * width * sum_bytes + kPadBytes);
    Strips x(blocking, kX, first_of_strip_, chunk_);
    Strips y(blocking, kY, first_of_strip_, chunk_);
    Blocking::Cursor cursor(blocking, begin);
    int64_t first = first_of(blocking, cursor.upcoming());
    for (int64_t i = begin; i < end; ++i) {
      const Block block = cursor.take();
      int64_t rows = 1;
      for (int k = first_of_strip_; k < box.size(); ++k)
        rows *= blocking.extent(k, block.short_axes);
      const Block& next = cursor.upcoming();
      add(sums.data(), x.read(block, next), y.read(block, next), rows, block.size / rows);
      round(totals + first * size_of(dtype), sums.data(), rows);
      first += rows;
    }
  });
}

}  // namespace rowkit::cpu

#include "backends/cpu/row_totals.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <vector>

#include "backends/cpu/block_terms.h"
#include "backends/cpu/primitives.h"
#include "core/layout.h"
#include "core/memory.h"
#include "core/parallel.h"

namespace rowkit::cpu {
namespace {

bool is_summed(const Axis& axis) { return axis.stride[kOut] == 0; }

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
  constexpr int64_t kLongRow = 128;
  const Axes& axes = sweep.axes;
  int first = axes.size();
  int64_t length = 1;
  // A row spans no more axes than it must, which leaves the others free to lie in any order.
  while (first > 0 && is_summed(axes[first - 1]) && length < 2 * kLongRow)
    length *= axes[--first].extent;
  const bool is_all = std::none_of(axes.begin(), axes.begin() + first, is_summed);
  if (length < (is_all ? kWidestInterleave + 1 : kLongRow)) return std::nullopt;
  return RowTotals(sweep, first);
}

RowTotals::RowTotals(const Sweep& sweep, int first_summed)
    : sweep_(sweep), kernels_(sum_kernels(sweep.dtype)) {
  const int64_t block = kBlockBytes / size_of(compute_dtype(sweep.dtype));
  chunk_ = steps_ = inner_box(sweep.axes, std::min(kChainVectors * kernels_.lanes, block));
  std::fill_n(chunk_.begin(), first_summed, 1);
  for (int i = chunk_.size() - 1; i >= 0; --i) {
    steps_[i] = count_;
    count_ *= ceil_div(sweep.axes[i].extent, chunk_[i]);
  }
}

bool RowTotals::are_results() const {
  for (int i = 0; i < chunk_.size(); ++i) {
    if (is_summed(sweep_.axes[i]) && chunk_[i] < sweep_.axes[i].extent) return false;
  }
  return true;
}

Sweep RowTotals::rest(std::byte* totals, DType dtype) const {
  Sweep rest(dtype);
  rest.data = {sweep_.data[kOut], totals};
  for (int i = 0; i < chunk_.size(); ++i) {
    const auto& [extent, stride] = sweep_.axes[i];
    rest.append({ceil_div(extent, chunk_[i]), {stride[kOut], steps_[i] * size_of(dtype)}});
  }
  return rest;
}

void RowTotals::write(std::byte* totals, DType dtype) const {
  if (!write_across(totals, dtype)) write_along(totals, dtype);
}

int64_t RowTotals::first_of(const Blocking& blocking, const Block& block) const {
  const Extents corner = blocking.corner(block);
  int64_t first = 0;
  for (int i = 0; i < corner.size(); ++i) {
    first += (chunk_[i] == 1 ? corner[i] : corner[i] / chunk_[i]) * steps_[i];
  }
  return first;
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

bool RowTotals::write_across(std::byte* totals, DType dtype) const {
  constexpr int64_t kStripBytes = 2048;
  const Axes& axes = sweep_.axes;
  const int64_t element = size_of(sweep_.dtype);
  const int64_t sum_bytes = size_of(compute_dtype(sweep_.dtype));
  if (std::abs(axes.back().stride[kX]) <= element) return false;

  // A strip of neighbours spans the axes that lie end to end in memory.
  Extents box = chunk_;
  // Where the total of each goes.
  std::vector<int64_t> places{0};
  const auto continues_strip = [&](const Axis& axis) {
    const int64_t stride = std::ssize(places) * element;
    return axis.stride[kX] == stride && (sweep_.data[kY] == nullptr || axis.stride[kY] == stride);
  };
  PerDimension<int, 2 * kMaxRank> spanned;
  for (bool whole = true; whole;) {
    const auto i = static_cast<int>(std::ranges::find_if(axes, continues_strip) - axes.begin());
    if (i == axes.size() || box[i] != 1) break;
    box[i] = std::min(axes[i].extent, kStripBytes / sum_bytes / std::ssize(places));
    whole = box[i] == axes[i].extent;
    extend(places, box[i], steps_[i]);
    spanned.push_back(i);
  }
  if (places.size() == 1) return false;

  std::vector<int64_t> x_terms{0};
  std::vector<int64_t> y_terms{0};
  for (int i = axes.size() - 1; i >= 0; --i) {
    extend(x_terms, chunk_[i], axes[i].stride[kX]);
    extend(y_terms, chunk_[i], axes[i].stride[kY]);
  }
  const int64_t total_bytes = size_of(dtype);
  const bool in_order = places.back() + 1 == std::ssize(places) && std::ranges::is_sorted(places);
  const MoveRows scatter = row_scatterer(total_bytes);
  const auto round = sum_kernels(dtype).round;
  const Blocking blocking(sweep_, box, Blocking::Order::row_major);
  parallel_ranges(blocking.count(), threads_for_sum(sweep_), [&](int64_t begin, int64_t end) {
    const Scratch<std::byte> sums(kernels_.lanes * round_up(std::ssize(places), kernels_.lanes) *
                                  sum_bytes);
    Blocking::Cursor cursor(blocking, begin);
    for (int64_t i = begin; i < end; ++i) {
      const Block block = cursor.take();
      int64_t rows = 1;
      for (const int axis : spanned) rows *= blocking.extent(axis, block.short_axes);
      kernels_.row_sums_across(sums.data(), {block.data[kX], x_terms.data()},
                               {block.data[kY], y_terms.data()}, rows, block.size / rows);
      std::byte* first = totals + first_of(blocking, block) * total_bytes;
      round(in_order ? first : sums.data(), sums.data(), rows);
      if (in_order) continue;
      scatter({.table = first,
               .table_stride = total_bytes,
               .batch = sums.data(),
               .batch_stride = total_bytes,
               .row_bytes = total_bytes,
               .ids = places.data(),
               .count = rows,
               .visible = 0,
               .distance = 0,
               .padding = kNoPadding});
    }
  });
  if (sweep_.data[kSecondOut] != nullptr) write_second_product(sweep_);
  return true;
}

}  // namespace rowkit::cpu

#include "backends/cpu/stage.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <variant>

namespace rowkit::cpu {
namespace {

template <class T>
void write_as(const Number& number, std::byte* to) {
  const T value = std::visit([](auto given) { return static_cast<T>(given); }, number);
  std::memcpy(to, &value, sizeof value);
}

void write_number(const Number& number, DType dtype, std::byte* to) {
  if (dtype == DType::int32) return write_as<int32_t>(number, to);
  if (dtype == DType::int64) return write_as<int64_t>(number, to);
  if (dtype == DType::float64) return write_as<double>(number, to);
  write_as<float>(number, to);
}

SecondOperand kind_of(const Blocking& blocking, Slot y) {
  if (blocking.sweep().number) return SecondOperand::number;
  return blocking.is_uniform(y) ? SecondOperand::element : SecondOperand::run;
}

}  // namespace

void BlockCopy::operator()(std::byte* to, const std::byte* from, uint32_t short_axes) {
  if (planned_for_ != short_axes) plan(short_axes);
  run(0, to, from);
}

void BlockCopy::plan(uint32_t short_axes) {
  const Axes& axes = blocking_.sweep().axes;
  const int64_t element = size_of(blocking_.sweep().dtype);

  // Innermost first, with neighbours joined.
  PerDimension<Loop, 2 * kMaxRank> loops;
  int64_t packed_stride = element;
  for (int i = axes.size() - 1; i >= 0; --i) {
    Loop loop{blocking_.extent(i, short_axes), packed_stride, axes[i].stride[slot_]};
    if (loop.extent == 1) continue;
    packed_stride *= loop.extent;
    if (direction_ == Direction::unpack) std::swap(loop.to_stride, loop.from_stride);
    if (!loops.empty() && loop.to_stride == loops.back().to_stride * loops.back().extent &&
        loop.from_stride == loops.back().from_stride * loops.back().extent) {
      loops.back().extent *= loop.extent;
    } else {
      loops.push_back(loop);
    }
  }

  const Loop* inner = loops.begin();
  const Loop* const end = loops.end();
  const bool writes_run = inner != end && inner->to_stride == element;
  const bool fills = writes_run && inner->from_stride == 0;
  pieces_ = {1, element, 0, 0};
  if (fills || (writes_run && inner->from_stride == element)) pieces_.bytes *= (inner++)->extent;
  move_ = fills ? piece_filler(element, pieces_.bytes) : piece_copier(pieces_.bytes);

  // The kernel takes the loop that reads most closely, among those long enough to be worth a call.
  static constexpr int64_t kWorthACall = 16;
  const Loop* chosen = std::max_element(inner, end, [](const Loop& a, const Loop& b) {
    return std::pair(std::min(a.extent, kWorthACall), -std::abs(a.from_stride)) <
           std::pair(std::min(b.extent, kWorthACall), -std::abs(b.from_stride));
  });
  if (chosen != end)
    pieces_ = {chosen->extent, pieces_.bytes, chosen->to_stride, chosen->from_stride};
  loops_.truncate(0);
  for (const Loop* loop = end; loop != inner;) {
    if (--loop != chosen) loops_.push_back(*loop);
  }
  planned_for_ = short_axes;
}

void BlockCopy::run(int loop, std::byte* to, const std::byte* from) const {
  if (loop == loops_.size()) return move_(to, from, pieces_);
  const auto [extent, to_stride, from_stride] = loops_[loop];
  for (int64_t i = 0; i < extent; ++i) run(loop + 1, to + i * to_stride, from + i * from_stride);
}

BlockMap::BlockMap(const Blocking& blocking, MapOp op, Slot out, Slot y, Stores stores)
    : out_slot_(out),
      y_slot_(y),
      out_is_contiguous_(blocking.is_contiguous(out)),
      second_(kind_of(blocking, y)),
      stores_(stores),
      kernel_(binary_kernel(op, blocking.sweep().dtype, second_)),
      unpack_(blocking, out, BlockCopy::Direction::unpack),
      y_(blocking, y) {
  const Sweep& sweep = blocking.sweep();
  if (sweep.number) write_number(*sweep.number, sweep.dtype, number_.data());
  if (second_ != SecondOperand::run || stores != Stores::cached || !out_is_contiguous_) return;
  if (const std::optional<int64_t> stride = blocking.column_stride(y)) {
    width_ = sweep.axes.back().extent;
    column_kernel_ = column_kernel(op, sweep.dtype, width_);
    rows_ = {0, width_ * size_of(sweep.dtype), width_ * size_of(sweep.dtype), *stride};
  }
}

void BlockMap::operator()(const Block& block, const Block& next, Run x) {
  std::byte* out = block.data[out_slot_];
  if (column_kernel_ != nullptr) {
    rows_.count = block.size / width_;
    return column_kernel_(out, x.data, block.data[y_slot_], rows_);
  }
  Run y = number_.data();
  if (second_ == SecondOperand::run) y = y_.read(block, next);
  if (second_ == SecondOperand::element) y = block.data[y_slot_];
  if (out_is_contiguous_) return kernel_(out, x, y, block.size, stores_);
  kernel_(result_.data(), x, y, block.size, Stores::cached);
  unpack_(out, result_.data(), block.short_axes);
}

}  // namespace rowkit::cpu

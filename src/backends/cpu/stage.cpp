#include "backends/cpu/stage.h"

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

StagedInput::StagedInput(const Blocking& blocking, Slot slot)
    : slot_(slot),
      contiguous_(blocking.is_contiguous(slot)),
      is_slab_(blocking.is_slab()),
      is_large_(blocking.count() > 1 &&
                volume(blocking.box()) * size_of(blocking.sweep().dtype) > kBlockBytes),
      pack_(blocking, BlockCopy::kRun, slot) {
  if (!contiguous_ && blocking.count() > 1) panel_ = Panel::of(blocking, slot);
}

BlockMap::BlockMap(const Blocking& blocking, MapOp op, Slot out, Slot y, Stores stores)
    : out_slot_(out),
      y_slot_(y),
      out_is_contiguous_(blocking.is_contiguous(out)),
      second_(kind_of(blocking, y)),
      stores_(stores),
      kernel_(binary_kernel(op, blocking.sweep().dtype, second_)),
      unpack_(blocking, out, BlockCopy::kRun),
      y_(blocking, y) {
  const Sweep& sweep = blocking.sweep();
  if (sweep.number) write_number(*sweep.number, sweep.dtype, number_.data());
  if (blocking.is_matrix() && (stores == Stores::cached || !blocking.is_slab()))
    plan_rows(blocking, op);
}

void BlockMap::plan_rows(const Blocking& blocking, MapOp op) {
  const Sweep& sweep = blocking.sweep();
  const int64_t element = size_of(sweep.dtype);
  const int64_t width = blocking.box().back();
  const auto& step = sweep.axes.back().stride;
  const auto& stride = sweep.axes[sweep.axes.size() - 2].stride;
  if (step[out_slot_] != element || (step[y_slot_] != element && step[y_slot_] != 0)) return;
  // An operand that every row shares is packed once for many blocks, which costs nothing.
  const auto has_gaps = [&](Slot slot) {
    return stride[slot] != 0 && !blocking.is_contiguous(slot);
  };
  // With a second product, or a narrower tile at the end, x is needed as a run anyway.
  x_has_gaps_ = has_gaps(kX) && step[kX] == element && sweep.data[kSecondOut] == nullptr &&
                blocking.is_slab();
  if (!x_has_gaps_ && !has_gaps(y_slot_) && !has_gaps(out_slot_)) return;
  // A y that varies only from row to row is one element for each.
  const SecondOperand second =
      second_ == SecondOperand::run && step[y_slot_] == 0 ? SecondOperand::element : second_;
  narrower_ = 1U << (sweep.axes.size() - 1);
  rows_kernel_ = rows_kernel(op, sweep.dtype, second, width);
  rows_ = {0, width, stride[out_slot_], x_has_gaps_ ? stride[kX] : width * element, stride[y_slot_],
           0};
}

void BlockMap::operator()(const Block& block, const Block& next, Run x) {
  std::byte* out = block.data[out_slot_];
  Run y = number_.data();
  if (rows_kernel_ != nullptr && (block.short_axes & narrower_) == 0) {
    if (second_ != SecondOperand::number) y = {block.data[y_slot_], next.data[y_slot_]};
    rows_.count = block.size / rows_.width;
    rows_.out_ahead = next.data[out_slot_] - out;
    return rows_kernel_(out, x, y, rows_);
  }
  if (second_ == SecondOperand::run) y = y_.read(block, next);
  if (second_ == SecondOperand::element) y = block.data[y_slot_];
  if (out_is_contiguous_) return kernel_(out, x, y, block.size, stores_);
  kernel_(result_.data(), x, y, block.size, Stores::cached);
  unpack_(out, result_.data(), block.short_axes);
}

}  // namespace rowkit::cpu

// Element-wise work over any broadcast pattern and any strides.
#include <algorithm>
#include <cstring>
#include <utility>

#include "backends/cpu/primitives.h"
#include "backends/cpu/simd/move.h"
#include "backends/cpu/stage.h"
#include "backends/cpu/tuning.h"
#include "core/memory.h"
#include "core/parallel.h"

namespace rowkit::cpu {
namespace {

/// The bytes of memory that the operands cover.
int64_t touched_bytes(const Sweep& sweep) {
  int64_t total = 0;
  for (int slot = 0; slot < kSlots; ++slot) total += elements_of(sweep, slot);
  return total * size_of(sweep.dtype);
}

void copy_blocks(const Blocking& blocking, int64_t begin, int64_t end, Stores stores) {
  const int64_t element = size_of(blocking.sweep().dtype);
  const bool out_is_contiguous = blocking.is_contiguous(kOut);
  const bool x_is_contiguous = blocking.is_contiguous(kX);
  const bool x_is_uniform = blocking.is_uniform(kX);
  StagedInput x(blocking, kX);
  BlockCopy copy(blocking, kOut, kX);
  const std::byte* previous = nullptr;
  Blocking::Cursor cursor(blocking, begin);
  for (int64_t i = begin; i < end; ++i) {
    const Block block = cursor.take();
    const Block& next = cursor.upcoming();
    std::byte* out = block.data[kOut];
    const bool is_repeat = (block.data[kX] == previous || block.data[kX] == next.data[kX]) &&
                           !x_is_uniform && blocking.count() > 1;
    if (out_is_contiguous && stores == Stores::streaming) {
      stream_copy(out, x.read(block, next), block.size * element);
    } else if (out_is_contiguous && (is_repeat || x_is_contiguous)) {
      std::memcpy(out, x.read(block, next).data, static_cast<size_t>(block.size * element));
    } else {
      copy(out, {block.data[kX], next.data[kX]}, block.short_axes);
    }
    previous = block.data[kX];
  }
}

void combine_blocks(const Blocking& blocking, MapOp op, int64_t begin, int64_t end, Stores stores) {
  StagedInput x(blocking, kX);
  BlockMap first(blocking, op, kOut, kY, stores);
  const auto each_block = [&](const auto& also) {
    Blocking::Cursor cursor(blocking, begin);
    for (int64_t i = begin; i < end; ++i) {
      const Block block = cursor.take();
      const Run run = first.reads_rows_of_x() ? Run(block.data[kX], cursor.upcoming().data[kX])
                                              : x.read(block, cursor.upcoming());
      first(block, cursor.upcoming(), run);
      also(block, cursor.upcoming(), run);
    }
  };

  if (blocking.sweep().data[kSecondOut] == nullptr) return each_block([](auto&&...) {});
  BlockMap second(blocking, op, kSecondOut, kSecondY, stores);
  each_block([&](const Block& block, const Block& next, Run run) { second(block, next, run); });
}

/// Where nothing is staged, a larger block has less overhead.
Extents choose_box(const Sweep& sweep) {
  const int64_t elements = kBlockBytes / size_of(sweep.dtype);
  if (sweep.size() <= elements) return inner_box(sweep.axes, elements);
  const auto is_run_or_element = [&](int64_t stride) {
    return stride == size_of(sweep.dtype) || stride == 0;
  };
  const auto& [length, steps] = sweep.axes.back();
  const bool is_along_rows =
      length > elements && steps[kX] != 0 && std::ranges::all_of(steps, is_run_or_element);
  return evened(is_along_rows ? inner_box(sweep.axes, std::min(length, kUnstagedBlocks * elements))
                              : tile_box(sweep),
                sweep.axes);
}

void map_blocks(MapOp op, const Sweep& sweep) {
  const Blocking blocking(sweep, choose_box(sweep));
  const int64_t touched = blocking.count() == 1 ? 0 : touched_bytes(sweep);
  const Stores stores = stores_for(touched);
  const bool plain = blocking.is_contiguous(kX) && blocking.is_contiguous(kOut);
  const int threads =
      threads_for(std::max(touched, sweep.size() * size_of(sweep.dtype) * (plain ? 2 : 3)));
  parallel_ranges(blocking.count(), threads, [&](int64_t begin, int64_t end) {
    if (op == MapOp::copy) {
      copy_blocks(blocking, begin, end, stores);
    } else {
      combine_blocks(blocking, op, begin, end, stores);
    }
    if (stores == Stores::streaming) finish_streaming();
  });
}

/// Whether an input's elements lie apart, and each of them would be collected several times.
bool is_worth_packing(const Sweep& sweep, Slot slot) {
  constexpr int64_t kLeastUses = 4;
  if (sweep.size() * size_of(sweep.dtype) <= kUnstagedBlocks * kBlockBytes) return false;
  int64_t step = 0;
  for (const Axis& axis : sweep.axes) step = axis.stride[slot] == 0 ? step : axis.stride[slot];
  return step != 0 && step != size_of(sweep.dtype) &&
         elements_of(sweep, slot) <= sweep.size() / kLeastUses;
}

/// The same map, from a copy of an input that lies in the order of the sweep.
void map_packed(MapOp op, Sweep sweep, Slot slot) {
  int64_t stride = elements_of(sweep, slot) * size_of(sweep.dtype);
  const Scratch<std::byte> packed(stride);
  Sweep copy(sweep.dtype);
  copy.data = {packed.data(), std::exchange(sweep.data[slot], packed.data())};
  for (Axis& axis : sweep.axes) {
    if (axis.stride[slot] == 0) continue;
    stride /= axis.extent;
    copy.append({axis.extent, {stride, std::exchange(axis.stride[slot], stride)}});
  }
  simplify(copy.axes);
  map_blocks(MapOp::copy, copy);
  simplify(sweep.axes);
  map(op, sweep);
}

/// Both operations commute. The kernels take a single element only as y, and only x may be packed
/// while the other is read where it lies.
bool is_better_swapped(const Sweep& sweep) {
  if (sweep.data[kY] == nullptr || sweep.data[kSecondOut] != nullptr || sweep.axes.empty())
    return false;
  const auto& step = sweep.axes.back().stride;
  const int64_t element = size_of(sweep.dtype);
  return step[kX] == 0 || (step[kX] == element && step[kY] != 0 && step[kY] != element);
}

}  // namespace

void map(MapOp op, const Sweep& sweep) {
  for (const Slot slot : {kX, kY}) {
    if (is_worth_packing(sweep, slot)) return map_packed(op, sweep, slot);
  }
  if (!is_better_swapped(sweep)) return map_blocks(op, sweep);
  Sweep swapped = sweep;
  std::swap(swapped.data[kX], swapped.data[kY]);
  for (Axis& axis : swapped.axes) std::swap(axis.stride[kX], axis.stride[kY]);
  map_blocks(op, swapped);
}

void fill_zero(std::byte* data, int64_t bytes) {
  const Stores stores = stores_for(bytes);
  parallel_ranges(ceil_div(bytes, kLineBytes), threads_for(bytes), [&](int64_t begin, int64_t end) {
    std::byte* from = data + begin * kLineBytes;
    const int64_t length = std::min(end * kLineBytes, bytes) - begin * kLineBytes;
    if (stores == Stores::streaming) {
      stream_zeros(from, length);
      finish_streaming();
    } else {
      std::memset(from, 0, static_cast<size_t>(length));
    }
  });
}

}  // namespace rowkit::cpu

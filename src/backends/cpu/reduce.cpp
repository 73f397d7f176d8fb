// Sums over any axes, in an order that depends on the extents alone.
//
// Each step leaves a smaller sum. Where that pays, it replaces rows by their totals; see
// row_totals.h. Otherwise a task adds a bounded number of blocks element by element, and then folds
// the axes that are summed within a block. No chain of additions is therefore long, and threads
// only decide who runs which task.
#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <optional>
#include <utility>

#include "backends/cpu/block_terms.h"
#include "backends/cpu/primitives.h"
#include "backends/cpu/row_totals.h"
#include "backends/cpu/simd/sum.h"
#include "core/layout.h"
#include "core/memory.h"
#include "core/parallel.h"

namespace rowkit::cpu {
namespace {

/// The most blocks in a task. Partial sums cost memory traffic only in the first pass, so later
/// passes use shorter chains, which keeps the worst-case error under 1e-5.
constexpr int64_t kFirstChain = 64;
constexpr int64_t kLaterChain = 16;

/// Totalling columns in registers pays if a block holds every term of its results. Otherwise it
/// costs less to fold once for a whole task.
Columns columns_of(const Sweep& sweep) {
  const Axes& axes = sweep.axes;
  const Columns columns = inner_columns(axes);
  const Extents box = inner_box(axes, kBlockBytes / size_of(compute_dtype(sweep.dtype)));
  const bool pays =
      columns.width >= kNarrowestColumns && Blocking(sweep, box).blocks_per_sum() == 1;
  return pays ? columns : Columns{axes.size()};
}

/// The sum of some blocks that belong to the same results.
class Accumulator {
 public:
  Accumulator(const Blocking& blocking, const Columns& columns)
      : blocking_(blocking),
        kernels_(sum_kernels(blocking.sweep().dtype)),
        sum_bytes_(size_of(compute_dtype(blocking.sweep().dtype))),
        columns_(columns) {}

  void add(const Block& block, Run x, Run y) {
    if (columns_.height == 1) return accumulate(block, x, y);
    size_ = block.size / columns_.height;
    short_axes_ = block.short_axes;
    kernels_.column_sums(front_, x, y, size_ / columns_.width, columns_.height, columns_.width);
  }

  /// Folds, outermost first as that leaves the longest rows, and returns the results and their
  /// count.
  std::pair<const std::byte*, int64_t> finish() {
    const Axes& axes = blocking_.sweep().axes;
    int64_t outer = 1;
    int64_t middle = 1;
    int64_t inner = std::exchange(size_, 0);

    const auto fold = [&] {
      if (middle == 1) return;
      kernels_.fold(back_, front_, outer, std::exchange(middle, 1), inner);
      std::swap(front_, back_);
    };
    for (int i = 0; i < columns_.first_axis; ++i) {
      const int64_t extent = blocking_.extent(i, short_axes_);
      if (extent == 1) continue;
      const bool summed = axes[i].stride[kOut] == 0;
      if (!summed) fold();
      (summed ? middle : outer) *= extent;
      inner /= extent;
    }
    fold();
    return {front_, outer * inner};
  }

 private:
  using Buffer = std::array<std::byte, kBlockBytes + kPadBytes>;

  void accumulate(const Block& block, Run x, Run y) {
    if (size_ == 0) {
      kernels_.start(front_, x, y, block.size);
    } else {
      // A short block is a prefix of a whole one, as only its outermost axis is cut.
      if (block.size > size_)
        std::memset(front_ + size_ * sum_bytes_, 0,
                    static_cast<size_t>((block.size - size_) * sum_bytes_));
      kernels_.add(front_, x, y, block.size);
    }
    if (block.size > size_) {
      size_ = block.size;
      short_axes_ = block.short_axes;
    }
  }

  const Blocking& blocking_;
  SumKernels kernels_;
  int64_t sum_bytes_;
  Columns columns_;
  int64_t size_ = 0;
  uint32_t short_axes_ = 0;
  alignas(kLineBytes) std::array<Buffer, 2> buffers_;
  std::byte* front_ = buffers_[0].data();
  std::byte* back_ = buffers_[1].data();
};

/// The sweep's out has `out_dtype`, which after the first pass may be narrower than its inputs.
void reduce_to(DType out_dtype, const Sweep& sweep, int64_t longest_chain);

/// One pass of a reduction.
class Pass {
 public:
  Pass(const Sweep& sweep, DType out_dtype, int64_t longest_chain)
      : sweep_(sweep),
        out_dtype_(out_dtype),
        sum_dtype_(compute_dtype(sweep.dtype)),
        columns_(columns_of(sweep)),
        blocking_(sweep, inner_box(sweep.axes, elements_to_total(sweep, columns_.height))),
        results_(elements_of(sweep, kOut)) {
    constexpr int64_t kWantedTasks = 16;
    const int64_t chain = std::clamp(blocking_.count() / kWantedTasks, kLaterChain, longest_chain);
    tasks_per_sum_ = ceil_div(blocking_.blocks_per_sum(), chain);
    chain_ = ceil_div(blocking_.blocks_per_sum(), tasks_per_sum_);
    tasks_per_sum_ = ceil_div(blocking_.blocks_per_sum(), chain_);
  }

  void run() {
    const int64_t sum_bytes = size_of(sum_dtype_);
    if (tasks_per_sum_ > 1) partials_ = Scratch<std::byte>(tasks_per_sum_ * results_ * sum_bytes);
    const int64_t tasks = blocking_.count() / blocking_.blocks_per_sum() * tasks_per_sum_;
    parallel_ranges(tasks, threads_for_sum(sweep_),
                    [&](int64_t begin, int64_t end) { run_tasks(begin, end); });
    if (tasks_per_sum_ == 1) return;

    Sweep rest(sum_dtype_);
    rest.data = {sweep_.data[kOut], partials_.data()};
    rest.append({tasks_per_sum_, {0, results_ * sum_bytes}});
    rest.append({results_, {size_of(out_dtype_), sum_bytes}});
    reduce_to(out_dtype_, rest, kLaterChain);
  }

 private:
  void run_tasks(int64_t begin, int64_t end) const {
    const auto round = sum_kernels(out_dtype_).round;
    Accumulator accumulator(blocking_, columns_);
    int64_t part = begin % tasks_per_sum_;
    BlockTerms terms(blocking_,
                     begin / tasks_per_sum_ * blocking_.blocks_per_sum() + part * chain_);
    for (int64_t task = begin; task < end; ++task) {
      std::byte* out = terms.upcoming().data[kOut];
      const int64_t blocks = std::min(chain_, blocking_.blocks_per_sum() - part * chain_);
      for (int64_t i = 0; i < blocks; ++i) {
        terms.take([&](const Block& block, Run x, Run y) { accumulator.add(block, x, y); });
      }
      const auto [sums, count] = accumulator.finish();
      if (tasks_per_sum_ == 1) {
        round(out, sums, count);
      } else {
        const int64_t first = part * results_ + (out - sweep_.data[kOut]) / size_of(out_dtype_);
        std::memcpy(partials_.data() + first * size_of(sum_dtype_), sums,
                    static_cast<size_t>(count * size_of(sum_dtype_)));
        part = (part + 1) % tasks_per_sum_;
      }
    }
  }

  const Sweep& sweep_;
  DType out_dtype_;
  DType sum_dtype_;
  Columns columns_;
  Blocking blocking_;
  /// Blocks in a task.
  int64_t chain_;
  int64_t tasks_per_sum_;
  int64_t results_;
  /// [tasks_per_sum_, results_]
  Scratch<std::byte> partials_;
};

void reduce_to(DType out_dtype, const Sweep& sweep, int64_t longest_chain) {
  const std::optional<RowTotals> rows = RowTotals::of(sweep);
  if (!rows) return Pass(sweep, out_dtype, longest_chain).run();
  Sweep rest = rows->rest(sweep.data[kOut], out_dtype);
  const auto stays_put = [](const Axis& axis) { return axis.stride[kOut] == axis.stride[kX]; };
  if (std::ranges::all_of(rest.axes, stays_put)) return rows->write(sweep.data[kOut], out_dtype);

  const DType dtype = rest.sums() ? compute_dtype(sweep.dtype) : out_dtype;
  const Scratch<std::byte> totals(rows->count() * size_of(dtype));
  rows->write(totals.data(), dtype);
  rest = rows->rest(totals.data(), dtype);
  if (rest.sums()) return reduce_to(out_dtype, rest, kLaterChain);
  simplify(rest.axes);
  map(MapOp::copy, rest);
}

/// Walks the summed axes as x lies in memory, and joins those that it can.
Sweep in_memory_order(Sweep sweep) {
  Axes& axes = sweep.axes;
  for (int i = 0; i < axes.size(); ++i) {
    for (int j = i + 1; j < axes.size(); ++j) {
      const bool are_summed = axes[i].stride[kOut] == 0 && axes[j].stride[kOut] == 0;
      if (are_summed && std::abs(axes[i].stride[kX]) < std::abs(axes[j].stride[kX]))
        std::swap(axes[i], axes[j]);
    }
  }
  join_neighbours(axes);
  return sweep;
}

}  // namespace

void reduce(const Sweep& sweep) {
  // Integers add up to the same bits in any order.
  reduce_to(sweep.dtype, is_integer(sweep.dtype) ? in_memory_order(sweep) : sweep, kFirstChain);
}

}  // namespace rowkit::cpu

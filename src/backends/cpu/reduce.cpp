// Sums over any axes, in an order that depends on the extents alone.
//
// A task adds a bounded number of blocks element by element, and then folds the axes that are
// summed within a block. If one result takes several tasks, their partial sums are reduced in the
// same way. No chain of additions is therefore long, and threads only decide who runs which task.
#include <algorithm>
#include <cstring>
#include <optional>
#include <utility>

#include "backends/cpu/primitives.h"
#include "backends/cpu/simd/sum.h"
#include "backends/cpu/stage.h"
#include "backends/cpu/tuning.h"
#include "core/memory.h"
#include "core/parallel.h"

namespace rowkit::cpu {
namespace {

/// The most blocks in a task. Partial sums cost memory traffic only in the first pass, so later
/// passes use shorter chains, which keeps the worst-case error under 1e-5.
constexpr int64_t kFirstChain = 64;
constexpr int64_t kLaterChain = 16;

/// The sum of some blocks that belong to the same results.
class Accumulator {
 public:
  explicit Accumulator(const Blocking& blocking)
      : blocking_(blocking),
        kernels_(sum_kernels(blocking.sweep().dtype)),
        on_sums_(sum_kernels(compute_dtype(blocking.sweep().dtype))),
        sum_bytes_(size_of(compute_dtype(blocking.sweep().dtype))),
        held_axes_(blocking.sweep().axes.size()) {
    // The innermost summed axes are totalled in registers, before they are accumulated, if they are
    // long rows or a task is one block. Otherwise it costs less to fold once for the whole task.
    constexpr int64_t kLongRow = 128;
    const Axes& axes = blocking.sweep().axes;
    int first = held_axes_;
    int64_t inner = 1;
    int64_t middle = 1;
    for (; first > 0 && axes[first - 1].stride[kOut] != 0; --first) inner *= axes[first - 1].extent;
    for (; first > 0 && axes[first - 1].stride[kOut] == 0; --first)
      middle *= axes[first - 1].extent;
    const bool once = blocking.blocks_per_sum() == 1;
    const bool by_rows = inner == 1 && (middle >= kLongRow || (middle > kWidestInterleave && once));
    const bool by_columns = once && inner >= kNarrowestColumns;

    if (by_rows || by_columns) {
      held_axes_ = first;
      middle_ = middle;
      inner_ = inner;
    }
  }

  void add(const Block& block, Run x, Run y) {
    if (middle_ == 1) return accumulate(kernels_, block, x, y, block.size);
    const int64_t middle = std::min(middle_, block.size / inner_);
    const int64_t count = block.size / middle;
    std::byte* totals = size_ == 0 ? front_ : back_;
    if (inner_ == 1) {
      kernels_.row_sums(totals, x, y, count, middle);
    } else {
      kernels_.column_sums(totals, x, y, count / inner_, middle, inner_);
    }
    accumulate(on_sums_, block, totals, {}, count);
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
    for (int i = 0; i < held_axes_; ++i) {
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

  void accumulate(const SumKernels& kernels, const Block& block, Run x, Run y, int64_t count) {
    if (size_ == 0) {
      if (x.data != front_) kernels.start(front_, x, y, count);
    } else {
      // A short block is a prefix of a whole one, as only its outermost axis is cut.
      if (count > size_)
        std::memset(front_ + size_ * sum_bytes_, 0,
                    static_cast<size_t>((count - size_) * sum_bytes_));
      kernels.add(front_, x, y, count);
    }
    if (count > size_) {
      size_ = count;
      short_axes_ = block.short_axes;
    }
  }

  const Blocking& blocking_;
  SumKernels kernels_;
  SumKernels on_sums_;
  int64_t sum_bytes_;
  /// After this many outer axes a block is [middle_, inner_], and is totalled over the middle
  /// first.
  int held_axes_;
  int64_t middle_ = 1;
  int64_t inner_ = 1;

  int64_t size_ = 0;
  uint32_t short_axes_ = 0;
  alignas(kLineBytes) std::array<Buffer, 2> buffers_;
  std::byte* front_ = buffers_[0].data();
  std::byte* back_ = buffers_[1].data();
};

/// One pass of a reduction. The sweep's out has `out_dtype`, which after the first pass may be
/// narrower than its inputs.
class Pass {
 public:
  Pass(const Sweep& sweep, DType out_dtype, int64_t longest_chain)
      : sweep_(sweep),
        out_dtype_(out_dtype),
        sum_dtype_(compute_dtype(sweep.dtype)),
        blocking_(sweep, inner_box(sweep.axes, kBlockBytes / size_of(sum_dtype_))) {
    constexpr int64_t kWantedTasks = 16;
    const int64_t chain = std::clamp(blocking_.count() / kWantedTasks, kLaterChain, longest_chain);
    tasks_per_sum_ = ceil_div(blocking_.blocks_per_sum(), chain);
    chain_ = ceil_div(blocking_.blocks_per_sum(), tasks_per_sum_);
    tasks_per_sum_ = ceil_div(blocking_.blocks_per_sum(), chain_);
    for (const Axis& axis : sweep.axes) results_ *= axis.stride[kOut] == 0 ? 1 : axis.extent;
  }

  void run() {
    const int64_t sum_bytes = size_of(sum_dtype_);
    if (tasks_per_sum_ > 1) partials_ = Scratch<std::byte>(tasks_per_sum_ * results_ * sum_bytes);
    const int64_t operands =
        std::ranges::count_if(sweep_.data, [](auto* data) { return data; }) - 1;
    const int64_t tasks = blocking_.count() / blocking_.blocks_per_sum() * tasks_per_sum_;
    parallel_ranges(tasks, threads_for(sweep_.size() * sum_bytes * std::max<int64_t>(operands, 2)),
                    [&](int64_t begin, int64_t end) { run_tasks(begin, end); });
    if (tasks_per_sum_ == 1) return;

    Sweep rest(sum_dtype_);
    rest.data = {sweep_.data[kOut], partials_.data()};
    rest.append({tasks_per_sum_, {0, results_ * sum_bytes}});
    rest.append({results_, {size_of(out_dtype_), sum_bytes}});
    Pass(rest, out_dtype_, kLaterChain).run();
  }

 private:
  void run_tasks(int64_t begin, int64_t end) const {
    const Stores stores = stores_for(3 * sweep_.size() * size_of(sweep_.dtype));
    const auto round = sum_kernels(out_dtype_).round;
    StagedInput x(blocking_, kX);
    StagedInput y(blocking_, kY);
    std::optional<BlockMap> second;
    if (sweep_.data[kSecondOut] != nullptr) {
      second.emplace(blocking_, MapOp::mul, kSecondOut, kSecondY, stores);
    }
    Accumulator accumulator(blocking_);

    int64_t part = begin % tasks_per_sum_;
    Blocking::Cursor cursor(blocking_,
                            begin / tasks_per_sum_ * blocking_.blocks_per_sum() + part * chain_);
    for (int64_t task = begin; task < end; ++task) {
      std::byte* out = cursor.upcoming().data[kOut];
      const int64_t blocks = std::min(chain_, blocking_.blocks_per_sum() - part * chain_);
      for (int64_t i = 0; i < blocks; ++i) {
        const Block block = cursor.take();
        const Block& next = cursor.upcoming();
        const Run run = x.read(block, next);
        // Reads and streamed writes have separate queues, so x is fetched while the product is
        // written.
        const bool fetched_later = second && stores == Stores::streaming;
        accumulator.add(block, {run.data, fetched_later ? run.data : run.next},
                        sweep_.data[kY] == nullptr ? Run() : y.read(block, next));
        if (second) (*second)(block, next, run);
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
    if (second && stores == Stores::streaming) finish_streaming();
  }

  const Sweep& sweep_;
  DType out_dtype_;
  DType sum_dtype_;
  Blocking blocking_;
  /// Blocks in a task.
  int64_t chain_;
  int64_t tasks_per_sum_;
  int64_t results_ = 1;
  /// [tasks_per_sum_, results_]
  Scratch<std::byte> partials_;
};

}  // namespace

void reduce(const Sweep& sweep) { Pass(sweep, sweep.dtype, kFirstChain).run(); }

}  // namespace rowkit::cpu

// The sums of the blocks of long runs, which lets many teams share one hot row.
#include "backends/cuda/runs.cuh"

namespace rowkit::cuda {
namespace {

/// A team takes one of the two blocks that may start in a window; see `Runs::blocks_of`.
template <class T, bool kWhole>
ROWKIT_KERNEL void blocks_kernel(const Runs runs, int level) {
  const Team team(runs.team_shift);
  const int64_t span = int64_t{1} << (level * kBlockShift);
  const int64_t windows = runs.blocks_of(level) / 2;
  // First blocks come after all the others, so that the teams of a warp are busy or idle together.
  for (int64_t block = team.index(); block < 2 * windows; block += team.count()) {
    const bool starts_run = block >= windows;
    const int64_t window = (starts_run ? block - windows : block) * span;
    const int64_t probe = starts_run ? lesser(window + span, runs.size) - 1 : window;
    // A run longer than a block reaches half a block to one side at least.
    const uint64_t key = runs.key_at(probe);
    const bool reaches_back = probe >= span / 2 && runs.key_at(probe - span / 2) == key;
    const bool reaches_on = probe + span / 2 < runs.size && runs.key_at(probe + span / 2) == key;
    if (key == kNoKey || (!reaches_back && !reaches_on)) continue;
    const Run run = runs[runs.run_at(probe)];
    const int64_t run_start = run.begin;
    const int64_t run_end = run.end;
    if (run_end - run_start <= span || (run_start >= window) != starts_run) continue;
    const int64_t begin = window + (run_start & (span - 1));
    if (begin >= run_end) continue;
    const int64_t end = lesser(begin + span, run_end);
    std::byte* row = runs.block_row(level, begin, starts_run);
    for (int64_t column = team.lane() * kLanes<T>; column < runs.width;
         column += team.size() * kLanes<T>) {
      store_values<T, true>(row, column, kLanes<T>,
                            sum_part<T, kWhole>(runs, level - 1, run_start, begin, end, column));
    }
  }
}

}  // namespace

void sum_long_runs(const Queue& queue, TableGroup& group) {
  Runs& runs = group.runs;
  int levels = 0;
  while (runs.size > int64_t{1} << ((levels + 1) * kBlockShift)) ++levels;
  if (levels == 0 || runs.width == 0) return;
  runs.block_stride =
      round_up(runs.width, lanes_of(group.dtype)) * size_of(compute_dtype(group.dtype));
  runs.blocks = group.workspace.array<std::byte>(runs.blocks_below(levels + 1) * runs.block_stride);
  with_float_type(group.dtype, [&](auto type) {
    using T = decltype(type);
    for (int level = 1; level <= levels; ++level) {
      launch(queue, group.whole ? blocks_kernel<T, true> : blocks_kernel<T, false>,
             grid_for(queue, runs.blocks_of(level) << runs.team_shift), runs, level);
    }
  });
}

}  // namespace rowkit::cuda

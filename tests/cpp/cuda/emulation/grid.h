#pragma once

#include <cuda_runtime.h>

#include <functional>

namespace emulation {

/// Calls `thread` for each thread of the grid, one at a time. Each runs as far as it can, so it is
/// as far ahead of the others as the barriers and shuffles allow. The order of blocks and threads
/// turns round with each launch. Aborts if threads wait for others that never come.
void run_grid(const cudaLaunchConfig_t& config, const std::function<void()>& thread);

}  // namespace emulation

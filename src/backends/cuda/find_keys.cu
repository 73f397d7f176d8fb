// The search of a keyed table's index.
#include "backends/cuda/rows.cuh"

namespace rowkit::cuda {
namespace {

ROWKIT_KERNEL void find_keys_kernel(const KeySlots table, Integers ids, int64_t count,
                                    int64_t padding, int64_t* positions) {
  for (int64_t i = thread_index(); i < count; i += thread_count())
    positions[i] = table.position_of(ids[i], padding);
}

}  // namespace

void find_keys(const Queue& queue, const KeySlots& table, const Tensor& ids, int64_t padding,
               const Tensor& positions) {
  launch(queue, find_keys_kernel, grid_for(queue, ids.size()), table, Integers::of(ids), ids.size(),
         padding, positions.data<int64_t>());
}

}  // namespace rowkit::cuda

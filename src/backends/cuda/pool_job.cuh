// A PoolJob, as kernels see it.
#pragma once

#include "backends/cuda/bags.cuh"
#include "backends/cuda/divisor.cuh"

namespace rowkit::cuda {

inline int64_t packs_in_row(const PoolJob& job) {
  return ceil_div(job.table.shape()[1], lanes_of(job.table.dtype()));
}

inline bool has_whole_packs(const PoolJob& job) {
  return has_whole_packs(job.table) && has_whole_packs(job.pooled);
}

struct Job {
  Matrix table;
  std::byte* pooled;
  int64_t pooled_stride;
  Integers ids;
  IdBounds bounds;
  Intervals bags;
  const void* weights;
  void* winners;
  int64_t width;
  Divisor packs_per_row;
  PoolMode mode;

  static Job of(const PoolJob& job) {
    return {Matrix::of(job.table),
            job.pooled.data(),
            job.pooled.strides()[0],
            Integers::of(job.ids),
            {job.table.shape()[0], job.padding},
            intervals_of(job.bags),
            job.bags.weights ? job.bags.weights->data() : nullptr,
            job.winners ? job.winners->data() : nullptr,
            job.table.shape()[1],
            Divisor(packs_in_row(job)),
            job.bags.mode};
  }
};

}  // namespace rowkit::cuda

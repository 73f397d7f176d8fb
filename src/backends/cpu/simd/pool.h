// Kernels that pool bags of table rows.
#pragma once

#include <cstddef>
#include <cstdint>

#include "backends/cpu/simd/sum_terms.h"
#include "rowkit/pooled.h"

namespace rowkit::cpu {

/// Some bags of one job.
struct PoolBatch {
  /// Only its plain rows.
  TermRows table;
  const void* ids;
  bool ids_are_int64;
  /// How many ids there are in all.
  int64_t id_count;
  int64_t padding;
  /// One for each id, in the compute dtype; null for none.
  const std::byte* weights;
  /// [count + 1]
  const int64_t* offsets;
  int64_t count;
  /// For `sum`: null, or the bags in the order in which to take them.
  const uint8_t* order;
  PoolMode mode;
  std::byte* out;
  int64_t out_stride;
  /// If set, each bag's number of ids goes here, and its plain sum to `out` in the compute dtype.
  int64_t* counts;
  /// For `max`: null, or as in PoolJob.
  std::byte* winners;
  /// For `max`: two padded rows in the compute dtype.
  std::byte* scratch;
};

struct PoolKernels {
  /// Adds each bag's rows in order, and divides as its mode says.
  void (*sum)(const PoolBatch& batch);
  void (*max)(const PoolBatch& batch);
  /// Divides and rounds a row of sums as `sum` does.
  void (*finish)(std::byte* out, const std::byte* sums, int64_t width, PoolMode mode,
                 int64_t count);
};
PoolKernels pool_kernels(DType dtype);

}  // namespace rowkit::cpu

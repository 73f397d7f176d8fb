// Kernels for optimizer steps on a batch of rows.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "backends/cpu/simd/kernels.h"
#include "core/backend.h"

namespace rowkit::cpu {

/// Some rows of a table and of its state, and their summed gradients.
struct UpdateBatch {
  std::byte* table;
  int64_t table_stride;
  /// With contiguous rows. Null where the rule has no such array.
  std::array<std::byte*, 2> state;
  int64_t width;
  const int64_t* rows;
  int64_t count;
  /// As in IndexedRows.
  int64_t visible;
  int64_t distance;
  /// [count, width] and padded, as is `noise`.
  const std::byte* sums;
  /// For a 16-bit table, a counter for each element.
  const uint32_t* noise;
};

struct UpdateKernels {
  /// Applies an element-wise rule. Row-wise Adagrad is SGD on gradients that `normalise` has
  /// scaled.
  void (*apply)(const RowUpdate& update, const UpdateBatch& batch);
  /// Adds each row's mean square to its state, and writes its gradient, divided by the root of
  /// that, to padded `scaled`.
  void (*normalise)(const RowUpdate& update, const UpdateBatch& batch, std::byte* scaled);
  /// Writes the counters for a batch.
  void (*count_noise)(const RowUpdate& update, const UpdateBatch& batch, uint32_t* noise);
  /// The least width that `apply` takes: one vector.
  int64_t least_width;
};
UpdateKernels update_kernels(DType dtype, optim::Rule rule);

}  // namespace rowkit::cpu

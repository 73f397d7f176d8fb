// Table lookup and its gradients. Ids are int32 or int64, of any shape, within [0, N).
#pragma once

#include <cstdint>
#include <optional>

#include "rowkit/sparse_rows.h"
#include "rowkit/tensor.h"

namespace rowkit {

/// An argument that is an [N, D] tensor, or a SparseRows as a keyed table: an id must then be among
/// its rows, and gives the first of them. It refers to either, so it is not for keeping.
class Table {
 public:
  Table(const Tensor& dense) : values_(&dense) {}
  Table(const SparseRows& keyed) : values_(&keyed.values()), keyed_(&keyed) {}

  /// The rows that are stored.
  const Tensor& values() const { return *values_; }
  /// Null for a dense table.
  const SparseRows* keyed() const { return keyed_; }
  int64_t height() const { return keyed_ != nullptr ? keyed_->height() : values_->shape()[0]; }

 private:
  const Tensor* values_;
  const SparseRows* keyed_ = nullptr;
};

struct LookupOptions {
  /// In [-N, N), counted from the end when negative. This id gives zeros.
  std::optional<int64_t> padding_idx{};
  /// Where to write the result. It may overlap no input.
  std::optional<Tensor> out{};
};

/// The table's rows at `ids`, in shape ids.shape + (D).
Tensor lookup(const Table& table, const Tensor& ids, const LookupOptions& options = {});

struct LookupGradOptions {
  /// This id gets no gradient.
  std::optional<int64_t> padding_idx{};
};

/// The [num_rows, D] gradient of the table, given the gradient of lookup's result.
Tensor lookup_grad(const Tensor& grad, const Tensor& ids, int64_t num_rows,
                   const LookupGradOptions& options = {});

/// The touched rows of `lookup_grad`, ascending and unique, with the same bits.
SparseRows sparse_lookup_grad(const Tensor& grad, const Tensor& ids, int64_t num_rows,
                              const LookupGradOptions& options = {});

}  // namespace rowkit

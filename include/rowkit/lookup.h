// Table lookup and its gradients. Ids are int32 or int64, of any shape, within [0, N).
#pragma once

#include <cstdint>
#include <optional>

#include "rowkit/row_source.h"
#include "rowkit/sparse_rows.h"
#include "rowkit/tensor.h"

namespace rowkit {

/// An argument that is an [N, D] tensor, a RowSource, or a SparseRows as a keyed table: an id must
/// then be among its rows, and gives the first of them. It only refers, so it is not for keeping.
class Table {
 public:
  Table(const Tensor& dense) : values_(&dense) {}
  Table(const SparseRows& keyed) : values_(&keyed.values()), keyed_(&keyed) {}
  Table(const RowSource& source) : values_(&source.form()), source_(&source) {}

  /// The rows that are stored here, which for a RowSource are none.
  const Tensor& values() const { return *values_; }
  /// Each is null for a table of another kind.
  const SparseRows* keyed() const { return keyed_; }
  const RowSource* source() const { return source_; }
  /// Whether an id is the position of its row in `values`.
  bool is_dense() const { return keyed_ == nullptr && source_ == nullptr; }
  int64_t height() const {
    if (is_dense()) return values_->shape()[0];
    return keyed_ != nullptr ? keyed_->height() : source_->height();
  }

 private:
  const Tensor* values_;
  const SparseRows* keyed_ = nullptr;
  const RowSource* source_ = nullptr;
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

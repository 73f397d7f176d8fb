#pragma once

#include <cstdint>
#include <memory>

#include "rowkit/tensor.h"

namespace rowkit {

/// A [height, D] array of which only some rows are stored. Rows may repeat and come in any order;
/// repeats add up.
class SparseRows {
 public:
  /// `rows` is [n], int32 or int64, within [0, height); it is copied. `values` is [n, D] and
  /// shared.
  SparseRows(const Tensor& rows, Tensor values, int64_t height);

  /// Contiguous, int64 and read-only.
  const Tensor& rows() const;
  const Tensor& values() const { return values_; }
  int64_t height() const;
  int64_t width() const { return values_.shape()[1]; }

  /// The same array with ascending, unique rows.
  SparseRows merged() const;
  Tensor to_dense() const;
  /// The same rows, and their key index, over other [n, D] values.
  SparseRows with_values(Tensor values) const;

 private:
  friend struct SparseRowsAccess;
  struct Keys;
  SparseRows(std::shared_ptr<const Keys> keys, Tensor values);

  std::shared_ptr<const Keys> keys_;
  Tensor values_;
};

}  // namespace rowkit

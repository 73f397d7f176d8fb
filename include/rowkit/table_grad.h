#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "rowkit/lookup.h"

namespace rowkit {

struct RowTerms;

/// A table's gradient, checked but not yet summed, so that a step can sum and update in one pass.
/// It has its own ids, offsets and weights, and reads the output gradient where that lies.
class TableGrad {
 public:
  /// No terms.
  TableGrad() = default;
  explicit TableGrad(const SparseRows& rows);
  /// The arguments are those of `lookup_grad`.
  static TableGrad of_lookup(const Tensor& grad, const Tensor& ids, int64_t num_rows,
                             const LookupGradOptions& options = {});
  /// An [N, D] gradient, every row of which counts as touched.
  static TableGrad of_dense(const Tensor& grad);

  TableGrad& operator+=(const TableGrad& more);

 private:
  friend struct TableGradAccess;
  std::vector<std::shared_ptr<const RowTerms>> parts_;
};

/// The sum of each table's gradient, with the threads balanced over all of them. Only the tables'
/// shapes, dtypes and device count.
std::vector<SparseRows> sparse_grads(std::span<const Tensor> tables,
                                     std::span<const TableGrad> grads);
std::vector<Tensor> dense_grads(std::span<const Tensor> tables, std::span<const TableGrad> grads);

}  // namespace rowkit

// Sparse optimizers: a step changes only the rows that its gradient names.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "rowkit/sparse_rows.h"
#include "rowkit/table_grad.h"
#include "rowkit/tensor.h"

namespace rowkit::optim {

enum class Rule : uint8_t { sgd, adagrad, rowwise_adagrad, adam };

struct Options {
  /// By default 1e-2 for the Adagrads, else 1e-3.
  std::optional<double> lr{};
  /// By default 1e-10 for Adagrad, else 1e-8. SGD has no use for it.
  std::optional<double> eps{};
  /// Adam's decay rates.
  std::array<double, 2> betas{0.9, 0.999};
  /// A touched row is first scaled by 1 - lr * decay.
  double decoupled_weight_decay = 0;
  /// Keys the stochastic rounding of a 16-bit table.
  uint64_t seed = 0;
};

/// All that is needed to resume, apart from the table.
struct State {
  Options options;
  int64_t step = 0;
  /// Adagrad: "sum" [N, D]. RowwiseAdagrad: "sum" [N]. Adam: "exp_avg" and "exp_avg_sq" [N, D].
  /// float64 for a float64 table, else float32.
  std::map<std::string, Tensor> arrays;
};

/// One table's part in `step_tables`.
struct TableStep {
  Tensor table;
  /// Contiguous, as in `State::arrays`, in the order of their names.
  std::vector<Tensor> state;
  /// The number of this step, from 1.
  int64_t step = 1;
  TableGrad grad;
  /// The rate of step t is lr / (1 + (t - 1) * lr_decay).
  double lr_decay = 0;

  // Arrays of one value on the table's device, which each replay of a captured step reads anew.

  /// int64: the steps taken so far, which this one adds to. It takes the place of `step`.
  std::optional<Tensor> counter{};
  /// float32 or float64. It takes the place of the option, and its value is not checked.
  std::optional<Tensor> lr{};

  /// Where `table` starts in the whole table, if it is a shard. Stochastic rounding counts from it.
  int64_t first_row = 0;
};

/// A step on many tables of one device, for callers that keep the state themselves. The threads are
/// balanced over all of them, and all are checked before any is changed.
void step_tables(Rule rule, const Options& options, std::span<const TableStep> steps);

class Optimizer {
 public:
  /// `table` is a writable [N, D] float tensor, which steps change in place.
  Optimizer(Rule rule, Tensor table, const Options& options = {});
  Optimizer(Optimizer&&) = default;
  Optimizer& operator=(Optimizer&&) = default;

  /// Sums the repeats in `grad`, which has the table's height, width and dtype, then updates.
  void step(const SparseRows& grad) { step(TableGrad(grad)); }
  void step(const TableGrad& grad);

  Rule rule() const { return rule_; }
  /// With the defaults filled in.
  const Options& options() const { return state_.options; }
  void set_lr(double lr);

  const Tensor& table() const { return table_; }
  /// Follows a table whose memory has moved. Its shape, dtype and device must be the same.
  void set_table(Tensor table);

  /// A copy, which later steps leave alone.
  State state_dict() const;
  void load_state_dict(const State& state);

 private:
  Rule rule_;
  Tensor table_;
  State state_;
  /// As in TableStep, on a device whose steps can be captured. `counter_` overrides `state_.step`.
  std::optional<Tensor> counter_;
  std::optional<Tensor> lr_;
};

template <Rule kRule>
class OptimizerFor : public Optimizer {
 public:
  explicit OptimizerFor(Tensor table, const Options& options = {})
      : Optimizer(kRule, std::move(table), options) {}
};

using SGD = OptimizerFor<Rule::sgd>;
using Adagrad = OptimizerFor<Rule::adagrad>;
using RowwiseAdagrad = OptimizerFor<Rule::rowwise_adagrad>;
using Adam = OptimizerFor<Rule::adam>;

}  // namespace rowkit::optim

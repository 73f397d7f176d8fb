#pragma once

#include <map>
#include <string>

#include "rowkit/optim.h"
#include "support/array.h"

namespace rowkit::test::reference {

/// The optimizers' formulas in float64.
class Optimizer {
 public:
  /// `options` must give both `lr` and `eps`.
  Optimizer(optim::Rule rule, const Array& table, const optim::Options& options);

  /// `table` after a step. It is passed in each time because a 16-bit table's rounding is random.
  /// The rows of `grad` must add up exactly: the formulas magnify an error in a sum near zero.
  Array step(Array table, const Array& ids, const Array& grad);

  const std::map<std::string, Array>& state() const { return state_; }

 private:
  /// Updates an element's state and returns what to take from its weight, in units of lr.
  double advance(int64_t row, int64_t element, double gradient);

  optim::Rule rule_;
  optim::Options options_;
  double lr_;
  double eps_;
  double steps_ = 0;
  std::map<std::string, Array> state_;
};

}  // namespace rowkit::test::reference

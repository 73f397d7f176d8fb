#include "support/reference_optimizer.h"

#include <cmath>
#include <vector>

#include "support/numbers.h"
#include "support/reference.h"

namespace rowkit::test::reference {

using optim::Rule;

Optimizer::Optimizer(Rule rule, const Array& table, const optim::Options& options)
    : rule_(rule), options_(options), lr_(options.lr.value_or(0)), eps_(options.eps.value_or(0)) {
  const DType dtype = table.dtype == DType::float64 ? DType::float64 : DType::float32;
  const Array zeros = filled(dtype, table.shape, 0);
  if (rule == Rule::adagrad) state_ = {{"sum", zeros}};
  if (rule == Rule::rowwise_adagrad) state_ = {{"sum", filled(dtype, {table.shape[0]}, 0)}};
  if (rule == Rule::adam) state_ = {{"exp_avg", zeros}, {"exp_avg_sq", zeros}};
}

double Optimizer::advance(int64_t row, int64_t element, double gradient) {
  if (rule_ == Rule::sgd) return gradient;
  std::vector<double>& first = state_.begin()->second.values;
  if (rule_ == Rule::rowwise_adagrad) return gradient / (std::sqrt(first[row]) + eps_);
  if (rule_ == Rule::adagrad) {
    first[element] += gradient * gradient;
    return gradient / (std::sqrt(first[element]) + eps_);
  }
  const auto [beta1, beta2] = options_.betas;
  double& m = first[element];
  double& v = state_.rbegin()->second.values[element];
  m = beta1 * m + (1 - beta1) * gradient;
  v = beta2 * v + (1 - beta2) * gradient * gradient;
  return m / (std::sqrt(v) + eps_);
}

Array Optimizer::step(Array table, const Array& ids, const Array& grad) {
  const auto [rows, sums] = sparse_lookup_grad(grad, ids);
  const int64_t width = table.shape[1];
  const double tolerance = table.dtype == DType::float64 ? 1e-11 : 1e-5;
  steps_ += 1;
  const auto [beta1, beta2] = options_.betas;
  const double correction = std::sqrt(1 - std::pow(beta2, steps_)) / (1 - std::pow(beta1, steps_));
  const double rate = rule_ == Rule::adam ? lr_ * correction : lr_;

  table.slack.assign(table.values.size(), 0);
  for (int64_t i = 0; i < rows.shape[0]; ++i) {
    const auto row = static_cast<int64_t>(rows.values[i]);
    const double* g = sums.values.data() + i * width;
    if (rule_ == Rule::rowwise_adagrad) {
      double& sum = state_.at("sum").values[row];
      for (int64_t j = 0; j < width; ++j) sum += g[j] * g[j] / static_cast<double>(width);
    }
    for (int64_t j = 0; j < width; ++j) {
      const int64_t element = row * width + j;
      const double kept = table.values[element] * (1 - lr_ * options_.decoupled_weight_decay);
      const double change = rate * advance(row, element, g[j]);
      table.values[element] = kept - change;
      table.slack[element] = tolerance * (std::abs(kept) + std::abs(change) + lr_);
      // Stochastic rounding may pick either neighbour.
      if (size_of(table.dtype) == 2) {
        table.slack[element] += spacing16(table.dtype, kept - change) / 2;
      }
    }
  }

  for (auto& [name, array] : state_) {
    // Only the first moment's terms can cancel.
    const double floor = name == "exp_avg" ? 1 : 0;
    array.slack = array.values;
    for (double& slack : array.slack) slack = tolerance * (std::abs(slack) + floor);
  }
  return table;
}

}  // namespace rowkit::test::reference

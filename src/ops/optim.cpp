#include "rowkit/optim.h"

#include <cmath>
#include <limits>
#include <vector>

#include "ops/sparse_rows.h"

namespace rowkit::optim {
namespace {

struct RuleFacts {
  std::string_view name;
  double lr;
  double eps;
  /// PyTorch's names for the state arrays.
  std::vector<std::string> arrays;
};

const RuleFacts& facts_of(Rule rule) {
  static const std::array<RuleFacts, 4> facts{{{"SGD", 1e-3, 1e-8, {}},
                                               {"Adagrad", 1e-2, 1e-10, {"sum"}},
                                               {"RowwiseAdagrad", 1e-2, 1e-8, {"sum"}},
                                               {"Adam", 1e-3, 1e-8, {"exp_avg", "exp_avg_sq"}}}};
  return facts.at(static_cast<size_t>(rule));
}

Call open_call(Rule rule, const Tensor& table) {
  return {facts_of(rule).name, "table", table, Takes::floats};
}

void expect_table(const Call& call, const Tensor& table) {
  call.expect_rank("table", table, 2);
  call.expect_writable("table", table);
}

double non_negative(const Call& call, std::string_view name, double value) {
  if (!std::isfinite(value) || value < 0) {
    call.fail(name, " is ", value, ", expected a finite number, 0 or more");
  }
  return value;
}

Options completed(const Call& call, Rule rule, Options options) {
  options.lr = non_negative(call, "lr", options.lr.value_or(facts_of(rule).lr));
  options.eps = non_negative(call, "eps", options.eps.value_or(facts_of(rule).eps));
  non_negative(call, "decoupled_weight_decay", options.decoupled_weight_decay);
  for (const double beta : options.betas) {
    if (!(beta >= 0 && beta < 1)) call.fail("betas has ", beta, ", expected values in [0, 1)");
  }
  return options;
}

/// Written, not left to the first step to fault in: a step's memory must not grow with the table.
Tensor initial_state(const Dims& shape, DType dtype, Backend& backend, const Stream& stream) {
  Tensor state = Tensor::empty(shape, dtype, stream.device);
  if (state.size() > 0) backend.fill_zero(stream, state.data(), static_cast<size_t>(state.bytes()));
  return state;
}

}  // namespace

Optimizer::Optimizer(Rule rule, Tensor table, const Options& options)
    : rule_(rule), table_(std::move(table)) {
  const Call call = open_call(rule_, table_);
  expect_table(call, table_);
  state_.options = completed(call, rule, options);
  const Dims shape = rule == Rule::rowwise_adagrad ? Dims{table_.shape()[0]} : table_.shape();
  call.run([&](Backend& backend, const Stream& stream) {
    for (const std::string& name : facts_of(rule).arrays) {
      state_.arrays[name] = initial_state(shape, compute_dtype(call.dtype()), backend, stream);
    }
  });
}

void Optimizer::step(const SparseRows& grad) {
  const Call call = open_call(rule_, table_);
  call.expect_values("grad", grad.values());
  if (const Dims shape{grad.height(), grad.width()}; shape != table_.shape()) {
    call.fail("grad stands for shape ", shape, ", expected the table's ", table_.shape());
  }
  call.expect_apart("table", table_, "grad", grad.values());

  const Options& options = state_.options;
  const double lr = options.lr.value_or(0);
  RowUpdate update{.rule = rule_,
                   .table = table_,
                   .rate = lr,
                   .keep = 1 - lr * options.decoupled_weight_decay,
                   .eps = options.eps.value_or(0),
                   .betas = options.betas,
                   .seed = options.seed,
                   .step = state_.step + 1};
  if (rule_ == Rule::adam) {
    const auto steps = static_cast<double>(update.step);
    update.rate *=
        std::sqrt(1 - std::pow(options.betas[1], steps)) / (1 - std::pow(options.betas[0], steps));
  }
  for (size_t i = 0; const auto& [name, array] : state_.arrays) update.state.at(i++) = array;

  if (grad.values().size() > 0) {
    const RowTerms terms = SparseRowsAccess::terms(call, grad);
    call.run([&](Backend& backend, const Stream& stream) {
      backend.update_rows(stream, terms, update);
    });
  }
  state_.step = update.step;
}

void Optimizer::set_lr(double lr) {
  state_.options.lr = non_negative(open_call(rule_, table_), "lr", lr);
}

void Optimizer::set_table(Tensor table) {
  const Call call = open_call(rule_, table_);
  call.expect_values("the changed table", table);
  call.expect_shape("the changed table", table, table_.shape());
  expect_table(call, table);
  table_ = std::move(table);
}

State Optimizer::state_dict() const {
  State copy = state_;
  open_call(rule_, table_).run([&](auto&&...) {
    for (auto& [name, array] : copy.arrays) array = array.clone();
  });
  return copy;
}

void Optimizer::load_state_dict(const State& state) {
  const Call call = open_call(rule_, table_);
  const Options options = completed(call, rule_, state.options);
  if (state.step < 0 || state.step == std::numeric_limits<int64_t>::max()) {
    call.fail("step is ", state.step, ", expected a count of steps");
  }
  std::vector<std::string> names;
  for (const auto& [name, array] : state.arrays) names.push_back(name);
  if (names != facts_of(rule_).arrays) {
    call.fail("the state has the arrays [", joined(names), "], expected [",
              joined(facts_of(rule_).arrays), "]");
  }
  for (const auto& [name, own] : state_.arrays) {
    const Tensor& given = state.arrays.at(name);
    if (given.dtype() != own.dtype()) {
      call.fail<TypeError>(name, " is ", given.dtype(), ", expected ", own.dtype());
    }
    call.expect_shape(name, given, own.shape());
  }
  call.run([&](auto&&...) {
    for (const auto& [name, own] : state_.arrays) own.copy_from(state.arrays.at(name));
  });
  state_.options = options;
  state_.step = state.step;
}

}  // namespace rowkit::optim

#include "rowkit/optim.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "core/layout.h"
#include "ops/table_grad.h"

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

Dims state_shape(Rule rule, const Tensor& table) {
  return rule == Rule::rowwise_adagrad ? Dims{table.shape()[0]} : table.shape();
}

void expect_state(const Call& call, Rule rule, const Tensor& table, std::string_view name,
                  const Tensor& array) {
  if (const DType dtype = compute_dtype(table.dtype()); array.dtype() != dtype) {
    call.fail<TypeError>(name, " is ", array.dtype(), ", expected ", dtype);
  }
  call.expect_shape(name, array, state_shape(rule, table));
}

RowUpdate plan_update(Rule rule, const Options& options, const TableStep& step) {
  const Call call = open_call(rule, step.table);
  expect_table(call, step.table);
  if (step.step < 1) call.fail("step is ", step.step, ", expected 1 or more");
  const double lr = options.lr.value_or(0);
  RowUpdate update{.rule = rule,
                   .terms = TableGradAccess::terms_for(call, step.table, step.grad),
                   .table = step.table,
                   .rate = lr,
                   .keep = 1 - lr * options.decoupled_weight_decay,
                   .eps = options.eps.value_or(0),
                   .betas = options.betas,
                   .seed = options.seed,
                   .step = step.step};

  if (rule == Rule::adam) {
    const auto steps = static_cast<double>(step.step);
    update.rate *=
        std::sqrt(1 - std::pow(options.betas[1], steps)) / (1 - std::pow(options.betas[0], steps));
  }

  const std::vector<std::string>& names = facts_of(rule).arrays;
  if (step.state.size() != names.size()) {
    call.fail("got ", step.state.size(), " state arrays, expected [", joined(names), "]");
  }
  for (size_t i = 0; i < names.size(); ++i) {
    const Tensor& array = update.state.at(i) = step.state[i];
    expect_state(call, rule, step.table, names[i], array);
    call.expect_device(names[i], array);
    call.expect_writable(names[i], array);

    if (array.contiguous().data() != array.data())
      call.fail(names[i], " is strided, expected it to be contiguous");
  }
  return update;
}

/// Tables are updated side by side, so nothing that is written may share memory with anything else.
void expect_separate(const Call& call, const std::vector<RowUpdate>& updates) {
  struct Use {
    AddressRange range;
    const Tensor* tensor;
    std::string_view name;
    bool written;
  };
  std::vector<Use> uses;
  const auto note = [&](const Tensor& tensor, std::string_view name, bool written) {
    if (tensor.size() > 0) uses.push_back({address_range(tensor), &tensor, name, written});
  };
  for (const RowUpdate& update : updates) {
    note(update.table, "a table", true);
    for (size_t i = 0; const std::string& name : facts_of(update.rule).arrays)
      note(update.state.at(i++), name, true);
    for (const RowTerms* terms : update.terms) note(terms->values, "a grad", false);
  }
  std::ranges::sort(uses, {}, [](const Use& use) { return use.range.begin; });
  for (auto use = uses.begin(); use != uses.end(); ++use) {
    for (auto later = use + 1; later != uses.end() && later->range.begin < use->range.end;
         ++later) {
      if (use->written || later->written)
        call.expect_apart(use->name, *use->tensor, later->name, *later->tensor);
    }
  }
}

/// Written, not left to the first step to fault in: a step's memory must not grow with the table.
Tensor initial_state(const Dims& shape, DType dtype, Backend& backend, const Stream& stream) {
  Tensor state = Tensor::empty(shape, dtype, stream.device);
  if (state.size() > 0) backend.fill_zero(stream, state.data(), static_cast<size_t>(state.bytes()));
  return state;
}

}  // namespace

void step_tables(Rule rule, const Options& options, std::span<const TableStep> steps) {
  if (steps.empty()) return;
  const Call call = open_call(rule, steps[0].table);
  const Options settings = completed(call, rule, options);
  std::vector<RowUpdate> updates;
  updates.reserve(steps.size());

  for (const TableStep& step : steps) {
    call.expect_device("another table", step.table);
    RowUpdate update = plan_update(rule, settings, step);
    if (update.terms.empty() || step.table.size() == 0) continue;
    updates.push_back(std::move(update));
  }
  expect_separate(call, updates);

  if (updates.empty()) return;
  call.run([&](Backend& backend, const Stream& stream) { backend.update_rows(stream, updates); });
}

Optimizer::Optimizer(Rule rule, Tensor table, const Options& options)
    : rule_(rule), table_(std::move(table)) {
  const Call call = open_call(rule_, table_);
  expect_table(call, table_);
  state_.options = completed(call, rule, options);
  const Dims shape = state_shape(rule, table_);
  call.run([&](Backend& backend, const Stream& stream) {
    for (const std::string& name : facts_of(rule).arrays) {
      state_.arrays[name] = initial_state(shape, compute_dtype(call.dtype()), backend, stream);
    }
  });
}

void Optimizer::step(const TableGrad& grad) {
  TableStep next{table_, {}, state_.step + 1, grad};
  for (const auto& [name, array] : state_.arrays) next.state.push_back(array);
  step_tables(rule_, state_.options, {&next, 1});
  state_.step = next.step;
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
  names.reserve(state.arrays.size());
  for (const auto& [name, array] : state.arrays) names.push_back(name);
  if (names != facts_of(rule_).arrays) {
    call.fail("the state has the arrays [", joined(names), "], expected [",
              joined(facts_of(rule_).arrays), "]");
  }
  for (const auto& [name, array] : state.arrays) expect_state(call, rule_, table_, name, array);

  call.run([&](auto&&...) {
    for (const auto& [name, own] : state_.arrays) own.copy_from(state.arrays.at(name));
  });
  state_.options = options;
  state_.step = state.step;
}

}  // namespace rowkit::optim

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

void expect_cell(const Call& call, std::string_view name, const Tensor& cell, bool has_dtype,
                 std::string_view dtypes) {
  if (!has_dtype) call.fail<TypeError>(name, " is ", cell.dtype(), ", expected ", dtypes);
  call.expect_device(name, cell);
  if (cell.size() != 1 || cell.contiguous().data() != cell.data()) {
    call.fail(name, " has shape ", cell.shape(), ", expected one aligned value");
  }
}

Schedule plan_schedule(const Call& call, Rule rule, const Options& options, const TableStep& step) {
  if (step.counter) {
    expect_cell(call, "step", *step.counter, step.counter->dtype() == DType::int64, "int64");
    call.expect_writable("step", *step.counter);
  }
  if (step.lr) {
    expect_cell(call, "lr", *step.lr, step.lr->dtype() >= DType::float32, "float32 or float64");
  }
  const auto [beta1, beta2] = rule == Rule::adam ? options.betas : std::array<double, 2>{};
  return {{options.lr.value_or(0), non_negative(call, "lr_decay", step.lr_decay),
           options.decoupled_weight_decay, beta1, beta2},
          step.lr,
          step.counter};
}

/// For a back end that does not follow the schedule itself.
void follow_schedule(RowUpdate& update) {
  auto& [settings, lr, counter] = update.schedule;
  if (counter) update.step = counter->to_vector<int64_t>()[0] + 1;
  if (lr) {
    settings.lr =
        lr->dtype() == DType::float32 ? lr->to_vector<float>()[0] : lr->to_vector<double>()[0];
  }
  const StepRates rates = rates_at(settings, update.step);
  update.rate = rates.rate;
  update.keep = rates.keep;
}

template <class T>
void set_cell(const std::optional<Tensor>& cell, T value) {
  if (cell) cell->copy_from(Tensor::borrow(&value, dtype_of<T>(), cell->shape()));
}

RowUpdate plan_update(Rule rule, const Options& options, const TableStep& step) {
  const Call call = open_call(rule, step.table);
  expect_table(call, step.table);
  if (step.step < 1) call.fail("step is ", step.step, ", expected 1 or more");
  if (step.first_row < 0) call.fail("first_row is ", step.first_row, ", expected 0 or more");
  RowUpdate update{.rule = rule,
                   .terms = TableGradAccess::terms_for(call, step.table, step.grad),
                   .table = step.table,
                   .eps = options.eps.value_or(0),
                   .betas = options.betas,
                   .seed = options.seed,
                   .step = step.step,
                   .first_row = step.first_row,
                   .schedule = plan_schedule(call, rule, options, step)};
  if (call.async() == nullptr) follow_schedule(update);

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
  // The counters that the back end will not advance, and their next values.
  std::vector<std::pair<const TableStep*, int64_t>> counts;
  for (const TableStep& step : steps) {
    call.expect_device("another table", step.table);
    RowUpdate update = plan_update(rule, settings, step);
    if (step.counter && call.async() == nullptr) counts.emplace_back(&step, update.step);
    if (step.table.size() == 0) update.terms.clear();
    if (update.terms.empty() && !(step.counter && call.async() != nullptr)) continue;
    updates.push_back(std::move(update));
  }
  expect_separate(call, updates);
  call.run([&](Backend& backend, const Stream& stream) {
    if (!updates.empty()) backend.update_rows(stream, updates);
    for (const auto& [step, count] : counts) set_cell(step->counter, count);
  });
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
    if (call.async() == nullptr) return;
    counter_ = Tensor::zeros({}, DType::int64, call.device());
    lr_ = Tensor::empty({}, DType::float64, call.device());
    set_cell(lr_, state_.options.lr.value_or(0));
  });
}

void Optimizer::step(const TableGrad& grad) {
  TableStep next{table_, {}, state_.step + 1, grad, 0, counter_, lr_};
  for (const auto& [name, array] : state_.arrays) next.state.push_back(array);
  step_tables(rule_, state_.options, {&next, 1});
  state_.step = next.step;
}

void Optimizer::set_lr(double lr) {
  state_.options.lr = non_negative(open_call(rule_, table_), "lr", lr);
  set_cell(lr_, lr);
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
    if (counter_) copy.step = counter_->to_vector<int64_t>()[0];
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
    set_cell(counter_, state.step);
    set_cell(lr_, options.lr.value_or(0));
  });
  state_.options = options;
  state_.step = state.step;
}

}  // namespace rowkit::optim

// Gradients and steps of many tables in one call, for the framework front ends.
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "containers.h"
#include "core/async_ops.h"
#include "ops/table_grad.h"
#include "optim_options.h"

namespace rowkit::python {
namespace {

TableGrad lookup_terms(nb::handle grad, nb::handle ids, nb::handle num_rows,
                       nb::handle padding_idx) {
  constexpr std::string_view kOp = "lookup_grad";
  const Tensor gradient = to_array({kOp, "grad", grad}).owning();
  const Array given_ids = to_ids({kOp, "ids", ids}, gradient.device());
  const int64_t height = to_integer({kOp, "num_rows", num_rows});
  const LookupGradOptions options{to_optional_integer({kOp, "padding_idx", padding_idx})};
  // The forward pass has checked the ids.
  const TrustedIds trusted;
  return run_released(product(given_ids.tensor.size(), 1), [&] {
    return TableGrad::of_lookup(gradient, given_ids.tensor, height, options);
  });
}

nb::list one_for_each(const Argument& argument, const ArrayList& tables) {
  nb::list items = to_list(argument, "a list");
  if (items.size() != tables.tensors.size()) {
    argument.fail<ValueError>("has ", items.size(), " entries, expected one for each of ",
                              tables.tensors.size(), " tables");
  }
  return items;
}

/// Each is a dense array, or a sequence of TableGrads and (rows, values) pairs.
std::vector<TableGrad> to_table_grads(std::string_view op, nb::handle grads,
                                      const ArrayList& tables) {
  // Checking a long list of rows is real work, so it must already be on the right pool.
  share_torch_threads();
  // By table. An empty part stands for the next of the pairs, which are checked together.
  std::vector<std::vector<std::optional<TableGrad>>> parts;
  std::vector<GivenRows> pairs;
  for (const nb::handle grad : one_for_each({op, "grads", grads}, tables)) {
    const Argument argument{op, "grad", grad};
    const Tensor& table = tables.tensors[parts.size()];
    auto& own = parts.emplace_back();
    if (framework_of(grad) != nullptr) {
      own.emplace_back(TableGrad::of_dense(to_array(argument).owning()));
      continue;
    }
    for (const nb::handle item : to_list(argument, "an array or a list of terms")) {
      if (const auto* terms = instance_of<TableGrad>(item)) {
        own.emplace_back(*terms);
        continue;
      }
      const Tensor rows = to_ids(argument.with(nb::object(item[0])), table.device()).owning();
      pairs.push_back({rows.reshape({rows.size()}),
                       to_array(argument.with(nb::object(item[1]))).owning(),
                       table.rank() == 0 ? 0 : table.shape()[0]});
      own.emplace_back();
    }
  }
  const std::vector<TableGrad> of_pairs = borrow_rows(pairs);
  auto next_pair = of_pairs.begin();
  std::vector<TableGrad> all;
  for (const auto& own : parts) {
    TableGrad& total = all.emplace_back();
    for (const auto& part : own) total += part ? *part : *next_pair++;
  }
  return all;
}

nb::list py_sparse_grads(nb::handle tables, nb::handle grads) {
  const ArrayList given({"sparse_grads", "table", tables});
  const std::vector<TableGrad> terms = to_table_grads("sparse_grads", grads, given);
  nb::list results;
  for (const SparseRows& sum :
       run_released(kUnbounded, [&] { return sparse_grads(given.tensors, terms); })) {
    const Framework& framework = *given.frameworks[results.size()];
    results.append(nb::make_tuple(framework.wrap(sum.rows().reshape({1, sum.rows().size()})),
                                  framework.wrap(sum.values())));
  }
  return results;
}

nb::list py_dense_grads(nb::handle tables, nb::handle grads) {
  const ArrayList given({"dense_grads", "table", tables});
  const std::vector<TableGrad> terms = to_table_grads("dense_grads", grads, given);
  nb::list results;
  for (const Tensor& sum :
       run_released(kUnbounded, [&] { return dense_grads(given.tensors, terms); })) {
    results.append(given.frameworks[results.size()]->wrap(sum));
  }
  return results;
}

/// A step's number, or (that number or a counter, an array that holds lr or None, lr_decay,
/// first_row).
void read_step(const Argument& argument, optim::TableStep& step) {
  if (!PyTuple_Check(argument.object.ptr())) {
    step.step = to_integer(argument);
    return;
  }
  const nb::object number = argument.object[0];
  const nb::object lr = argument.object[1];
  if (framework_of(number) == nullptr) {
    step.step = to_integer(argument.with(number));
  } else {
    step.counter = to_array(argument.with(number)).tensor;
  }
  if (!lr.is_none()) step.lr = to_array({argument.op, "lr", lr}).tensor;
  step.lr_decay = to_real({argument.op, "lr_decay", nb::object(argument.object[2])});
  step.first_row = to_integer({argument.op, "first_row", nb::object(argument.object[3])});
}

void py_step_tables(nb::handle rule_name, nb::handle options, nb::handle tables, nb::handle states,
                    nb::handle steps, nb::handle grads) {
  const Argument named{"step_tables", "rule", rule_name};
  const auto rule =
      static_cast<optim::Rule>(to_choice(named, {"SGD", "Adagrad", "RowwiseAdagrad", "Adam"}));
  const std::string op = to_name(named);
  const optim::Options settings = to_options(op, rule, options);
  const ArrayList given({op, "table", tables});
  const nb::list state_lists = one_for_each({op, "states", states}, given);
  const nb::list step_numbers = one_for_each({op, "steps", steps}, given);
  std::vector<TableGrad> terms = to_table_grads(op, grads, given);

  std::vector<ArrayList> state_arrays;
  std::vector<optim::TableStep> work;
  work.reserve(terms.size());
  for (size_t i = 0; i < terms.size(); ++i) {
    const ArrayList& state =
        state_arrays.emplace_back(Argument{op, "state", nb::object(state_lists[i])});
    work.push_back({given.tensors[i], state.tensors, 1, std::move(terms[i])});
    read_step({op, "step", nb::object(step_numbers[i])}, work.back());
  }
  run_released(kUnbounded, [&] { optim::step_tables(rule, settings, work); });
  given.mark_written();
}

}  // namespace

void bind_table_grads(nb::module_& module) {
  const nb::class_<TableGrad> table_grad(module, "TableGrad",
                                         "A table's gradient, checked but not yet summed.");
  module.def("lookup_terms", lookup_terms, any("grad"), any("ids"), any("num_rows"),
             any("padding_idx"));
  module.def("sparse_grads", py_sparse_grads, any("tables"), any("grads"));
  module.def("dense_grads", py_dense_grads, any("tables"), any("grads"));
  module.def("step_tables", py_step_tables, any("rule"), any("options"), any("tables"),
             any("states"), any("steps"), any("grads"));
}

}  // namespace rowkit::python

#include "rowkit/optim.h"

#include <nanobind/stl/string.h>

#include <cmath>

#include "bindings.h"
#include "containers.h"
#include "optim_options.h"

namespace rowkit::python {
namespace {

using optim::Rule;

struct PyOptimizer {
  std::string_view name;
  /// Read anew for each step, since a framework may move its memory.
  nb::object table;
  const Framework* framework;
  optim::Optimizer optimizer;

  /// This also makes the framework's stream the current one.
  Tensor view_table() const { return framework->view({name, "table", table}); }
};

/// A C++ type for each Python class.
template <Rule kRule>
struct PyOptimizerFor : PyOptimizer {};

PyOptimizer make_optimizer(std::string_view name, Rule rule, nb::handle table,
                           const nb::dict& given) {
  const optim::Options options = to_options(name, rule, given);
  const Array array = to_array({name, "table", table});
  return {name, array.object, array.framework,
          run_released(kUnbounded, [&] { return optim::Optimizer(rule, array.tensor, options); })};
}

void step(PyOptimizer& self, nb::handle grad) {
  const auto* rows = instance_of<PySparseRows>(grad);
  if (rows == nullptr) Argument{self.name, "grad", grad}.fail_type("a SparseRows");
  const SparseRows sparse = rows->view(self.name);
  self.optimizer.set_table(self.view_table());
  run_released(product(sparse.values().size(), 2), [&] { self.optimizer.step(sparse); });
  self.framework->mark_written(std::array<nb::handle, 1>{self.table});
}

nb::dict state_dict(const PyOptimizer& self) {
  self.view_table();
  const optim::State state = run_released(kUnbounded, [&] { return self.optimizer.state_dict(); });
  const optim::Options& options = state.options;
  nb::dict result;
  result["step"] = state.step;
  result["lr"] = options.lr.value_or(0);
  if (self.optimizer.rule() != Rule::sgd) result["eps"] = options.eps.value_or(0);
  if (self.optimizer.rule() == Rule::adam) {
    result["betas"] = nb::make_tuple(options.betas[0], options.betas[1]);
  }
  result["decoupled_weight_decay"] = options.decoupled_weight_decay;
  result["seed"] = options.seed;
  for (const auto& [name, array] : state.arrays) result[name.c_str()] = self.framework->wrap(array);
  return result;
}

/// PyTorch keeps its count of steps in a float tensor.
int64_t to_step(const Argument& argument) {
  const double count = to_real(argument);
  constexpr double kMostSteps = 0x1p53;
  if (!(count >= 0 && count <= kMostSteps) || count != std::floor(count)) {
    argument.fail<ValueError>("is ", count, ", expected a count of steps");
  }
  return static_cast<int64_t>(count);
}

/// Options that the mapping leaves out stay as they are.
void load_state_dict(PyOptimizer& self, nb::handle mapping) {
  optim::State state{self.optimizer.options(), -1, {}};
  std::vector<Array> arrays;
  for_each_entry({self.name, "state", mapping}, [&](const Argument& entry) {
    if (entry.name == "step") {
      state.step = to_step(entry);
    } else if (!read_option(self.optimizer.rule(), entry, state.options)) {
      if (framework_of(entry.object) == nullptr) {
        entry.fail<ValueError>("is neither an option nor an array of its state");
      }
      state.arrays[std::string(entry.name)] = arrays.emplace_back(to_array(entry)).tensor;
    }
  });
  if (state.step < 0) fail<ValueError>(self.name, ": the state has no step");
  self.view_table();
  run_released(kUnbounded, [&] { self.optimizer.load_state_dict(state); });
}

template <Rule kRule>
void bind_rule(nb::module_& module, const char* name, const char* doc) {
  using Self = PyOptimizerFor<kRule>;
  nb::class_<Self, PyOptimizer>(module, name, doc)
      .def(
          "__init__",
          [name](Self* self, nb::handle table, nb::handle lr, const nb::kwargs& options) {
            if (!lr.is_none()) options["lr"] = lr;
            new (self) Self{make_optimizer(name, kRule, table, options)};
          },
          any("table"), optional("lr"), nb::arg("options"))
      .def("__getstate__",
           [](const Self& self) { return nb::make_tuple(self.table, state_dict(self)); })
      .def("__setstate__", [name](Self* self, const nb::tuple& saved) {
        PyOptimizer restored = make_optimizer(name, kRule, saved[0], {});
        load_state_dict(restored, saved[1]);
        new (self) Self{std::move(restored)};
      });
}

}  // namespace

void bind_optimizers(nb::module_& module) {
  nb::class_<PyOptimizer>(module, "Optimizer", collected<PyOptimizer, &PyOptimizer::table>(),
                          "Updates the rows of one table in place.")
      .def_ro("table", &PyOptimizer::table)
      .def_prop_rw(
          "lr", [](const PyOptimizer& self) { return self.optimizer.options().lr.value_or(0); },
          [](PyOptimizer& self, nb::handle lr) {
            self.view_table();
            self.optimizer.set_lr(to_real({self.name, "lr", lr}));
          })
      .def("step", step, any("grad"), "Sums the repeats in a SparseRows, and updates its rows.")
      .def("state_dict", state_dict, "The options, the step count and copies of the state arrays.")
      .def("load_state_dict", load_state_dict, any("state"));
  bind_rule<Rule::sgd>(module, "SGD", "w -= lr * g");
  bind_rule<Rule::adagrad>(module, "Adagrad", "s += g * g; w -= lr * g / (sqrt(s) + eps)");
  bind_rule<Rule::rowwise_adagrad>(module, "RowwiseAdagrad", "Adagrad with one s for each row.");
  bind_rule<Rule::adam>(module, "Adam", "As torch.optim.SparseAdam.");
}

}  // namespace rowkit::python

#include "rowkit/optim.h"

#include <nanobind/stl/string.h>

#include <cmath>

#include "bindings.h"
#include "containers.h"

namespace rowkit::python {
namespace {

using optim::Rule;

/// Worth releasing the interpreter lock for, whatever the table's size.
constexpr double kWholeTable = HUGE_VAL;

struct PyOptimizer {
  std::string_view name;
  /// Read anew for each step, since a framework may move its memory.
  nb::object table;
  const Framework* framework;
  optim::Optimizer optimizer;
};

/// A C++ type for each Python class.
template <Rule kRule>
struct PyOptimizerFor : PyOptimizer {};

uint64_t to_seed(const Argument& argument) {
  const auto index = nb::steal(PyNumber_Index(argument.object.ptr()));
  const uint64_t seed = index.is_valid() ? PyLong_AsUnsignedLongLongMask(index.ptr()) : 0;
  if (PyErr_Occurred() == nullptr) return seed;
  PyErr_Clear();
  argument.fail_type("an integer");
}

/// Sets the option of this name, if the rule has one.
bool read_option(Rule rule, const Argument& argument, optim::Options& options) {
  if (argument.name == "lr") {
    options.lr = to_real(argument);
  } else if (argument.name == "decoupled_weight_decay") {
    options.decoupled_weight_decay = to_real(argument);
  } else if (argument.name == "seed") {
    options.seed = to_seed(argument);
  } else if (argument.name == "eps" && rule != Rule::sgd) {
    options.eps = to_real(argument);
  } else if (argument.name == "betas" && rule == Rule::adam) {
    const nb::list betas = to_list(argument, "two numbers");
    if (betas.size() != 2) argument.fail<ValueError>("has ", betas.size(), " entries, expected 2");
    options.betas = {to_real(argument.with(betas[0])), to_real(argument.with(betas[1]))};
  } else {
    return false;
  }
  return true;
}

PyOptimizer make_optimizer(std::string_view name, Rule rule, nb::handle table,
                           const nb::dict& given) {
  optim::Options options;
  for (const auto [key, value] : given) {
    const Argument argument{name, nb::borrow<nb::str>(key).c_str(), value};
    if (!read_option(rule, argument, options))
      argument.fail<TypeError>("is not one of its options");
  }
  const Array array = to_array({name, "table", table});
  return {name, array.object, array.framework,
          run_released(kWholeTable, [&] { return optim::Optimizer(rule, array.tensor, options); })};
}

void step(PyOptimizer& self, nb::handle grad) {
  const auto* rows = instance_of<PySparseRows>(grad);
  if (rows == nullptr) Argument{self.name, "grad", grad}.fail_type("a SparseRows");
  const SparseRows sparse = rows->view(self.name);
  self.optimizer.set_table(self.framework->view({self.name, "table", self.table}));
  run_released(product(sparse.values().size(), 2), [&] { self.optimizer.step(sparse); });
  self.framework->mark_written(self.table);
}

nb::dict state_dict(const PyOptimizer& self) {
  const optim::State state = run_released(kWholeTable, [&] { return self.optimizer.state_dict(); });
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
  if (!nb::hasattr(mapping, "items")) Argument{self.name, "state", mapping}.fail_type("a dict");
  optim::State state{self.optimizer.options(), -1, {}};
  std::vector<Array> arrays;
  for (const nb::handle item : mapping.attr("items")()) {
    const std::string key = nb::str(item[0]).c_str();
    const nb::object value = item[1];
    const Argument argument{self.name, key, value};
    if (key == "step") {
      state.step = to_step(argument);
    } else if (!read_option(self.optimizer.rule(), argument, state.options)) {
      if (framework_of(value) == nullptr)
        argument.fail<ValueError>("is neither an option nor an array of its state");
      state.arrays[key] = arrays.emplace_back(to_array(argument)).tensor;
    }
  }
  if (state.step < 0) fail<ValueError>(self.name, ": the state has no step");
  run_released(kWholeTable, [&] { self.optimizer.load_state_dict(state); });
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
  nb::class_<PyOptimizer>(module, "Optimizer", "Updates the rows of one table in place.")
      .def_ro("table", &PyOptimizer::table)
      .def_prop_rw(
          "lr", [](const PyOptimizer& self) { return self.optimizer.options().lr.value_or(0); },
          [](PyOptimizer& self, nb::handle lr) {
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

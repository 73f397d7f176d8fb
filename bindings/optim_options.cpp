#include "optim_options.h"

namespace rowkit::python {
namespace {

using optim::Rule;

uint64_t to_seed(const Argument& argument) {
  const auto index = nb::steal(PyNumber_Index(argument.object.ptr()));
  const uint64_t seed = index.is_valid() ? PyLong_AsUnsignedLongLongMask(index.ptr()) : 0;
  if (PyErr_Occurred() == nullptr) return seed;
  PyErr_Clear();
  argument.fail_type("an integer");
}

}  // namespace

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

optim::Options to_options(std::string_view op, Rule rule, nb::handle mapping) {
  optim::Options options;
  for_each_entry({op, "options", mapping}, [&](const Argument& option) {
    if (!read_option(rule, option, options)) option.fail<TypeError>("is not one of its options");
  });
  return options;
}

}  // namespace rowkit::python

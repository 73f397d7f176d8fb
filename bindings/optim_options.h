// The optimizers' options by their Python names.
#pragma once

#include "arguments.h"
#include "rowkit/optim.h"

namespace rowkit::python {

/// Sets the option that the argument names, if the rule has one.
bool read_option(optim::Rule rule, const Argument& argument, optim::Options& options);

/// From a mapping, all of whose keys must be options.
optim::Options to_options(std::string_view op, optim::Rule rule, nb::handle mapping);

}  // namespace rowkit::python

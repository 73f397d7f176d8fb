// The typed operators.
#include "bindings.h"
#include "containers.h"
#include "rowkit/lookup.h"

namespace rowkit::python {
namespace {

nb::object py_lookup(nb::handle table, nb::handle ids, nb::handle padding_idx, nb::handle out) {
  const TableArgument given("lookup", table, ids, {out});
  const Output output("lookup", out);
  LookupOptions options;
  options.padding_idx = to_optional_integer({"lookup", "padding_idx", padding_idx});
  output.lend(options.out);
  const Tensor result = run_released(given.elements_in(given.ids().size()),
                                     [&] { return lookup(given.view(), given.ids(), options); });
  return output.finish(result, given.framework());
}

nb::object py_lookup_grad(nb::handle grad, nb::handle ids, nb::handle num_rows,
                          nb::handle padding_idx, nb::handle sparse) {
  constexpr std::string_view kOp = "lookup_grad";
  const Array given = to_array({kOp, "grad", grad});
  const Array given_ids = to_ids({kOp, "ids", ids}, given.tensor.device());
  const int64_t height = to_integer({kOp, "num_rows", num_rows});
  const LookupGradOptions options{to_optional_integer({kOp, "padding_idx", padding_idx})};
  const double terms = product(given.tensor.size(), 1);
  if (to_flag({kOp, "sparse", sparse})) {
    const SparseRows result = run_released(
        terms, [&] { return sparse_lookup_grad(given.tensor, given_ids.tensor, height, options); });
    return nb::cast(PySparseRows::wrap(result, *given.framework));
  }
  const int64_t width = given.tensor.rank() == 0 ? 1 : given.tensor.shape().back();
  return given.framework->wrap(run_released(terms + product(height, width), [&] {
    return lookup_grad(given.tensor, given_ids.tensor, height, options);
  }));
}

int64_t axis_from(std::string_view op, nb::handle axis) {
  return to_optional_integer({op, "axis", axis}).value_or(-1);
}

using BinaryOp = Tensor (*)(const Operand&, const Operand&, const BinaryOptions&);

nb::object py_binary(std::string_view op, BinaryOp apply, nb::handle x, nb::handle y,
                     nb::handle axis, nb::handle out) {
  const ArrayOrNumber first({op, "x", x}, y);
  const ArrayOrNumber second({op, "y", y}, x);
  const Output output(op, out);
  BinaryOptions options;
  options.axis = axis_from(op, axis);
  output.lend(options.out);
  const Tensor result = run_released(product(first.size(), second.size()), [&] {
    return apply(first.operand(), second.operand(), options);
  });
  return output.finish(result, *(first.framework() ? first.framework() : second.framework()));
}

nb::object py_add(nb::handle x, nb::handle y, nb::handle axis, nb::handle out) {
  return py_binary("add", add, x, y, axis, out);
}

nb::object scale_rows(const PySparseRows& rows, const Argument& scalar, nb::handle out) {
  if (!out.is_none()) fail<ValueError>("mul: out is given, but a SparseRows takes none");
  const SparseRows sparse = rows.view("mul");
  const ArrayOrNumber factor(scalar, rows.values);
  const SparseRows result = run_released(product(sparse.values().size(), 1),
                                         [&] { return mul(sparse, factor.operand()); });
  return nb::cast(PySparseRows::wrap(result, *rows.framework));
}

nb::object py_mul(nb::handle x, nb::handle y, nb::handle axis, nb::handle out) {
  if (const auto* rows = instance_of<PySparseRows>(x))
    return scale_rows(*rows, {"mul", "y", y}, out);
  if (const auto* rows = instance_of<PySparseRows>(y))
    return scale_rows(*rows, {"mul", "x", x}, out);
  return py_binary("mul", mul, x, y, axis, out);
}

BinaryGradOptions grad_options(std::string_view op, nb::handle axis, nb::handle need) {
  const Argument argument{op, "need", need};
  const nb::list flags = to_list(argument, "two booleans");
  if (flags.size() != 2) argument.fail<ValueError>("has ", flags.size(), " entries, expected 2");
  return {axis_from(op, axis),
          {to_flag(argument.with(flags[0])), to_flag(argument.with(flags[1]))}};
}

nb::tuple wrap_grads(const BinaryGrads& grads, const Array& grad) {
  const auto wrap = [&](const std::optional<Tensor>& result) -> nb::object {
    if (!result) return nb::none();
    return result->data() == grad.tensor.data() ? grad.object : grad.framework->wrap(*result);
  };
  return nb::make_tuple(wrap(grads.dx), wrap(grads.dy));
}

nb::tuple py_add_grad(nb::handle grad, nb::handle x_shape, nb::handle y_shape, nb::handle axis,
                      nb::handle need) {
  const Array given = to_array({"add_grad", "grad", grad});
  const Dims x = to_dims({"add_grad", "x_shape", x_shape});
  const Dims y = to_dims({"add_grad", "y_shape", y_shape});
  const BinaryGradOptions options = grad_options("add_grad", axis, need);
  return wrap_grads(run_released(product(given.tensor.size(), 1),
                                 [&] { return add_grad(given.tensor, x, y, options); }),
                    given);
}

nb::tuple py_mul_grad(nb::handle grad, nb::handle x, nb::handle y, nb::handle axis,
                      nb::handle need) {
  const Array given = to_array({"mul_grad", "grad", grad});
  const ArrayOrNumber first({"mul_grad", "x", x}, y);
  const ArrayOrNumber second({"mul_grad", "y", y}, x);
  const BinaryGradOptions options = grad_options("mul_grad", axis, need);
  return wrap_grads(
      run_released(
          product(given.tensor.size(), 1),
          [&] { return mul_grad(given.tensor, first.operand(), second.operand(), options); }),
      given);
}

nb::object py_tile(nb::handle x, nb::handle times, nb::handle out) {
  const Array given = to_array({"tile", "x", x});
  const Dims counts = to_dims({"tile", "times", times});
  const Output output("tile", out);
  TileOptions options;
  output.lend(options.out);
  double elements = product(given.tensor.size(), 1);
  for (const int64_t count : counts) elements *= static_cast<double>(count);
  return output.finish(run_released(elements, [&] { return tile(given.tensor, counts, options); }),
                       *given.framework);
}

nb::object py_tile_grad(nb::handle grad, nb::handle x_shape, nb::handle times) {
  const Array given = to_array({"tile_grad", "grad", grad});
  const Dims shape = to_dims({"tile_grad", "x_shape", x_shape});
  const Dims counts = to_dims({"tile_grad", "times", times});
  return given.framework->wrap(run_released(
      product(given.tensor.size(), 1), [&] { return tile_grad(given.tensor, shape, counts); }));
}

nb::object py_sum(nb::handle x, nb::handle axes, nb::handle keepdims) {
  const Array given = to_array({"sum", "x", x});
  SumOptions options;
  if (!axes.is_none()) options.axes = to_dims({"sum", "axes", axes});
  options.keepdims = to_flag({"sum", "keepdims", keepdims});
  return given.framework->wrap(
      run_released(product(given.tensor.size(), 1), [&] { return sum(given.tensor, options); }));
}

}  // namespace

void bind_operators(nb::module_& module) {
  const auto need = any("need") = nb::make_tuple(true, true);
  module.def("lookup", py_lookup, any("table"), any("ids"), nb::kw_only(), optional("padding_idx"),
             optional("out"), "The rows of an [N, D] table at `ids`, in shape ids.shape + (D,).");
  module.def("lookup_grad", py_lookup_grad, any("grad"), any("ids"), any("num_rows"), nb::kw_only(),
             optional("padding_idx"), any("sparse") = false,
             "The gradient of lookup's table: [num_rows, D], or a merged SparseRows.");
  module.def("add", py_add, any("x"), any("y"), nb::kw_only(), optional("axis"), optional("out"),
             "x + y. With `axis`, the operand of lower rank starts at that dimension.");
  module.def("mul", py_mul, any("x"), any("y"), nb::kw_only(), optional("axis"), optional("out"),
             "x * y. With `axis`, the operand of lower rank starts at that dimension.");
  module.def("add_grad", py_add_grad, any("grad"), any("x_shape"), any("y_shape"), nb::kw_only(),
             optional("axis"), need, "(dx, dy) for add; None where not needed.");
  module.def("mul_grad", py_mul_grad, any("grad"), any("x"), any("y"), nb::kw_only(),
             optional("axis"), need, "(dx, dy) for mul; None where not needed.");
  module.def("tile", py_tile, any("x"), any("times"), nb::kw_only(), optional("out"),
             "As numpy.tile.");
  module.def("tile_grad", py_tile_grad, any("grad"), any("x_shape"), any("times"),
             "The gradient of tile's x.");
  module.def("sum", py_sum, any("x"), optional("axes"), nb::kw_only(), any("keepdims") = false,
             "The sum over `axes`: all of them by default, none for ().");
}

}  // namespace rowkit::python

// Pooled lookup in one table, and in many.
#include "rowkit/pooled.h"

#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "containers.h"
#include "core/async_ops.h"
#include "pooling.h"

namespace rowkit::python {
namespace {

/// The arguments that the operators on one table share.
struct OneTable {
  OneTable(std::string_view op, nb::handle given_table, nb::handle given_ids,
           nb::handle given_offsets, nb::handle padding_idx, nb::handle other_array)
      : table(op, given_table, given_ids, {given_offsets, other_array}),
        offsets(to_ids({op, "offsets", given_offsets}, table.device())) {
    options.padding_idx = to_optional_integer({op, "padding_idx", padding_idx});
  }

  void read_pooling(std::string_view op, nb::handle mode, nb::handle given_weights) {
    options.mode = to_mode({op, "mode", mode});
    weights = to_weights(op, given_weights);
    if (weights) options.weights = weights->tensor;
  }

  double elements() const { return table.elements_in(table.ids().size() + offsets.tensor.size()); }

  TableArgument table;
  Array offsets;
  std::optional<Array> weights;
  PoolOptions options;
};

nb::object py_pooled_lookup(nb::handle table, nb::handle ids, nb::handle offsets, nb::handle mode,
                            nb::handle weights, nb::handle padding_idx, nb::handle out) {
  constexpr std::string_view kOp = "pooled_lookup";
  OneTable given(kOp, table, ids, offsets, padding_idx, weights.is_none() ? out : weights);
  given.read_pooling(kOp, mode, weights);
  const Output output(kOp, out);
  output.lend(given.options.out);
  const Tensor result = run_released(given.elements(), [&] {
    return pooled_lookup(given.table.view(), given.table.ids(), given.offsets.tensor,
                         given.options);
  });
  return output.finish(result, given.table.framework());
}

nb::object py_pooled_lookup_grad(nb::handle grad, nb::handle table, nb::handle ids,
                                 nb::handle offsets, nb::handle mode, nb::handle weights,
                                 nb::handle padding_idx, nb::handle sparse) {
  constexpr std::string_view kOp = "pooled_lookup_grad";
  const Array gradient = to_array({kOp, "grad", grad});
  OneTable given(kOp, table, ids, offsets, padding_idx, grad);
  given.read_pooling(kOp, mode, weights);
  const auto run = [&](double elements, const auto& apply) {
    return run_released(elements, [&] {
      return apply(gradient.tensor, given.table.view(), given.table.ids(), given.offsets.tensor,
                   given.options);
    });
  };
  if (to_flag({kOp, "sparse", sparse})) {
    return nb::cast(
        PySparseRows::wrap(run(given.elements(), sparse_pooled_lookup_grad), *gradient.framework));
  }
  return gradient.framework->wrap(run(kUnbounded, pooled_lookup_grad));
}

nb::object py_pooled_weights_grad(nb::handle grad, nb::handle table, nb::handle ids,
                                  nb::handle offsets, nb::handle padding_idx) {
  constexpr std::string_view kOp = "pooled_weights_grad";
  const Array gradient = to_array({kOp, "grad", grad});
  const OneTable given(kOp, table, ids, offsets, padding_idx, grad);
  return gradient.framework->wrap(run_released(given.elements(), [&] {
    return pooled_weights_grad(gradient.tensor, given.table.view(), given.table.ids(),
                               given.offsets.tensor, {given.options.padding_idx});
  }));
}

nb::object py_pool_features(nb::handle tables, nb::handle features, nb::handle ids, nb::handle bags,
                            nb::handle bag_format, nb::handle weights) {
  const ManyTables given("pooled_lookup", tables, features, ids, bags, bag_format, weights);
  const Tensor result = run_released(
      kUnbounded, [&] { return pool_features(given.tables.tensors, given.features, given.batch); });
  return given.tables.frameworks[0]->wrap(result);
}

std::vector<TableGrad> py_pool_features_terms(nb::handle grad, nb::handle tables,
                                              nb::handle features, nb::handle ids, nb::handle bags,
                                              nb::handle bag_format, nb::handle weights) {
  constexpr std::string_view kOp = "pooled_lookup_grad";
  const Tensor gradient = to_array({kOp, "grad", grad}).owning();
  const ManyTables given(kOp, tables, features, ids, bags, bag_format, weights);
  // The forward pass has checked the batch.
  const TrustedIds trusted;
  return run_released(kUnbounded, [&] {
    return pool_features_grad(gradient, given.tables.tensors, given.features, given.batch);
  });
}

nb::object py_pool_features_weights_grad(nb::handle grad, nb::handle tables, nb::handle features,
                                         nb::handle ids, nb::handle bags, nb::handle bag_format) {
  constexpr std::string_view kOp = "pooled_weights_grad";
  const Array gradient = to_array({kOp, "grad", grad});
  const ManyTables given(kOp, tables, features, ids, bags, bag_format, nb::none());
  const TrustedIds trusted;
  return gradient.framework->wrap(run_released(kUnbounded, [&] {
    return pool_features_weights_grad(gradient.tensor, given.tables.tensors, given.features,
                                      given.batch);
  }));
}

}  // namespace

void bind_pooled(nb::module_& module) {
  module.def("pooled_lookup", py_pooled_lookup, any("table"), any("ids"), any("offsets"),
             nb::kw_only(), any("mode") = "sum", optional("weights"), optional("padding_idx"),
             optional("out"),
             "One row for each bag of ids: their rows' sum, mean, sqrt-scaled sum or max.");
  module.def("pooled_lookup_grad", py_pooled_lookup_grad, any("grad"), any("table"), any("ids"),
             any("offsets"), nb::kw_only(), any("mode") = "sum", optional("weights"),
             optional("padding_idx"), any("sparse") = false,
             "The gradient of pooled_lookup's table: [N, D], or a merged SparseRows.");
  module.def("pooled_weights_grad", py_pooled_weights_grad, any("grad"), any("table"), any("ids"),
             any("offsets"), nb::kw_only(), optional("padding_idx"),
             "The gradient of pooled_lookup's weights.");

  module.def("pool_features", py_pool_features, any("tables"), any("features"), any("ids"),
             any("bags"), any("bag_format"), any("weights"));
  module.def("pool_features_terms", py_pool_features_terms, any("grad"), any("tables"),
             any("features"), any("ids"), any("bags"), any("bag_format"), any("weights"));
  module.def("pool_features_weights_grad", py_pool_features_weights_grad, any("grad"),
             any("tables"), any("features"), any("ids"), any("bags"), any("bag_format"));
}

}  // namespace rowkit::python

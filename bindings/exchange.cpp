// A rank's work in sharded training, for the PyTorch front end.
#include "ops/exchange.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "pooling.h"

namespace rowkit::python {
namespace {

constexpr std::string_view kOp = "sharded lookup";

using Integers = std::vector<int64_t>;

/// The ids to send, each id's position in the shape of `ids`, and the counts.
nb::tuple wrap_routes(const DistinctIds& routes, const Tensor& ids, const Framework& framework) {
  Integers counts(routes.starts.size() - 1);
  for (size_t i = 0; i < counts.size(); ++i) counts[i] = routes.starts[i + 1] - routes.starts[i];
  return nb::make_tuple(framework.wrap(routes.rows),
                        framework.wrap(routes.positions.reshape(ids.shape())), counts);
}

nb::tuple route_ids(nb::handle table, const Integers& edges, nb::handle ids) {
  const Array shard = to_array({"lookup", "table", table});
  const Array given = to_array({"lookup", "ids", ids});
  const DistinctIds routes = run_released(
      kUnbounded, [&] { return exchange::route_ids(shard.tensor, edges, given.tensor); });
  return wrap_routes(routes, given.tensor, *shard.framework);
}

nb::tuple route_features(nb::handle tables, const std::vector<Integers>& edges, nb::handle features,
                         nb::handle ids, nb::handle bags, nb::handle bag_format,
                         nb::handle weights) {
  const ManyTables given("pooled_lookup", tables, features, ids, bags, bag_format, weights);
  const DistinctIds routes = run_released(kUnbounded, [&] {
    return exchange::route_features(given.tables.tensors, edges, given.features, given.batch);
  });
  return wrap_routes(routes, given.batch.ids, *given.tables.frameworks[0]);
}

/// Returns `work(tables)` as an array of the tables' framework.
template <class Work>
nb::object on_tables(nb::handle tables, const Work& work) {
  const ArrayList given({kOp, "table", tables});
  const Tensor result = run_released(kUnbounded, [&] { return work(given.tensors); });
  return given.frameworks[0]->wrap(result);
}

nb::object make_room(nb::handle tables, const Integers& counts) {
  return on_tables(tables, [&](const auto& all) { return exchange::make_room(all, counts); });
}

nb::object join_rows(nb::handle tables, const Integers& counts, nb::handle room) {
  const Array values = to_array({kOp, "room", room});
  return on_tables(
      tables, [&](const auto& all) { return exchange::join_rows(all, counts, values.tensor); });
}

nb::object pack_grads(nb::handle tables, const Integers& counts,
                      const std::vector<TableGrad>& grads) {
  return on_tables(tables,
                   [&](const auto& all) { return exchange::pack_grads(all, counts, grads); });
}

nb::object gather_rows(nb::handle tables, const Integers& counts, nb::handle ids) {
  const Array asked = to_array({kOp, "ids", ids});
  return on_tables(
      tables, [&](const auto& all) { return exchange::gather_rows(all, counts, asked.tensor); });
}

std::vector<TableGrad> unpack_grads(nb::handle tables, const Integers& counts, nb::handle ids,
                                    nb::handle values,
                                    const std::vector<std::optional<int64_t>>& padding) {
  return exchange::unpack_grads(ArrayList({kOp, "table", tables}).tensors, counts,
                                to_array({kOp, "ids", ids}).owning(),
                                to_array({kOp, "values", values}).owning(), padding);
}

}  // namespace

void bind_exchange(nb::module_& module) {
  module.def("route_ids", route_ids, any("table"), nb::arg("edges"), any("ids"));
  module.def("route_features", route_features, any("tables"), nb::arg("edges"), any("features"),
             any("ids"), any("bags"), any("bag_format"), any("weights"));
  module.def("make_room", make_room, any("tables"), nb::arg("counts"));
  module.def("join_rows", join_rows, any("tables"), nb::arg("counts"), any("room"));
  module.def("pack_grads", pack_grads, any("tables"), nb::arg("counts"), nb::arg("grads"));
  module.def("gather_rows", gather_rows, any("tables"), nb::arg("counts"), any("ids"));
  module.def("unpack_grads", unpack_grads, any("tables"), nb::arg("counts"), any("ids"),
             any("values"), nb::arg("padding"));
}

}  // namespace rowkit::python

// A rank's work in sharded training, for the PyTorch front end.
#include "ops/exchange.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "pooling.h"

namespace rowkit::python {
namespace {

constexpr std::string_view kOp = "sharded lookup";

using Integers = std::vector<int64_t>;

/// The rows and the words of each part.
using Counts = std::pair<Integers, Integers>;

nb::tuple wrap(const exchange::Request& request, const Framework& framework) {
  const auto or_none = [&](const std::optional<Tensor>& tensor) {
    return tensor ? framework.wrap(*tensor) : nb::none();
  };
  return nb::make_tuple(
      framework.wrap(request.words), Counts{request.counts.rows, request.counts.words},
      framework.wrap(request.positions), or_none(request.offsets), or_none(request.weights));
}

nb::tuple route_ids(nb::handle table, const Integers& edges, nb::handle ids) {
  const Array shard = to_array({"lookup", "table", table});
  const Array given = to_array({"lookup", "ids", ids});
  const exchange::Request request = run_released(
      kUnbounded, [&] { return exchange::route_ids(shard.tensor, edges, given.tensor); });
  return wrap(request, *shard.framework);
}

nb::tuple route_features(nb::handle tables, const std::vector<Integers>& edges, nb::handle features,
                         nb::handle ids, nb::handle bags, nb::handle bag_format, nb::handle weights,
                         bool only_rows) {
  const ManyTables given("pooled_lookup", tables, features, ids, bags, bag_format, weights);
  const exchange::Request request = run_released(kUnbounded, [&] {
    return exchange::route_features(given.tables.tensors, edges, given.features, given.batch,
                                    only_rows);
  });
  return wrap(request, *given.tables.frameworks[0]);
}

/// Returns `work(tables)` as an array of the tables' framework.
template <class Work>
nb::object on_tables(nb::handle tables, const Work& work) {
  const ArrayList given({kOp, "table", tables});
  const Tensor result = run_released(kUnbounded, [&] { return work(given.tensors); });
  return given.frameworks[0]->wrap(result);
}

nb::object make_room(nb::handle tables, const Counts& counts) {
  return on_tables(tables, [&](const auto& all) {
    return exchange::make_room(all, {counts.first, counts.second});
  });
}

nb::object join_rows(nb::handle tables, const Counts& counts, nb::handle room) {
  const Array values = to_array({kOp, "room", room});
  return on_tables(tables, [&](const auto& all) {
    return exchange::join_rows(all, {counts.first, counts.second}, values.tensor);
  });
}

nb::object pack_grads(nb::handle tables, const Counts& counts,
                      const std::vector<TableGrad>& grads) {
  return on_tables(tables, [&](const auto& all) {
    return exchange::pack_grads(all, {counts.first, counts.second}, grads);
  });
}

nb::object answer(nb::handle tables, const Counts& counts, nb::handle words) {
  const Array asked = to_array({kOp, "words", words});
  return on_tables(tables, [&](const auto& all) {
    return exchange::answer(all, {counts.first, counts.second}, asked.tensor);
  });
}

std::vector<TableGrad> unpack_grads(nb::handle tables, const Counts& counts, nb::handle words,
                                    nb::handle values,
                                    const std::vector<std::optional<int64_t>>& padding) {
  return exchange::unpack_grads(ArrayList({kOp, "table", tables}).tensors,
                                {counts.first, counts.second},
                                to_array({kOp, "words", words}).owning(),
                                to_array({kOp, "values", values}).owning(), padding);
}

}  // namespace

void bind_exchange(nb::module_& module) {
  module.def("route_ids", route_ids, any("table"), nb::arg("edges"), any("ids"));
  module.def("route_features", route_features, any("tables"), nb::arg("edges"), any("features"),
             any("ids"), any("bags"), any("bag_format"), any("weights"), nb::arg("only_rows"));
  module.def("make_room", make_room, any("tables"), nb::arg("counts"));
  module.def("join_rows", join_rows, any("tables"), nb::arg("counts"), any("room"));
  module.def("pack_grads", pack_grads, any("tables"), nb::arg("counts"), nb::arg("grads"));
  module.def("answer", answer, any("tables"), nb::arg("counts"), any("words"));
  module.def("unpack_grads", unpack_grads, any("tables"), nb::arg("counts"), any("words"),
             any("values"), nb::arg("padding"));
}

}  // namespace rowkit::python

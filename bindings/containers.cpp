#include "containers.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "frameworks.h"

namespace rowkit::python {
namespace {

void construct_sparse(PySparseRows* self, nb::handle rows, nb::handle values, nb::handle height) {
  const Array given_values = to_array({"SparseRows", "values", values});
  const Array given_rows = to_ids({"SparseRows", "rows", rows}, given_values.tensor.device());
  const int64_t given_height = to_integer({"SparseRows", "height", height});
  new (self) PySparseRows{
      run_released(
          product(given_rows.tensor.size(), 1),
          [&] { return SparseRows(given_rows.tensor, given_values.tensor, given_height); }),
      given_values.object, given_values.framework};
}

/// Only NumPy can mark an array read-only, so other frameworks get a copy.
nb::object rows_of(const PySparseRows& self) {
  const Tensor& rows = self.keys.rows();
  return self.framework->wrap(self.framework == &numpy_framework() ? rows : rows.clone());
}

PySparseRows merged(const PySparseRows& self) {
  const SparseRows sparse = self.view("SparseRows.merged");
  return PySparseRows::wrap(
      run_released(product(sparse.values().size(), 1), [&] { return sparse.merged(); }),
      *self.framework);
}

nb::object to_dense(const PySparseRows& self) {
  const SparseRows sparse = self.view("SparseRows.to_dense");
  const double elements = product(std::max(sparse.height(), sparse.rows().size()), sparse.width());
  return self.framework->wrap(run_released(elements, [&] { return sparse.to_dense(); }));
}

nb::handle values_of(nb::handle table) {
  const auto* keyed = framework_of(table) != nullptr ? nullptr : instance_of<PySparseRows>(table);
  return keyed != nullptr ? nb::handle(keyed->values) : table;
}

/// An empty NumPy array if there is none.
Array first_array(std::string_view op, nb::handle ids, std::initializer_list<nb::handle> later) {
  if (framework_of(ids) != nullptr) return to_array({op, "ids", ids});
  for (const nb::handle object : later) {
    if (framework_of(object) != nullptr) return to_array({op, "an array", object});
  }
  return {{}, &numpy_framework(), {}};
}

void construct_ragged(PyRagged* self, nb::handle values, nb::handle lod) {
  const Argument levels{"Ragged", "lod", lod};
  Lod offsets;
  for (const nb::handle level : to_list(levels, "a list of lists of offsets")) {
    offsets.emplace_back();
    for (const nb::handle offset : to_list(levels.with(level), "a list of lists of offsets")) {
      offsets.back().push_back(to_integer(levels.with(offset)));
    }
  }
  const Array array = to_ids({"Ragged", "values", values});
  new (self) PyRagged{array.object, Ragged(array.tensor, std::move(offsets)).lod()};
}

}  // namespace

PySparseRows PySparseRows::wrap(const SparseRows& result, const Framework& framework) {
  nb::object values = framework.wrap(result.values());
  const Framework* made = framework_of(values);
  return {result, std::move(values), made};
}

SparseRows PySparseRows::view(std::string_view op) const {
  return keys.with_values(framework->view({op, "values", values}));
}

TableArgument::TableArgument(std::string_view op, nb::handle table, nb::handle ids,
                             std::initializer_list<nb::handle> later)
    : remote_(is_numpy_array(table) ? nullptr : instance_of<RemoteTable>(table)),
      first_(remote_ != nullptr ? first_array(op, ids, later)
                                : to_array({op, "table", values_of(table)})),
      ids_(to_ids({op, "ids", ids}, device())) {
  if (!first_.object.is(table) && nb::isinstance<PySparseRows>(table))
    keyed_ = nb::cast<const PySparseRows&>(table).keys.with_values(first_.tensor);
}

Table TableArgument::view() const {
  if (remote_ != nullptr) return *remote_;
  return keyed_ ? Table(*keyed_) : Table(first_.tensor);
}

double TableArgument::elements_in(int64_t rows) const {
  if (remote_ != nullptr) return kUnbounded;
  return product(rows, first_.tensor.rank() == 0 ? 1 : first_.tensor.shape().back());
}

void bind_containers(nb::module_& module) {
  nb::class_<PySparseRows>(module, "SparseRows", collected<PySparseRows, &PySparseRows::values>(),
                           "A [height, D] array of which only `rows` are stored. Repeats add up.")
      .def("__init__", construct_sparse, any("rows"), any("values"), any("height"))
      .def_prop_ro("rows", rows_of, "The row numbers, as int64. They cannot be changed.")
      .def_ro("values", &PySparseRows::values)
      .def_prop_ro("height", [](const PySparseRows& self) { return self.keys.height(); })
      .def("merged", merged, "The same array with ascending, unique rows.")
      .def("to_dense", to_dense)
      .def("__reduce__",
           [](const PySparseRows& self) {
             return nb::make_tuple(nb::type<PySparseRows>(),
                                   nb::make_tuple(rows_of(self), self.values, self.keys.height()));
           })
      .def("__repr__", [](const PySparseRows& self) {
        return message("<SparseRows: ", self.keys.rows().size(), " rows of a (", self.keys.height(),
                       ", ", self.keys.width(), ") ", self.keys.values().dtype(), " array>");
      });

  nb::class_<PyRagged>(module, "Ragged", collected<PyRagged, &PyRagged::values>(),
                       "An array whose dimension 0 is cut into sequences by levels of offsets.")
      .def("__init__", construct_ragged, any("values"), any("lod"))
      .def_ro("values", &PyRagged::values)
      .def_ro("lod", &PyRagged::lod)
      .def("__reduce__", [](const PyRagged& self) {
        return nb::make_tuple(nb::type<PyRagged>(), nb::make_tuple(self.values, self.lod));
      });
}

}  // namespace rowkit::python

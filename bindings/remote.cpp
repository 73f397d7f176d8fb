#include "rowkit/remote.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "frameworks.h"

namespace rowkit::python {
namespace {

/// Empty for None.
std::filesystem::path to_path(const Argument& argument) {
  std::filesystem::path path;
  if (!argument.object.is_none() && !nb::try_cast(argument.object, path))
    argument.fail_type("the path of a PEM file");
  return path;
}

RemoteOptions to_options(std::string_view op, nb::handle timeout, nb::handle ca, nb::handle cert,
                         nb::handle key) {
  RemoteOptions options{std::chrono::duration<double>(to_real({op, "timeout", timeout}))};
  if (!ca.is_none() || !cert.is_none() || !key.is_none()) {
    options.tls = {to_path({op, "tls_ca", ca}), to_path({op, "tls_cert", cert}),
                   to_path({op, "tls_key", key})};
  }
  return options;
}

void construct(RemoteTable* self, nb::handle endpoints, nb::handle name, nb::handle timeout,
               nb::handle ca, nb::handle cert, nb::handle key) {
  constexpr std::string_view kOp = "RemoteTable";
  const Argument given{kOp, "endpoints", endpoints};
  std::vector<std::string> list;
  if (nb::isinstance<nb::str>(endpoints)) {
    list.push_back(to_name(given));
  } else {
    for (const nb::handle item : to_list(given, "a list of 'host:port'"))
      list.push_back(to_name(given.with(item)));
  }
  const std::string table = to_name({kOp, "name", name});
  const RemoteOptions options = to_options(kOp, timeout, ca, cert, key);
  run_released(kUnbounded, [&] { new (self) RemoteTable(list, table, options); });
}

/// The copy connects for itself, and reads the TLS files itself.
nb::tuple reduce(const RemoteTable& self) {
  nb::dict keywords;
  keywords["timeout"] = self.options().timeout.count();
  if (const auto& tls = self.options().tls) {
    keywords["tls_ca"] = tls->ca;
    keywords["tls_cert"] = tls->cert;
    keywords["tls_key"] = tls->key;
  }
  const nb::object partial = nb::module_::import_("functools").attr("partial");
  return nb::make_tuple(partial(nb::type<RemoteTable>(), **keywords),
                        nb::make_tuple(self.endpoints(), self.name()));
}

void py_set_epmap_options(nb::handle timeout, nb::handle ca, nb::handle cert, nb::handle key) {
  set_epmap_options(to_options("set_epmap_options", timeout, ca, cert, key));
}

}  // namespace

void bind_remote(nb::module_& module) {
  const nb::exception<RemoteError> remote_error(module, "RemoteError", PyExc_ConnectionError);
  const double timeout = RemoteOptions{}.timeout.count();

  nb::class_<RemoteTable>(module, "RemoteTable",
                          "A table whose rows rowkit-serve processes hold, for the lookups.")
      .def("__init__", construct, any("endpoints"), any("name"), any("timeout") = timeout,
           nb::kw_only(), optional("tls_ca"), optional("tls_cert"), optional("tls_key"))
      .def_prop_ro("endpoints", &RemoteTable::endpoints, "In the order of their rows.")
      .def_prop_ro("name", &RemoteTable::name)
      .def_prop_ro("height", &RemoteTable::height)
      .def_prop_ro("width", &RemoteTable::width)
      .def_prop_ro(
          "shape",
          [](const RemoteTable& self) { return nb::make_tuple(self.height(), self.width()); })
      .def_prop_ro("dtype", [](const RemoteTable& self) { return numpy_dtype(self.dtype()); })
      .def("__reduce__", reduce)
      .def("__repr__", [](const RemoteTable& self) {
        return message("<RemoteTable: '", self.name(), "', (", self.height(), ", ", self.width(),
                       ") ", self.dtype(), ", on ", joined(self.endpoints()), '>');
      });

  module.def("set_epmap_options", py_set_epmap_options, any("timeout") = timeout, nb::kw_only(),
             optional("tls_ca"), optional("tls_cert"), optional("tls_key"),
             "How run_op reaches the servers of an epmap, from now on.");
}

}  // namespace rowkit::python

#include "bindings.h"
#include "frameworks.h"

namespace rowkit::python {
namespace {

void translate(const std::exception_ptr& thrown, void* /*context*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const IndexError& error) {
    PyErr_SetString(PyExc_IndexError, error.what());
  } catch (const TypeError& error) {
    PyErr_SetString(PyExc_TypeError, error.what());
  } catch (const ValueError& error) {
    PyErr_SetString(PyExc_ValueError, error.what());
  } catch (const MemoryError& error) {
    PyErr_SetString(PyExc_MemoryError, error.what());
  }
}

}  // namespace
}  // namespace rowkit::python

NB_MODULE(_core, module) {
  using namespace rowkit::python;
  import_numpy();
  // Objects that a program still holds at exit are not leaks.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate);
  const nb::exception<rowkit::DeviceError> device_error(module, "DeviceError", PyExc_RuntimeError);
  module.attr("__version__") = ROWKIT_VERSION;
  bind_containers(module);
  bind_device_arrays(module);
  bind_operators(module);
  bind_optimizers(module);
  bind_table_grads(module);
  bind_exchange(module);
  bind_pooled(module);
  bind_registry(module);
  bind_remote(module);
  bind_runtime(module);
}

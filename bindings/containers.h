// SparseRows and Ragged as Python holds them. Each keeps the caller's own array of values and reads
// it anew for each call, since a framework may move an array's memory at any time.
#pragma once

#include "arrays.h"
#include "rowkit/lookup.h"
#include "rowkit/ragged.h"
#include "rowkit/remote.h"
#include "rowkit/sparse_rows.h"

namespace rowkit::python {

struct PySparseRows {
  /// Only its rows and height count.
  SparseRows keys;
  nb::object values;
  const Framework* framework;

  static PySparseRows wrap(const SparseRows& result, const Framework& framework);
  SparseRows view(std::string_view op) const;
};

struct PyRagged {
  nb::object values;
  Lod lod;
};

/// An argument that is an array, a SparseRows or a RemoteTable, and the ids into it.
class TableArgument {
 public:
  /// `later` are the call's other arguments that may be arrays.
  TableArgument(std::string_view op, nb::handle table, nb::handle ids,
                std::initializer_list<nb::handle> later);

  Table view() const;
  const Tensor& ids() const { return ids_.tensor; }
  /// Those of the call's first array, which a RemoteTable is not.
  const Framework& framework() const { return *first_.framework; }
  Device device() const { return first_.tensor.device(); }
  /// How many elements this many rows have, for `run_released`. A RemoteTable is always waited for.
  double elements_in(int64_t rows) const;

 private:
  const RemoteTable* remote_;
  Array first_;
  Array ids_;
  std::optional<SparseRows> keyed_;
};

/// Shows the garbage collector the array that a T holds, since that array may refer back to it.
template <class T, nb::object T::* kArray>
nb::type_slots collected() {
  const traverseproc traverse = [](PyObject* self, visitproc visit, void* arg) {
    Py_VISIT(Py_TYPE(self));
    if (nb::inst_ready(self)) Py_VISIT((nb::inst_ptr<T>(self)->*kArray).ptr());
    return 0;
  };
  static const std::array<PyType_Slot, 2> slots{
      {{Py_tp_traverse, reinterpret_cast<void*>(traverse)}, {}}};
  return {slots.data()};
}

/// Null if the object is not a T.
template <class T>
const T* instance_of(nb::handle object) {
  return nb::isinstance<T>(object) ? &nb::cast<const T&>(object) : nullptr;
}

}  // namespace rowkit::python

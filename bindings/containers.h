// SparseRows and Ragged as Python holds them. Each keeps the caller's own array of values and reads
// it anew for each call, since a framework may move an array's memory at any time.
#pragma once

#include "arrays.h"
#include "rowkit/ragged.h"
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

/// Null if the object is not a T.
template <class T>
const T* instance_of(nb::handle object) {
  return nb::isinstance<T>(object) ? &nb::cast<const T&>(object) : nullptr;
}

}  // namespace rowkit::python

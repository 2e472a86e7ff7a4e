// What the Python halves of the back ends need from the core.
#include <nanobind/nanobind.h>

#include "base/values.h"
#include "numpy/arrays.h"

namespace nb = nanobind;

namespace legato::python {

void bind_memory(nb::module_& core);

void bind_backends(nb::module_& module) {
  bind_memory(module);
  module.def(
      "same_value", [](nb::handle expected, nb::handle actual) { return same_value(expected.ptr(), actual.ptr()); },
      nb::arg("expected").none(), nb::arg("actual").none());
  module.def("same_numpy_dtype",
             [](nb::handle one, nb::handle other) { return numpy::is_same_dtype(one.ptr(), other.ptr()); });
  module.def("pack", [](const nb::type_object& type, const nb::args& items) {
    PyTypeObject* kind = as_type(type.ptr());
    const bool is_sequence = derives_from(kind, &PyTuple_Type) || derives_from(kind, &PyList_Type);
    if (!is_sequence && (kind != &PySlice_Type || items.size() != 3)) throw nb::type_error("cannot pack that");
    return nb::steal(pack(kind, items_of(items.ptr())).release());
  });
}

}  // namespace legato::python

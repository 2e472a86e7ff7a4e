#include <nanobind/nanobind.h>

namespace legato::python {

void bind_native(nanobind::module_&) {}

}  // namespace legato::python

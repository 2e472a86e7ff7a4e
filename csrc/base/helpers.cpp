#include "base/helpers.h"

namespace legato {
namespace {

PyObject* helpers = nullptr;

}  // namespace

void set_helpers(PyObject* names) { helpers = checked(PyDict_Copy(names)).release(); }

PyObject* helper(const char* name) {
  PyObject* found = helpers != nullptr ? PyDict_GetItemString(helpers, name) : nullptr;
  if (found == nullptr) throw_error(PyExc_SystemError, "a bug in Legato: there is no helper called %s", name);
  return found;
}

PyObject* done() {
  static PyObject* const sentinel = PyObject_CallNoArgs(as_object(&PyBaseObject_Type));
  return sentinel;
}

}  // namespace legato

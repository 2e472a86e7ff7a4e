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
  // Of a type of its own, so that no guard on another object's type lets it pass.
  static PyObject* const sentinel = [] {
    static PyType_Slot slots[] = {{}};
    static PyType_Spec type = {"legato.done", sizeof(PyObject), 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_IMMUTABLETYPE,
                               slots};
    return call(checked(PyType_FromSpec(&type)).get(), {}).release();
  }();
  return sentinel;
}

}  // namespace legato

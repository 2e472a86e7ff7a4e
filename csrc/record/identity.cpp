#include "record/identity.h"

#include "adapter/registry.h"
#include "base/values.h"
#include "bytecode/code.h"

namespace legato::record {

PyObject* descriptor_of(PyObject* bound, PyTypeObject* owner, const PyTypeObject* kind) {
  const PyMethodDef* definition = reinterpret_cast<PyCFunctionObject*>(bound)->m_ml;
  const Ref name = checked(PyUnicode_InternFromString(definition->ml_name));
  // By the classes in order, since `super()` may have passed over an override.
  for (PyObject* base : items_of(owner->tp_mro)) {
    PyObject* method = _PyType_Lookup(as_type(base), name.get());
    if (method == nullptr) return nullptr;
    if (Py_TYPE(method) == kind && reinterpret_cast<PyMethodDescrObject*>(method)->d_method == definition)
      return method;
  }
  return nullptr;
}

PyObject* unbound_method(PyObject* callable) {
  PyObject* self = PyCFunction_Check(callable) ? reinterpret_cast<PyCFunctionObject*>(callable)->m_self : nullptr;
  if (self == nullptr || PyModule_Check(self) || PyCapsule_CheckExact(self)) return nullptr;
  return descriptor_of(callable, Py_TYPE(self), &PyMethodDescr_Type);
}

bool goes_by_identity(PyObject* object) {
  if (PyType_Check(object)) return true;
  const PyTypeObject* type = Py_TYPE(object);
  if (derives_from(type, &PyModule_Type) || type == &PyCode_Type || type == &PyMethodDescr_Type ||
      type == &PyWrapperDescr_Type || type == &PyClassMethodDescr_Type) {
    return true;
  }
  if (type == &PyGetSetDescr_Type || type == &PyMemberDescr_Type) {
    PyTypeObject* owner = PyDescr_TYPE(object);
    return is_immutable(owner) || adapter::type_info(owner).adapter != nullptr;
  }
  if (derives_from(type, &PyCFunction_Type)) return unbound_method(object) == nullptr;
  if (PyFunction_Check(object)) {
    return PyFunction_GET_CLOSURE(object) == nullptr && bytecode::code_of(PyFunction_GET_CODE(object)).hidden;
  }
  return adapter::type_info(Py_TYPE(object)).sort == adapter::Sort::kFixed;
}

bool is_permanent(PyObject* fixed) {
  if (PyType_Check(fixed)) return is_immutable(as_type(fixed)) || adapter::owner_of(fixed) != nullptr;
  return !PyModule_Check(fixed);
}

}  // namespace legato::record

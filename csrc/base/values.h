// Plain data: immutable objects that hold nothing but other plain data, and so can be compared and kept.
#pragma once

#include "base/object.h"

namespace legato {

// The types whose values can turn dynamic.
inline bool is_scalar(PyObject* object) {
  return PyLong_CheckExact(object) || PyUnicode_CheckExact(object) || PyFloat_CheckExact(object);
}

// A value with no parts: a number, a string, None, a range, an instance of a registered value type.
bool is_atom(PyObject* object);

// `equal` is a C function that compares two instances, or None for `==`.
void add_value_type(PyTypeObject* type, PyObject* equal);
bool is_value_type(PyTypeObject* type);

// A C subclass of tuple or list that is as plain as its base.
void add_sequence_type(PyTypeObject* type);
bool is_plain_sequence(PyObject* object);

// Such a sequence, an exact tuple or list, or a slice.
inline bool has_parts(PyObject* object) { return is_plain_sequence(object) || PySlice_Check(object); }
// An exact set that holds only strings, as a framework's lists of ops do.
bool is_set_of_names(PyObject* object);

// Equal by type and bits, through tuples, lists and slices: 1 is not 1.0, 0.0 is not -0.0, and NaN is itself.
// `expected` is plain data, `actual` may be anything. Never sets an error.
bool same_value(PyObject* expected, PyObject* actual);

// Calls `callee`, or reads through it if it is the descriptor of a C attribute. Null with an error set if that fails.
inline PyObject* invoke(PyObject* callee, Args args, PyObject* keywords) {
  if (Py_IS_TYPE(callee, &PyGetSetDescr_Type) || Py_IS_TYPE(callee, &PyMemberDescr_Type)) {
    return Py_TYPE(callee)->tp_descr_get(callee, args[0], nullptr);
  }
  // The operators and most reads of state, without the three calls that would lead to them.
  if (keywords == nullptr && PyCFunction_CheckExact(callee)) {
    const auto& function = *reinterpret_cast<PyCFunctionObject*>(callee);
    const PyMethodDef& method = *function.m_ml;
    if (method.ml_flags == METH_NOARGS && args.empty()) return method.ml_meth(function.m_self, nullptr);
    if (method.ml_flags == METH_FASTCALL) {
      using Fast = PyObject* (*)(PyObject*, PyObject* const*, Py_ssize_t);
      return reinterpret_cast<Fast>(reinterpret_cast<void*>(method.ml_meth))(function.m_self, args.data(),
                                                                             std::ssize(args));
    }
  }
  const size_t named = keywords != nullptr ? PyTuple_GET_SIZE(keywords) : 0;
  return PyObject_Vectorcall(callee, args.data(), args.size() - named, keywords);
}

inline Ref tuple_from(PyObject* iterable) { return checked(PySequence_Tuple(iterable)); }

// Types that C defines cannot change, so nothing that is read from one needs a guard.
inline bool is_immutable(PyTypeObject* type) { return PyType_HasFeature(type, Py_TPFLAGS_IMMUTABLETYPE) != 0; }

// For a base that C defines. It is several times as fast as `PyType_IsSubtype`, above all where the answer is no.
inline bool derives_from(const PyTypeObject* type, const PyTypeObject* base) {
  while (type != nullptr && type != base) type = type->tp_base;
  return type != nullptr;
}

// The first object that `object` holds and of which `wanted` is true, or null.
PyObject* first_held(PyObject* object, bool (*wanted)(PyObject*));

// A new tuple, list or slice, or an instance of a subtype.
Ref pack(PyTypeObject* type, Args items);
// The items of a tuple or a list, or a slice's three.
Args parts_of(PyObject* object);

inline PyObject*& field_at(PyObject* object, Py_ssize_t offset) {
  return *reinterpret_cast<PyObject**>(reinterpret_cast<char*>(object) + offset);
}

}  // namespace legato

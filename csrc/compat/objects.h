// What the C API does not tell about CPython's objects.
#pragma once

#include <cstdint>

#include "base/object.h"

namespace legato::compat {

// An equal int, float or string at an address of its own. Null for the empty string, of which there is only one.
Ref unshared_copy(PyObject* scalar);

// The address of a word that changes whenever the object does, and is never the same for two objects. Null if this
// Python, or this object, has none.
const void* dict_stamp(PyObject* dict);
const void* type_stamp(PyTypeObject* type);

// Where an object keeps its `__dict__`, once it has one. Null if that cannot be told.
PyObject** dict_place(PyObject* object);

// `object.__dict__ = dict`, whatever its class overrides.
void set_dict(PyObject* object, PyObject* dict);

// The dict behind a class's `__dict__`.
PyObject* dict_of_type(PyTypeObject* type);

// The offsets of the objects that a function holds in this Python, but not in 3.11.
std::span<const size_t> newer_function_fields();

// Since 3.15 a module's name may stand for an import that its first use carries out. `value` may be null.
bool is_lazy_import(PyObject* value);
bool has_lazy_submodule(PyObject* module, PyObject* name);
// For a global that is a lazy import: carries it out, and rebinds the name.
Ref load_lazy_global(const PyFunctionObject& function, PyObject* name);

// A `frozendict` (since 3.15), or a subclass.
bool is_frozen_dict(PyTypeObject* type);

// Since 3.14 a real operand is no longer made complex first, which shows in the signs of zeros.
inline constexpr bool kMixesRealWithComplex = PY_MINOR_VERSION >= 14;

// The next number that an `enumerate` gives.
Py_ssize_t& enumerate_count(PyObject* enumerate);

// Copies an object that is plain data, but for the references that it shows to the collector. Such are a scalar of an
// array library, and an iterator over a dict, an OrderedDict, a set or a deque.
Ref bytewise_copy(PyObject* object);

// What a `functools.lru_cache` holds for these arguments, or null. It changes nothing.
Ref peek_lru_cache(PyObject* wrapper, Args args, PyObject* keywords);

}  // namespace legato::compat

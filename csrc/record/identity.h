// The objects that guards know by their identity, and the C methods that only seem to have one.
#pragma once

#include "base/object.h"

namespace legato::record {

// A class, a module, a C function or the like: guards know it by its identity, whatever path leads to it.
bool goes_by_identity(PyObject* object);
// Whether a graph or a guard may keep such an object alive. It may not keep a class of the user's, nor a module.
bool is_permanent(PyObject* fixed);
// The descriptor of this kind, in `owner` or a base, that a bound C method came from; or null.
PyObject* descriptor_of(PyObject* bound, PyTypeObject* owner, const PyTypeObject* kind);
// A C method that is bound to an object, as the method in its class; else null.
PyObject* unbound_method(PyObject* callable);

}  // namespace legato::record

// The callables that lowered code and the recorder use by name: builtins, intrinsics and the prelude's functions.
#pragma once

#include "base/object.h"

namespace legato {

// Called once, on import. The objects are never freed.
void set_helpers(PyObject* names);
PyObject* helper(const char* name);

#define LEGATO_HELPER(name)                                \
  ([]() -> PyObject* {                                     \
    static PyObject* const found = ::legato::helper(name); \
    return found;                                          \
  }())

// The items of a list, a tuple, a set or a deque, or the keys of a dict, as a tuple. No override of its class runs.
inline Ref contents_of(PyObject* container) { return call(LEGATO_HELPER("contents_of"), {container}); }

// What an iterator gives in place of raising StopIteration, and a look-up in place of raising KeyError.
PyObject* done();

}  // namespace legato

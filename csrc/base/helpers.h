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

// What an iterator gives in place of raising StopIteration, and a look-up in place of raising KeyError.
PyObject* done();

}  // namespace legato

// Outside objects whose death runs Python. A recording holds them, so it must end where the program lets one go.
#pragma once

#include "base/object.h"

namespace legato::interp {

// It has a finalizer or is a generator; or it is an iterator, such as an `enumerate`, around one of the user's.
bool is_finalizable(PyObject* object);
// The same, but for the generators of Legato's own that stand in for iterators.
bool is_users_finalizable(PyObject* object);
// Whether its death would run any of the user's code now.
bool runs_code_on_death(PyObject* finalizable);

}  // namespace legato::interp

// Functions that lowered code and the prelude call where Python has no builtin for the job.
//
// These are the plain versions, which just do it. The recorder has an emulator or a table row for each.
#pragma once

#include "base/object.h"

namespace legato::interp {

// Adds them to a module. `_core/intrinsics.pyi` says what each does.
void add_intrinsics(PyObject* module);

// How many calls of `call_disabled` this thread is in.
inline thread_local size_t disabled_calls = 0;

// A frame that runs a class body, with `names` as its namespace. Null if the function takes arguments.
Ref class_body_frame(PyObject* function, PyObject* names);

// An iterator over a builtin container that has no index, so that `peek` takes time in proportion to how far it looks.
bool walks_in_steps(PyObject* iterator);

}  // namespace legato::interp

// Generators that the interpreter made, as CPython's code sees them.
#pragma once

#include "interp/frame.h"

namespace legato::interp {

void add_generator_behaviour(PyTypeObject& type);

// Raises what CPython does for a generator that cannot be resumed so. False if it is finished, and nothing is thrown.
bool check_resumable(PyObject* generator, PyObject* value, bool throwing);

// Runs it to its next `yield`, and gives the value or `done()`.
Ref resume(PyObject* generator, PyObject* value, bool throwing);

// As its finalizer does: an exception is only reported.
void close_dropped(PyObject* generator);

// Whether closing it now would run any of its code.
bool has_pending_cleanup(PyObject* generator);
// Whether it would run none of the user's.
inline bool closes_silently(PyObject* generator) {
  return as_frame(generator).code->hidden || !has_pending_cleanup(generator);
}

// It is suspended in a `yield from`.
bool is_delegating(PyObject* generator);

// How many are alive in the process.
inline size_t generator_count = 0;

}  // namespace legato::interp

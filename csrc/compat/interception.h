// Taking over the calls of a Python function, with no change to it that Python can see: only its `vectorcall` differs.
//
// From 3.12 on CPython always heeds that field, and reports each new function. 3.11 heeds it on a call from Python to
// Python only while there is a frame hook, which also shows the new functions. That hook slows every call a little, so
// it is only set for as long as it costs a small share of the time.
#pragma once

#include "base/object.h"

namespace legato::compat {

struct Interceptor {
  vectorcallfunc call;
  // Whether to intercept a new function with this code, from its first call on. It runs no Python.
  bool (*wants)(PyCodeObject* code) noexcept;
};

void start_intercepting(Interceptor interceptor);
// No further function is intercepted by itself.
void stop_intercepting();

void intercept(PyObject* function);
void release(PyObject* function);

// For good, has C code that calls this function go through `entry`. An interceptor still comes first.
void route_calls(PyObject* function, vectorcallfunc entry);

// Calls a Python function as if it were not intercepted.
PyObject* call_plainly(PyObject* function, PyObject* const* args, size_t flagged_count, PyObject* keywords);

// An intercepted call has ended at `now`. `earned` is the time that the frame hook may cost because of it.
void after_interception(int64_t now, int64_t earned);

// Whether calls are nested so deep that no further ones should go through C: the program's own limit on recursion does
// not allow for that stack.
bool is_stack_deep();

// The code of the innermost running frame, or null.
const PyCodeObject* running_code();

// A word that each code object keeps for its owner. `free` gets it, unless it is null, when the code object dies.
class CodeNotes {
 public:
  explicit CodeNotes(freefunc free);

  void* get(PyCodeObject* code) const noexcept;
  bool set(PyCodeObject* code, void* note) const noexcept;

 private:
  Py_ssize_t index_;
};

}  // namespace legato::compat

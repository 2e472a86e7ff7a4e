// Living beside signal handlers and other threads, and within a thread's stack.
#pragma once

#include "base/object.h"

namespace legato {

// How many threads have a postponed error.
inline int postponed_errors = 0;

// For code that cannot raise: keeps the error for this thread's next `check_signals`.
void postpone(Ref error) noexcept;
// Makes it the current error, and gives false, if this thread has one.
bool raise_postponed() noexcept;

// Runs pending signal handlers. False, with an error set, if one raised now or earlier.
inline bool check_signals() noexcept {
  return PyErr_CheckSignals() == 0 && (postponed_errors == 0 || raise_postponed());
}

// The same, throwing; and now and then it lets other threads have the GIL.
void poll();

bool has_other_threads();

// Whether so little of this thread's C stack is left that no more should be nested on it.
bool is_stack_low();
inline void require_stack() {
  if (is_stack_low()) throw_error(PyExc_RecursionError, "maximum recursion depth exceeded: the thread's stack is full");
}

}  // namespace legato

// Living beside signal handlers and other threads, and within a thread's stack.
#pragma once

#include "base/object.h"

namespace legato {

// How many threads have a postponed error.
inline int postponed_errors = 0;

// For code that cannot raise: keeps the error for this thread's next look at signals.
void postpone(Ref error) noexcept;
// Makes it the current error, and gives false, if this thread has one.
bool raise_postponed() noexcept;

// Decides for a long-running region whether it may go on. It is current on its thread while the region runs.
class Supervisor : NonCopyable {
 public:
  virtual ~Supervisor() = default;

  // False with an error set.
  virtual bool lets_region_go_on() noexcept = 0;

  static inline thread_local Supervisor* current = nullptr;
};

// Runs pending signal handlers. False, with an error set, if one raised now or earlier.
inline bool run_signal_handlers() noexcept {
  return PyErr_CheckSignals() == 0 && (postponed_errors == 0 || raise_postponed());
}

// For a region, between its kernels. False, with an error set, if it must stop and change nothing.
inline bool check_signals() noexcept {
  return Supervisor::current != nullptr ? Supervisor::current->lets_region_go_on() : run_signal_handlers();
}

// Runs pending signal handlers, throwing what they raise; and now and then it lets other threads have the GIL.
// It may be called only where CPython too would let other Python run: after a call, or at a jump back.
void poll();

int count_other_threads();
bool has_other_threads();
// For tests, whose runner has threads of its own: this many other threads do not count. With -1, some always do.
inline int ignored_threads = 0;

// Whether so little of this thread's C stack is left that no more should be nested on it.
bool is_stack_low();
inline void require_stack() {
  if (is_stack_low()) throw_error(PyExc_RecursionError, "maximum recursion depth exceeded: the thread's stack is full");
}

}  // namespace legato

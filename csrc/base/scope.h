// Clean-up that must happen however a scope is left.
#pragma once

#include "base/threads.h"

namespace legato {

template <class Action>
class AtExit : NonCopyable {
 public:
  explicit AtExit(Action action) : action_(std::move(action)) {}
  ~AtExit() { action_(); }

 private:
  Action action_;
};

// Counts as one call against the recursion limit, for C++ that a Python object can lead back into.
class NestedCall : NonCopyable {
 public:
  NestedCall() {
    require_stack();
    if (Py_EnterRecursiveCall("") != 0) throw PythonError{};
  }
  ~NestedCall() { Py_LeaveRecursiveCall(); }
};

}  // namespace legato

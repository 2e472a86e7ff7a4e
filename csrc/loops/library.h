// What the array library says about its functions and its settings.
#pragma once

#include <optional>
#include <string_view>

#include "loops/value.h"

namespace legato::loops::library {

// By the names of `Adapter.loop_functions`. The library must have been imported.
PyObject* function(const char* name);
// Empty for a callable that is not listed.
std::string_view name_of(PyObject* callable);

// The elements that it computes with, for these operands, and then that of its result. Empty if it would raise, or if
// loops do not have one of them.
std::optional<std::vector<Element>> resolve(PyObject* function, Values operands);

// What becomes of floating-point errors, as the thread's settings have it now.
struct ErrorState {
  unsigned flags = 0;       // of `cpu/float_flags.h`: those that are not ignored
  bool may_raise = false;   // one of them may become an exception, or run the user's code
  bool is_unusual = false;  // underflow is not ignored
};
ErrorState error_state();

}  // namespace legato::loops::library

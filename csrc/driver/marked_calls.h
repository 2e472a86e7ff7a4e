// Whether a call lies inside a function that a marker keeps in CPython. Nothing there may run compiled unless the
// program has compiled it itself.
//
// The recorder meets a marker as it follows a call. CPython does not, so where that runs the callers, their frames are
// searched.
#pragma once

#include <cstddef>

namespace legato::driver {

// A place on this thread's stack. By default it is the bottom.
struct StackPlace {
  static StackPlace here();

  const void* frame = nullptr;
  size_t disabled_calls = 0;
};

// Whether a marked function that was called after that place is running. It may run Python.
bool is_in_marked_call(StackPlace since = {});

}  // namespace legato::driver

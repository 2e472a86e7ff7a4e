// Going through the calls on this thread's stack, without making a frame object for any.
#pragma once

#include "base/object.h"

namespace legato::compat {

// All its fields are null beyond the outermost call.
struct RunningCall {
  static RunningCall innermost();
  RunningCall caller() const;
  // Null if it has none.
  PyObject* first_argument() const;

  // Whether the call that it is making would pass an intercepted function's `vectorcall` by, but for a frame hook.
  bool needs_frame_hook() const;

  void* frame = nullptr;
  PyObject* function = nullptr;
  PyCodeObject* code = nullptr;
};

}  // namespace legato::compat

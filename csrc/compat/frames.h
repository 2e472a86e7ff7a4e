// CPython's own frames: proxies for interpreted ones, and a hook that sees every Python function that starts.
#pragma once

#include "base/object.h"
#include "base/small_vector.h"

namespace legato::compat {

struct FrameView {
  PyObject* function;
  PyCodeObject* code;
  int offset;               // of the current bytecode, in bytes
  PyObject* const* locals;  // as CPython lays them out; null for none
  PyObject** names;         // the place of the frame's `locals()` mapping, which a callee may fill; or null
};

// While it lives, the thread's stack seems to hold these frames, the last on top, and to be handling `handled`
// (unless that is null). `sys._getframe`, `locals`, `super()`, `warnings` and `logging` then see the user's code.
class ProxyFrames : NonCopyable {
 public:
  ProxyFrames(std::span<const FrameView> frames, PyObject* handled);
  ~ProxyFrames();

  // Moves the only frame, which has no locals, to another of its bytecodes.
  void move_to(int offset);

 private:
  PyThreadState* thread_;
  std::span<const FrameView> views_;
  SmallVector<void*, 256> memory_;
  _PyErr_StackItem handled_{};
};

// Whether `resume_in_cpython` can go on with this function at the bytecode at `offset`.
bool can_resume(PyObject* function, PyCodeObject* code, int offset);
// Has CPython run the rest of a call from that bytecode. `slots` are the variables and then the stack, as CPython lays
// them out; it takes their references and leaves nulls. Null with an error set if the call raises.
PyObject* resume_in_cpython(PyObject* function, int offset, std::span<PyObject*> slots);

// A generator of CPython's that is suspended at the bytecode at `offset`, which yields or makes the generator. `slots`
// are as above, but stay the caller's.
Ref make_generator(PyObject* function, int offset, bool has_started, Args slots);

// Adds a frame to the traceback of the current error.
void add_traceback(const FrameView& frame);

// True under a debugger or a coverage tool, which must see every line.
bool is_traced();

// Whether something intercepts the Python functions that start, on any thread: Dynamo, SOT or a recording.
bool has_frame_hook();

// How many more calls may nest before RecursionError.
int recursion_room();

// While one lives, `started` is told of each Python function that CPython starts on this thread, unless the
// collector is running. The newest on a thread hides the others.
class FrameWatch : NonCopyable {
 public:
  FrameWatch();
  virtual ~FrameWatch();

  virtual void started(PyCodeObject* code) noexcept = 0;
  // The same for a generator that Legato interprets.
  virtual void resumed(PyObject* generator) noexcept = 0;
  // One of those is dying, with clean-up to run. True if the watch keeps it, to close it itself.
  virtual bool adopts(PyObject* generator) noexcept = 0;
  static FrameWatch* current();

 private:
  FrameWatch* outer_;
};

}  // namespace legato::compat

// The fields of CPython's frames and threads, under the same names in every version.
#pragma once

#include "compat/internals.h"

#if LEGATO_HAS_DECODER
namespace legato::compat {

inline _PyInterpreterFrame*& top_frame(PyThreadState* thread) {
#if PY_MINOR_VERSION <= 12
  return thread->cframe->current_frame;
#else
  return thread->current_frame;
#endif
}

inline int& calls_left(PyThreadState* thread) {
#if PY_MINOR_VERSION == 11
  return thread->recursion_remaining;
#else
  return thread->py_recursion_remaining;
#endif
}

// How a frame holds an object. `hold` takes a new reference, which `let_go` drops; both accept null.
#if PY_MINOR_VERSION <= 13
inline PyObject* hold(PyObject* object) { return Py_XNewRef(object); }
inline void let_go(PyObject* held) { Py_XDECREF(held); }
#else
inline _PyStackRef hold(PyObject* object) {
  return object != nullptr ? PyStackRef_FromPyObjectNew(object) : PyStackRef_NULL;
}
inline void let_go(_PyStackRef held) { PyStackRef_XCLOSE(held); }
#endif

inline PyCodeObject* code_in(_PyInterpreterFrame* frame) {
#if PY_MINOR_VERSION <= 12
  return frame->f_code;
#else
  return _PyFrame_GetCode(frame);
#endif
}

// Makes a zeroed frame run `code` at the code unit `unit`, with its first `used` variables in use. It takes no
// reference to the function or the code.
inline void set_up(_PyInterpreterFrame* frame, PyObject* function, PyCodeObject* code, int unit, int used) {
#if PY_MINOR_VERSION == 11
  frame->f_func = reinterpret_cast<PyFunctionObject*>(function);
  frame->is_entry = true;
#elif PY_MINOR_VERSION <= 13
  frame->f_funcobj = function;
#else
  frame->f_funcobj = PyStackRef_FromPyObjectSteal(function);
#endif

#if PY_MINOR_VERSION <= 12
  frame->f_code = code;
  frame->prev_instr = _PyCode_CODE(code) + unit;
#elif PY_MINOR_VERSION == 13
  frame->f_executable = as_object(code);
  frame->instr_ptr = _PyCode_CODE(code) + unit;
#else
  frame->f_executable = PyStackRef_FromPyObjectSteal(as_object(code));
  frame->instr_ptr = _PyCode_CODE(code) + unit;
#endif

#if PY_MINOR_VERSION <= 13
  frame->stacktop = used;
#else
  frame->stackpointer = frame->localsplus + used;
#endif
}

// Makes `instruction` the next that the frame runs, with this many of its variables and stack slots in use.
inline void go_to(_PyInterpreterFrame* frame, _Py_CODEUNIT* instruction, int used) {
#if PY_MINOR_VERSION <= 12
  frame->prev_instr = instruction - 1;
#else
  frame->instr_ptr = instruction;
#endif

#if PY_MINOR_VERSION <= 13
  frame->stacktop = used;
#else
  frame->stackpointer = frame->localsplus + used;
#endif
}

// How many of its variables and stack slots are in use, in a frame that is not running.
inline int slots_in_use(const _PyInterpreterFrame* frame) {
#if PY_MINOR_VERSION <= 13
  return frame->stacktop;
#else
  return static_cast<int>(frame->stackpointer - frame->localsplus);
#endif
}

// After `copy` was filled with the bytes of `frame`.
inline void finish_move([[maybe_unused]] _PyInterpreterFrame* copy, [[maybe_unused]] _PyInterpreterFrame* frame) {
#if PY_MINOR_VERSION >= 14
  copy->stackpointer = copy->localsplus + (frame->stackpointer - frame->localsplus);
#endif
}

}  // namespace legato::compat
#endif

#include "compat/running_calls.h"

#include "compat/frame_layout.h"

#if PY_MINOR_VERSION == 11
#include <opcode.h>
#endif

namespace legato::compat {

#if LEGATO_HAS_DECODER
namespace {

#if PY_MINOR_VERSION <= 13
PyObject* object_in(PyObject* held) { return held; }
#else
PyObject* object_in(_PyStackRef held) { return PyStackRef_IsNull(held) ? nullptr : PyStackRef_AsPyObjectBorrow(held); }
#endif

RunningCall call_from(_PyInterpreterFrame* frame) {
  for (; frame != nullptr; frame = frame->previous) {
    if (_PyFrame_IsIncomplete(frame)) continue;
#if PY_MINOR_VERSION == 11
    PyObject* function = as_object(frame->f_func);
#else
    PyObject* function = object_in(frame->f_funcobj);
#endif
    if (function != nullptr && PyFunction_Check(function)) return {frame, function, code_in(frame)};
  }
  return {};
}

}  // namespace

RunningCall RunningCall::innermost() { return call_from(top_frame(PyThreadState_Get())); }

RunningCall RunningCall::caller() const { return call_from(static_cast<_PyInterpreterFrame*>(frame)->previous); }

PyObject* RunningCall::first_argument() const {
  PyObject* first =
      code->co_argcount > 0 ? object_in(static_cast<_PyInterpreterFrame*>(frame)->localsplus[0]) : nullptr;
  return first != nullptr && PyCell_Check(first) ? PyCell_GET(first) : first;
}

bool RunningCall::needs_frame_hook() const {
#if PY_MINOR_VERSION == 11
  return frame != nullptr && _Py_OPCODE(*static_cast<_PyInterpreterFrame*>(frame)->prev_instr) != CALL_FUNCTION_EX;
#else
  return false;
#endif
}

#else  // Nothing is interpreted, so none is reached.

RunningCall RunningCall::innermost() { return {}; }
RunningCall RunningCall::caller() const { return {}; }
PyObject* RunningCall::first_argument() const { return nullptr; }
bool RunningCall::needs_frame_hook() const { return false; }

#endif

}  // namespace legato::compat

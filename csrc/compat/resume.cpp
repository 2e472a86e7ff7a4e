// Resuming an interpreted call in a real frame.
//
// CPython exports no way to make a frame. So the function is called with dummy arguments, and an evaluation hook
// rewrites the new frame before its first instruction. CPython then runs it and disposes of it like any other.
#include "compat/frame_layout.h"
#include "compat/frames.h"

#if LEGATO_HAS_DECODER
#include <opcode.h>
#endif

namespace legato::compat {

#if LEGATO_HAS_DECODER
namespace {

// Between the call and the hook nothing else runs, since the collector is off. So one of these serves all threads.
struct Request {
  int unit;
  std::span<PyObject*> slots;
  _PyFrameEvalFunction outer_hook;
  bool was_collecting;
};
const Request* request = nullptr;

void withdraw(PyInterpreterState* interpreter) {
  const Request& made = *std::exchange(request, nullptr);
  _PyInterpreterState_SetEvalFrameFunc(interpreter, made.outer_hook);
  if (made.was_collecting) PyGC_Enable();
}

PyObject* rewrite_and_run(PyThreadState* thread, _PyInterpreterFrame* frame, int throwing) {
  const Request& made = *request;
  PyCodeObject* code = code_in(frame);
  for (int i = 0; i < code->co_nlocalsplus; ++i) let_go(frame->localsplus[i]);
  for (size_t i = 0; i < made.slots.size(); ++i) {
    frame->localsplus[i] = hold(made.slots[i]);
    Py_CLEAR(made.slots[i]);
  }
  go_to(frame, _PyCode_CODE(code) + made.unit, static_cast<int>(made.slots.size()));
  withdraw(thread->interp);
  return _PyEval_EvalFrameDefault(thread, frame, throwing);
}

// The code unit at which the bytecode begins, with the prefixes of its argument.
int first_unit(PyCodeObject* code, int offset) {
  const Ref bytes = checked(PyCode_GetCode(code));
  const auto* opcodes = reinterpret_cast<const uint8_t*>(PyBytes_AS_STRING(bytes.get()));
  while (offset > 0 && opcodes[offset - 2] == EXTENDED_ARG) offset -= 2;
  return offset / 2;
}

}  // namespace

// A profiler would see a return without a call.
bool can_resume(PyObject* function, PyCodeObject* code, int offset) {
  return PyFunction_GET_CODE(function) == as_object(code) && (code->co_flags & CO_OPTIMIZED) != 0 &&
         offset / 2 > code->_co_firsttraceable && PyThreadState_Get()->c_profilefunc == nullptr && !is_traced();
}

PyObject* resume_in_cpython(PyObject* function, int offset, std::span<PyObject*> slots) {
  auto* code = reinterpret_cast<PyCodeObject*>(PyFunction_GET_CODE(function));
  const int parameters = code->co_argcount + code->co_kwonlyargcount;
  const Ref keywords = checked(PyTuple_GetSlice(code->co_localsplusnames, code->co_argcount, parameters));
  SmallVector<PyObject*, 16> dummies;
  for (int i = 0; i < parameters; ++i) dummies.push_back(Py_None);
  PyInterpreterState* interpreter = PyInterpreterState_Get();
  const Request made{first_unit(code, offset), slots, _PyInterpreterState_GetEvalFrameFunc(interpreter),
                     PyGC_Disable() != 0};
  request = &made;
  _PyInterpreterState_SetEvalFrameFunc(interpreter, rewrite_and_run);
  PyObject* result = PyObject_Vectorcall(function, dummies.data(), code->co_argcount, keywords.get());
  if (request == &made) withdraw(interpreter);  // there was no memory for the frame
  return result;
}

#else  // Nothing is interpreted, so neither is reached.

bool can_resume(PyObject*, PyCodeObject*, int) { return false; }
PyObject* resume_in_cpython(PyObject*, int, std::span<PyObject*>) { return nullptr; }

#endif

}  // namespace legato::compat

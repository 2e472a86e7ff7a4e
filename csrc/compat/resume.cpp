// Resuming an interpreted call in a real frame.
//
// CPython exports no way to make a frame. So the function is called with dummy arguments, and an evaluation hook
// rewrites the new frame before its first instruction. CPython then runs it and disposes of it like any other.
#include "compat/frame_layout.h"
#include "compat/frames.h"
#include "compat/interception.h"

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

// With an empty tuple for each parameter, since a generator expression may ask for its iterator at once.
PyObject* call_with_dummies(PyObject* function, PyObject* keywords) {
  const int positional = reinterpret_cast<PyCodeObject*>(PyFunction_GET_CODE(function))->co_argcount;
  const Ref empty = Ref::steal(PyTuple_New(0));  // which is shared, and cannot fail
  SmallVector<PyObject*, 16> dummies;
  for (Py_ssize_t i = 0; i < positional + Py_SIZE(keywords); ++i) dummies.push_back(empty.get());
  return call_plainly(function, dummies.data(), positional, keywords);
}

Ref keyword_only_names(PyCodeObject* code) {
  return checked(
      PyTuple_GetSlice(code->co_localsplusnames, code->co_argcount, code->co_argcount + code->co_kwonlyargcount));
}

}  // namespace

// A profiler would see a return without a call.
bool can_resume(PyObject* function, PyCodeObject* code, int offset) {
  return PyFunction_GET_CODE(function) == as_object(code) && (code->co_flags & CO_OPTIMIZED) != 0 &&
         offset / 2 > code->_co_firsttraceable && PyThreadState_Get()->c_profilefunc == nullptr && !is_traced();
}

PyObject* resume_in_cpython(PyObject* function, int offset, std::span<PyObject*> slots) {
  auto* code = reinterpret_cast<PyCodeObject*>(PyFunction_GET_CODE(function));
  const Ref keywords = keyword_only_names(code);
  PyInterpreterState* interpreter = PyInterpreterState_Get();
  const Request made{first_unit(code, offset), slots, _PyInterpreterState_GetEvalFrameFunc(interpreter),
                     PyGC_Disable() != 0};
  request = &made;
  _PyInterpreterState_SetEvalFrameFunc(interpreter, rewrite_and_run);
  PyObject* result = call_with_dummies(function, keywords.get());
  if (request == &made) withdraw(interpreter);  // there was no memory for the frame
  return result;
}

// Making a generator runs none of its code, so no hook is needed to rewrite its frame.
Ref make_generator(PyObject* function, int offset, bool has_started, Args slots) {
  auto* code = reinterpret_cast<PyCodeObject*>(PyFunction_GET_CODE(function));
  Ref made = checked(call_with_dummies(function, keyword_only_names(code).get()));
  auto* generator = reinterpret_cast<PyGenObject*>(made.get());
  auto* frame = reinterpret_cast<_PyInterpreterFrame*>(&generator->gi_iframe);
  for (int i = 0; i < slots_in_use(frame); ++i) let_go(frame->localsplus[i]);
  for (size_t i = 0; i < slots.size(); ++i) frame->localsplus[i] = hold(slots[i]);
  go_to(frame, _PyCode_CODE(code) + offset / 2 + 1, static_cast<int>(slots.size()));
  if (has_started) generator->gi_frame_state = FRAME_SUSPENDED;
  return made;
}

#else  // Nothing is interpreted, so none is reached.

bool can_resume(PyObject*, PyCodeObject*, int) { return false; }
PyObject* resume_in_cpython(PyObject*, int, std::span<PyObject*>) { return nullptr; }
Ref make_generator(PyObject*, int, bool, Args) { return {}; }

#endif

}  // namespace legato::compat

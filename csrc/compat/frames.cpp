#include "compat/frames.h"

#include <cstring>

#include "compat/internals.h"

namespace legato::compat {
namespace {

thread_local FrameWatch* watch = nullptr;

}  // namespace

FrameWatch* FrameWatch::current() { return watch; }

bool is_traced() { return PyThreadState_Get()->c_tracefunc != nullptr; }

#if LEGATO_HAS_DECODER
namespace {

// The hook is the interpreter's, so the threads that watch share it.
int watchers = 0;
_PyFrameEvalFunction outer_hook = nullptr;

PyObject* hook(PyThreadState* thread, _PyInterpreterFrame* frame, int throwing) {
  if (watch != nullptr && thread->interp->gc.collecting == 0) watch->started(frame->f_code);
  return outer_hook(thread, frame, throwing);
}

size_t words_of(const PyCodeObject* code) { return sizeof(_PyInterpreterFrame) / sizeof(void*) + code->co_nlocalsplus; }

void link(PyThreadState* thread, _PyInterpreterFrame* frame, const FrameView& view) {
  auto* function = reinterpret_cast<PyFunctionObject*>(view.function);
  frame->f_func = function;
  frame->f_globals = function->func_globals;
  frame->f_builtins = function->func_builtins;
  frame->f_locals = view.names != nullptr ? Py_XNewRef(*view.names) : nullptr;
  frame->f_code = view.code;
  frame->frame_obj = nullptr;
  frame->prev_instr = _PyCode_CODE(view.code) + std::max(view.offset / 2, view.code->_co_firsttraceable);
  frame->stacktop = view.code->co_nlocalsplus;
  frame->is_entry = true;
  frame->owner = FRAME_OWNED_BY_THREAD;
  for (int i = 0; i < frame->stacktop; ++i) {
    frame->localsplus[i] = view.locals != nullptr ? Py_XNewRef(view.locals[i]) : nullptr;
  }
  frame->previous = std::exchange(thread->cframe->current_frame, frame);
}

// Someone kept the frame object, which now has to own what it shows.
void hand_over(_PyInterpreterFrame* frame, PyFrameObject* object) {
  const ErrorSetAside aside;
  PyFrameObject* back = PyFrame_GetBack(object);
  PyErr_Clear();
  auto* copy = reinterpret_cast<_PyInterpreterFrame*>(object->_f_frame_data);
  std::memcpy(copy, frame, offsetof(_PyInterpreterFrame, localsplus) + frame->stacktop * sizeof(PyObject*));
  Py_INCREF(copy->f_func);
  Py_INCREF(copy->f_code);
  copy->frame_obj = nullptr;
  copy->previous = nullptr;
  copy->owner = FRAME_OWNED_BY_FRAME_OBJECT;
  object->f_frame = copy;
  object->f_back = back;
  if (PyObject_GC_IsTracked(as_object(object)) == 0) PyObject_GC_Track(object);
}

void unlink(PyThreadState* thread, const FrameView& view) {
  _PyInterpreterFrame* frame = thread->cframe->current_frame;
  if (view.names != nullptr && *view.names == nullptr) *view.names = Py_XNewRef(frame->f_locals);
  PyFrameObject* object = frame->frame_obj;
  const bool kept = object != nullptr && Py_REFCNT(object) > 1;
  if (kept) hand_over(frame, object);
  thread->cframe->current_frame = frame->previous;
  Py_XDECREF(object);
  if (kept) return;
  for (int i = 0; i < frame->stacktop; ++i) Py_XDECREF(frame->localsplus[i]);
  Py_XDECREF(frame->f_locals);
}

}  // namespace

StandIns::StandIns(std::span<const FrameView> frames, PyObject* handled)
    : thread_(PyThreadState_Get()), views_(frames) {
  size_t words = 0;
  for (const FrameView& view : frames) words += words_of(view.code);
  memory_.resize(words);
  void** place = memory_.data();
  for (const FrameView& view : frames) {
    link(thread_, reinterpret_cast<_PyInterpreterFrame*>(place), view);
    place += words_of(view.code);
  }
  thread_->recursion_remaining -= static_cast<int>(frames.size());
  handled_.exc_value = Py_XNewRef(handled);
  handled_.previous_item = std::exchange(thread_->exc_info, &handled_);
}

StandIns::~StandIns() {
  thread_->exc_info = handled_.previous_item;
  thread_->recursion_remaining += static_cast<int>(views_.size());
  for (size_t i = views_.size(); i-- > 0;) unlink(thread_, views_[i]);
  Py_XDECREF(handled_.exc_value);
}

int recursion_room() { return PyThreadState_Get()->recursion_remaining; }

FrameWatch::FrameWatch() : outer_(std::exchange(watch, this)) {
  PyInterpreterState* interpreter = PyInterpreterState_Get();
  if (watchers++ > 0 || _PyInterpreterState_GetEvalFrameFunc(interpreter) == hook) return;
  outer_hook = _PyInterpreterState_GetEvalFrameFunc(interpreter);
  _PyInterpreterState_SetEvalFrameFunc(interpreter, hook);
}

FrameWatch::~FrameWatch() {
  watch = outer_;
  PyInterpreterState* interpreter = PyInterpreterState_Get();
  if (--watchers == 0 && _PyInterpreterState_GetEvalFrameFunc(interpreter) == hook) {
    _PyInterpreterState_SetEvalFrameFunc(interpreter, outer_hook);
  }
}

#else  // Nothing is interpreted, so none of this is reached.

StandIns::StandIns(std::span<const FrameView> frames, PyObject*) : thread_(nullptr), views_(frames) {}
StandIns::~StandIns() = default;
int recursion_room() { return 0; }
FrameWatch::FrameWatch() : outer_(nullptr) {}
FrameWatch::~FrameWatch() = default;

#endif

void add_traceback(const FrameView& frame) {
  const StandIns stand_in({&frame, 1}, nullptr);
  PyFrameObject* object = nullptr;
  {
    const ErrorSetAside aside;
    object = PyEval_GetFrame();
  }
  if (object != nullptr) PyTraceBack_Here(object);
}

}  // namespace legato::compat

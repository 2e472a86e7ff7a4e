#include "compat/frames.h"

#include <cstring>

#include "base/packages.h"
#include "compat/frame_layout.h"

namespace legato::compat {
namespace {

thread_local FrameWatch* watch = nullptr;

}  // namespace

FrameWatch* FrameWatch::current() { return watch; }

bool is_traced() {
  const PyThreadState* thread = PyThreadState_Get();
#if LEGATO_HAS_DECODER && PY_MINOR_VERSION >= 12
  // The first two of `sys.monitoring`'s tools are the debugger and the coverage tool. The last two are CPython's own.
  constexpr unsigned kUsersTools = 0x3F;
  const PyInterpreterState* interpreter = thread->interp;
  if (interpreter->monitoring_tool_names[0] != nullptr || interpreter->monitoring_tool_names[1] != nullptr ||
      (interpreter->monitors.tools[PY_MONITORING_EVENT_LINE] & kUsersTools) != 0) {
    return true;
  }
#endif
  // CPython counts itself as tracing while an audit hook runs, too.
  return thread->c_tracefunc != nullptr || thread->tracing > 0;
}

#if LEGATO_HAS_DECODER
namespace {

// The hook is the interpreter's, so the threads that watch share it.
int watchers = 0;
_PyFrameEvalFunction outer_hook = nullptr;

// Such a hook hears of each `id()` and each read of `__code__`, but is there for other events, such as a fork.
bool is_librarys_audit_hook(const PyThreadState* thread, const PyCodeObject* code) {
  return thread->tracing > 0 && is_installed(code->co_filename);
}

PyObject* hook(PyThreadState* thread, _PyInterpreterFrame* frame, int throwing) {
  if (watch != nullptr && thread->interp->gc.collecting == 0 && !is_librarys_audit_hook(thread, code_in(frame)))
    watch->started(code_in(frame));
  return outer_hook(thread, frame, throwing);
}

size_t words_of(const PyCodeObject* code) { return sizeof(_PyInterpreterFrame) / sizeof(void*) + code->co_nlocalsplus; }

void link(PyThreadState* thread, _PyInterpreterFrame* frame, const FrameView& view) {
  const auto* function = reinterpret_cast<PyFunctionObject*>(view.function);
  const int count = view.code->co_nlocalsplus;
  std::memset(static_cast<void*>(frame), 0, offsetof(_PyInterpreterFrame, localsplus));
  // CPython expects a cell for each free variable, unless the frame looks cleared.
  set_up(frame, view.function, view.code, std::max(view.offset / 2, view.code->_co_firsttraceable),
         view.locals != nullptr ? count : 0);
  frame->f_globals = function->func_globals;
  frame->f_builtins = function->func_builtins;
  frame->f_locals = view.names != nullptr ? Py_XNewRef(*view.names) : nullptr;
  frame->owner = FRAME_OWNED_BY_THREAD;
  for (int i = 0; i < count; ++i) frame->localsplus[i] = hold(view.locals != nullptr ? view.locals[i] : nullptr);
  // A frame that has not started has yet to copy those cells.
  const int first_free = count - view.code->co_nfreevars;
  for (int i = first_free; view.locals != nullptr && i < count; ++i) {
    if (view.locals[i] == nullptr)
      frame->localsplus[i] = hold(PyTuple_GET_ITEM(function->func_closure, i - first_free));
  }
  frame->previous = std::exchange(top_frame(thread), frame);
}

// Someone kept the frame object, which now has to own what it shows.
void hand_over(_PyInterpreterFrame* frame, const FrameView& view, PyFrameObject* object) {
  const ErrorSetAside aside;
  PyFrameObject* back = PyFrame_GetBack(object);
  PyErr_Clear();
  auto* copy = reinterpret_cast<_PyInterpreterFrame*>(object->_f_frame_data);
  std::memcpy(copy, frame, offsetof(_PyInterpreterFrame, localsplus) + view.code->co_nlocalsplus * sizeof(void*));
  finish_move(copy, frame);
  Py_INCREF(view.function);
  Py_INCREF(view.code);
  copy->frame_obj = nullptr;
  copy->previous = nullptr;
  copy->owner = FRAME_OWNED_BY_FRAME_OBJECT;
  object->f_frame = copy;
  object->f_back = back;
  if (PyObject_GC_IsTracked(as_object(object)) == 0) PyObject_GC_Track(object);
}

void unlink(PyThreadState* thread, const FrameView& view) {
  _PyInterpreterFrame* frame = top_frame(thread);
  if (view.names != nullptr && *view.names == nullptr) *view.names = Py_XNewRef(frame->f_locals);
  PyFrameObject* object = frame->frame_obj;
  const bool kept = object != nullptr && Py_REFCNT(object) > 1;
  if (kept) hand_over(frame, view, object);
  top_frame(thread) = frame->previous;
  Py_XDECREF(object);
  if (kept) return;
  for (int i = 0; i < view.code->co_nlocalsplus; ++i) let_go(frame->localsplus[i]);
  Py_XDECREF(frame->f_locals);
}

}  // namespace

ProxyFrames::ProxyFrames(std::span<const FrameView> frames, PyObject* handled)
    : thread_(PyThreadState_Get()), views_(frames) {
  size_t words = 0;
  for (const FrameView& view : frames) words += words_of(view.code);
  memory_.resize(words);
  void** place = memory_.data();
  for (const FrameView& view : frames) {
    link(thread_, reinterpret_cast<_PyInterpreterFrame*>(place), view);
    place += words_of(view.code);
  }
  calls_left(thread_) -= static_cast<int>(frames.size());
  handled_.exc_value = Py_XNewRef(handled);
  handled_.previous_item = std::exchange(thread_->exc_info, &handled_);
}

ProxyFrames::~ProxyFrames() {
  thread_->exc_info = handled_.previous_item;
  calls_left(thread_) += static_cast<int>(views_.size());
  for (size_t i = views_.size(); i-- > 0;) unlink(thread_, views_[i]);
  Py_XDECREF(handled_.exc_value);
}

void ProxyFrames::move_to(int offset) {
  const FrameView& view = views_.front();
  set_up(reinterpret_cast<_PyInterpreterFrame*>(memory_.data()), view.function, view.code,
         std::max(offset / 2, view.code->_co_firsttraceable), 0);
}

static void forget_caller(PyFrameObject* frame) { Py_CLEAR(frame->f_back); }

bool has_frame_hook() { return PyInterpreterState_Get()->eval_frame != nullptr; }

int recursion_room() { return calls_left(PyThreadState_Get()); }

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

ProxyFrames::ProxyFrames(std::span<const FrameView> frames, PyObject*) : thread_(nullptr), views_(frames) {}
ProxyFrames::~ProxyFrames() = default;
void ProxyFrames::move_to(int) {}
static void forget_caller(PyFrameObject*) {}
bool has_frame_hook() { return false; }
int recursion_room() { return 0; }
FrameWatch::FrameWatch() : outer_(nullptr) {}
FrameWatch::~FrameWatch() = default;

#endif

void add_traceback(const FrameView& frame) {
  PyFrameObject* object = nullptr;
  {
    const ProxyFrames proxy({&frame, 1}, nullptr);
    {
      const ErrorSetAside aside;
      object = PyEval_GetFrame();
    }
    if (object == nullptr || PyTraceBack_Here(object) < 0) return;
  }
  // A generator at rest has no caller. One that threw the exception into it still holds that, which would be a cycle.
  if ((frame.code->co_flags & CO_GENERATOR) != 0) forget_caller(object);
}

}  // namespace legato::compat

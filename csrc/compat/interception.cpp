#include "compat/interception.h"

#include <algorithm>
#include <chrono>
#include <vector>

#include "base/packages.h"
#include "base/small_vector.h"
#include "base/threads.h"
#include "compat/frame_layout.h"
#include "compat/frames.h"

#if PY_MINOR_VERSION == 11
#define PyUnstable_Eval_RequestCodeExtraIndex _PyEval_RequestCodeExtraIndex
#define PyUnstable_Code_GetExtra _PyCode_GetExtra
#define PyUnstable_Code_SetExtra _PyCode_SetExtra
#endif

namespace legato::compat {
namespace {

Interceptor interceptor{};
bool is_on = false;
vectorcallfunc plain_call = nullptr;  // CPython's own, which not every version exports

PyFunctionObject& fields_of(PyObject* function) { return *reinterpret_cast<PyFunctionObject*>(function); }

struct Route {
  PyObject* code;  // owned, and never freed
  vectorcallfunc entry;
};
std::vector<Route>& routes() {
  static auto* const all = new std::vector<Route>;
  return *all;
}

// Where the function's calls go if they are not intercepted.
vectorcallfunc entry_of(const PyFunctionObject& function) {
  const auto found = std::ranges::find(routes(), function.func_code, &Route::code);
  return found != routes().end() ? found->entry : plain_call;
}

void set_entry(PyFunctionObject& function, vectorcallfunc entry) {
#if PY_MINOR_VERSION == 11
  function.vectorcall = entry;
#else
  PyFunction_SetVectorcall(&function, entry);
#endif
}

}  // namespace

CodeNotes::CodeNotes(freefunc free) : index_(PyUnstable_Eval_RequestCodeExtraIndex(free)) {}

void* CodeNotes::get(PyCodeObject* code) const noexcept {
  void* note = nullptr;
  PyUnstable_Code_GetExtra(as_object(code), index_, &note);
  return note;
}

bool CodeNotes::set(PyCodeObject* code, void* note) const noexcept {
  const ErrorSetAside aside;
  const bool is_set = PyUnstable_Code_SetExtra(as_object(code), index_, note) == 0;
  PyErr_Clear();
  return is_set;
}

PyObject* call_plainly(PyObject* function, PyObject* const* args, size_t flagged_count, PyObject* keywords) {
  PyFunctionObject& fields = fields_of(function);
  if (fields.vectorcall != interceptor.call) return fields.vectorcall(function, args, flagged_count, keywords);
#if PY_MINOR_VERSION >= 12 && LEGATO_HAS_DECODER
  // A function gets its version after it has been reported. With one, a specialized call would pass by.
  if (fields.func_version != 0) set_entry(fields, interceptor.call);
#endif
  return entry_of(fields)(function, args, flagged_count, keywords);
}

void route_calls(PyObject* function, vectorcallfunc entry) {
  PyFunctionObject& fields = fields_of(function);
  if (plain_call == nullptr) plain_call = fields.vectorcall;
  if (entry_of(fields) == plain_call) routes().push_back({Py_NewRef(fields.func_code), entry});
  if (fields.vectorcall == plain_call) set_entry(fields, entry);
}

void intercept(PyObject* function) {
  PyFunctionObject& fields = fields_of(function);
  if (plain_call == nullptr) plain_call = fields.vectorcall;
  if (fields.vectorcall == plain_call || fields.vectorcall == entry_of(fields)) set_entry(fields, interceptor.call);
}

void release(PyObject* function) {
  PyFunctionObject& fields = fields_of(function);
  if (fields.vectorcall != interceptor.call) return;
  fields.vectorcall = entry_of(fields);
#if PY_MINOR_VERSION >= 13
  // Without a version its calls would never be specialized. Earlier Pythons make a new one by themselves.
  if (fields.vectorcall == plain_call)
    fields.func_version = reinterpret_cast<PyCodeObject*>(fields.func_code)->co_version;
#endif
}

bool is_stack_deep() {
  constexpr int kMostDepth = 300;
  return Py_GetRecursionLimit() - recursion_room() > kMostDepth || is_stack_low();
}

#if !LEGATO_HAS_DECODER  // Nothing is interpreted, so none of this is reached.

void start_intercepting(Interceptor) {}
void stop_intercepting() { is_on = false; }
void after_interception(int64_t, int64_t) {}
const PyCodeObject* running_code() { return nullptr; }

#else

const PyCodeObject* running_code() {
  _PyInterpreterFrame* frame = top_frame(PyThreadState_Get());
  return frame != nullptr && !_PyFrame_IsIncomplete(frame) ? code_in(frame) : nullptr;
}

#if PY_MINOR_VERSION >= 12
namespace {

int watcher = -1;

int function_changed(PyFunction_WatchEvent event, PyFunctionObject* function, PyObject* /*value*/) {
  if (event == PyFunction_EVENT_CREATE && interceptor.wants(reinterpret_cast<PyCodeObject*>(function->func_code)))
    intercept(as_object(function));
  return 0;
}

}  // namespace

void start_intercepting(Interceptor given) {
  interceptor = given;
  if (!std::exchange(is_on, true)) watcher = checked_status(PyFunction_AddWatcher(function_changed));
}

void stop_intercepting() {
  if (std::exchange(is_on, false)) checked_status(PyFunction_ClearWatcher(watcher));
}

void after_interception(int64_t /*now*/, int64_t /*earned*/) {}

#else
namespace {

// In nanoseconds. The hook has a credit, which each frame lowers, and which grows by a hundredth of the time.
constexpr int64_t kCostOfAFrame = 40;
constexpr int64_t kMostCredit = 8'000'000;
constexpr int64_t kCreditToStart = 20'000;
constexpr int64_t kTimePerCredit = 100;

int64_t credit = kMostCredit;
int64_t credited_at = 0;
thread_local int imports = 0;  // of libraries, which are running now

PyObject* hook(PyThreadState* thread, _PyInterpreterFrame* frame, int throwing);

int64_t clock_now() { return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count(); }

void add_credit(int64_t now, int64_t earned) {
  credit = std::min(credit + earned + (now - std::exchange(credited_at, now)) / kTimePerCredit, kMostCredit);
}

// Neither disturbs another's hook.
void set_hook(PyThreadState* thread) {
  if (is_on && credit >= kCreditToStart && imports == 0 && thread->interp->eval_frame == nullptr && !is_stack_deep())
    thread->interp->eval_frame = hook;
}

void clear_hook(PyThreadState* thread) {
  if (thread->interp->eval_frame == hook) thread->interp->eval_frame = nullptr;
}

// Makes the call anew that has led to this frame, which has not started. Its function is intercepted by now.
Ref call_again(_PyInterpreterFrame* frame) {
  const PyCodeObject& code = *frame->f_code;
  PyObject* const* slot = frame->localsplus + code.co_argcount + code.co_kwonlyargcount;
  SmallVector<PyObject*, 16> args;
  args.append(Args(frame->localsplus, code.co_argcount));
  if ((code.co_flags & CO_VARARGS) != 0) args.append(items_of(*slot++));
  args.append(Args(frame->localsplus + code.co_argcount, code.co_kwonlyargcount));
  SmallVector<PyObject*, 16> names;
  names.append(items_of(code.co_localsplusnames).subspan(code.co_argcount, code.co_kwonlyargcount));
  Py_ssize_t position = 0;
  PyObject* name = nullptr;
  PyObject* value = nullptr;
  while ((code.co_flags & CO_VARKEYWORDS) != 0 && PyDict_Next(*slot, &position, &name, &value) != 0) {
    names.push_back(name);
    args.push_back(value);
  }
  return call(as_object(frame->f_func), args, !names.empty() ? make_tuple(names).get() : nullptr);
}

PyObject* run_import(PyThreadState* thread, _PyInterpreterFrame* frame, int throwing) {
  clear_hook(thread);
  ++imports;
  PyObject* result = _PyEval_EvalFrameDefault(thread, frame, throwing);
  --imports;
  return result;
}

bool is_library_module(const PyCodeObject* code) {
  return (code->co_flags & CO_OPTIMIZED) == 0 && PyUnicode_CompareWithASCIIString(code->co_name, "<module>") == 0 &&
         is_installed(code->co_filename);
}

PyObject* hook(PyThreadState* thread, _PyInterpreterFrame* frame, int throwing) {
  // Another's hook may have saved this one, and pass its frames on.
  if (thread->interp->eval_frame != hook) return _PyEval_EvalFrameDefault(thread, frame, throwing);
  if ((credit -= kCostOfAFrame) < 0) add_credit(clock_now(), 0);
  if (credit < 0 || !is_on || is_stack_deep()) clear_hook(thread);
  PyObject* result = nullptr;
  if (frame->f_func->vectorcall == plain_call && is_on && interceptor.wants(frame->f_code)) {
    intercept(as_object(frame->f_func));
    result = for_python([&] { return call_again(frame); });
  } else if (is_library_module(frame->f_code)) {
    result = run_import(thread, frame, throwing);
  } else {
    result = _PyEval_EvalFrameDefault(thread, frame, throwing);
  }
  if (thread->interp->eval_frame == nullptr) after_interception(clock_now(), 0);
  return result;
}

}  // namespace

void start_intercepting(Interceptor given) {
  interceptor = given;
  plain_call = _PyFunction_Vectorcall;
  is_on = true;
  credit = kMostCredit;
  credited_at = clock_now();
  set_hook(PyThreadState_Get());
}

void stop_intercepting() {
  is_on = false;
  clear_hook(PyThreadState_Get());
}

void after_interception(int64_t now, int64_t earned) {
  add_credit(now, earned);
  set_hook(PyThreadState_Get());
}

#endif
#endif

}  // namespace legato::compat

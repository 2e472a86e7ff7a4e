#include "base/threads.h"

#include <pthread.h>
#include <unistd.h>
#include <unwind.h>

#include <algorithm>
#include <chrono>

namespace legato {
namespace {

thread_local PyObject* postponed = nullptr;

struct StackEnd {
  uintptr_t lowest;
  uintptr_t margin;  // zero until it has been looked up
};
thread_local StackEnd stack_end{};

[[gnu::cold]] StackEnd find_stack_end() {
  constexpr size_t kMargin = size_t{256} << 10U;
  pthread_attr_t attributes;
  if (pthread_getattr_np(pthread_self(), &attributes) != 0) return {0, 1};
  void* lowest = nullptr;
  size_t size = 0;
  pthread_attr_getstack(&attributes, &lowest, &size);
  pthread_attr_destroy(&attributes);
  return {reinterpret_cast<uintptr_t>(lowest), std::clamp<size_t>(size / 2, 1, kMargin)};
}

bool is_finalizing() {
#if PY_MINOR_VERSION >= 13
  return Py_IsFinalizing() != 0;
#else
  return _Py_IsFinalizing() != 0;
#endif
}

}  // namespace

void postpone(Ref error) noexcept {
  if (postponed != nullptr) return;
  postponed = error.release();
  ++postponed_errors;
  // In case the main thread goes back to CPython first.
  Py_AddPendingCall([](void*) { return raise_postponed() ? 0 : -1; }, nullptr);
}

bool raise_postponed() noexcept {
  if (postponed == nullptr) return true;
  --postponed_errors;
  restore_error(Ref::steal(std::exchange(postponed, nullptr)));
  return false;
}

void poll() {
  using Clock = std::chrono::steady_clock;
  constexpr unsigned kPollsPerLook = 64;
  // A thread that waits for the GIL asks for it after 5 ms in which nobody has let go of it, and only then is it
  // sure to get it. So offering it more often than that would starve the thread.
  constexpr auto kInterval = std::chrono::milliseconds(8);
  static unsigned polls = 0;
  static Clock::time_point offered;
  if (!run_signal_handlers()) throw PythonError{};
  if (++polls % kPollsPerLook != 0 || Clock::now() - offered < kInterval) return;
  PyEval_RestoreThread(PyEval_SaveThread());
  offered = Clock::now();
  checked_status(Py_MakePendingCalls());
}

int count_other_threads() {
  int others = -1;
  PyThreadState* thread = PyInterpreterState_ThreadHead(PyInterpreterState_Get());
  for (; thread != nullptr; thread = PyThreadState_Next(thread)) ++others;
  return others;
}

bool has_other_threads() {
  if (ignored_threads != 0) return count_other_threads() > ignored_threads;
  const PyThreadState* self = PyThreadState_Get();
  return self->prev != nullptr || self->next != nullptr;
}

// A coroutine library's own stacks lie elsewhere, and never count as low.
bool is_stack_low() {
  StackEnd& end = stack_end;
  if (end.margin == 0) end = find_stack_end();
  return reinterpret_cast<uintptr_t>(__builtin_frame_address(0)) - end.lowest < end.margin;
}

}  // namespace legato

// While it shuts down, CPython ends a daemon thread that asks for the GIL by unwinding its stack. Legato's destructors
// would then touch Python without the GIL, and its `noexcept` functions would abort. The linker sends all unwinding of
// Legato's frames through here (see CMakeLists.txt), so such a thread waits for the exit at the first of them.
// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" {
_Unwind_Reason_Code __real___gxx_personality_v0(int, _Unwind_Action, _Unwind_Exception_Class, _Unwind_Exception*,
                                                _Unwind_Context*);

[[gnu::used]] _Unwind_Reason_Code __wrap___gxx_personality_v0(int version, _Unwind_Action actions,
                                                              _Unwind_Exception_Class kind,
                                                              _Unwind_Exception* exception, _Unwind_Context* context) {
  while ((actions & _UA_FORCE_UNWIND) != 0 && legato::is_finalizing()) pause();
  return __real___gxx_personality_v0(version, actions, kind, exception, context);
}
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

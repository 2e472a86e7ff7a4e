#include "compat/concurrency.h"

#include <pthread.h>

#include "compat/internals.h"

namespace legato::compat {
namespace {

unsigned long* main_thread;
unsigned long masked_thread = 0;

// As `PyThread_get_thread_ident` gives it.
unsigned long this_thread() { return static_cast<unsigned long>(pthread_self()); }

bool mask() {
  if (*main_thread != this_thread()) return false;
  masked_thread = std::exchange(*main_thread, 0);
  return true;
}

#if LEGATO_HAS_DECODER
_gil_runtime_state& gil() {
#if PY_MINOR_VERSION == 11
  return _PyRuntime.ceval.gil;
#else
  return *PyInterpreterState_Get()->ceval.gil;
#endif
}

constexpr unsigned long kSliceMicroseconds = 4999;  // about CPython's default, but not what a program would set
unsigned long programs_interval = kSliceMicroseconds;
int slices = 0;
#endif

}  // namespace

void find_runtime_words() {
#if !LEGATO_HAS_DECODER
  static unsigned long nobody = 0;
  static const int nothing = 0;
  words::switches = main_thread = &nobody;
  words::pending_signal = &nothing;
#else
  main_thread = &_PyRuntime.main_thread;
  words::switches = &gil().switch_number;
#if PY_MINOR_VERSION == 11
  words::pending_signal = reinterpret_cast<const volatile int*>(&_PyRuntime.ceval.signals_pending);
#else
  words::pending_signal = reinterpret_cast<const volatile int*>(&_PyRuntime.signals.is_tripped);
#endif
#endif
}

bool runs_signal_handlers() { return *main_thread == this_thread() || masked_thread == this_thread(); }

void SignalMask::apply() { is_on_ = is_on_ || mask(); }

void unmask_signals() {
  masked_thread = 0;
  *main_thread = this_thread();
  // CPython has passed over a signal that came under the mask, and would not look at it again by itself.
  if (has_pending_signal()) Py_AddPendingCall([](void*) { return PyErr_CheckSignals(); }, nullptr);
}

Unmasked::Unmasked() : was_masked_(masked_thread == this_thread() && *main_thread == 0) {
  if (was_masked_) unmask_signals();
}

Unmasked::~Unmasked() {
  if (was_masked_) mask();
}

#if LEGATO_HAS_DECODER
TimeSlice::TimeSlice() {
  ++slices;
  if (gil().interval < kSliceMicroseconds) programs_interval = std::exchange(gil().interval, kSliceMicroseconds);
  renew();
}

TimeSlice::~TimeSlice() {
  if (--slices == 0 && gil().interval == kSliceMicroseconds) gil().interval = programs_interval;
}

const volatile void* gil_request() {
#if PY_MINOR_VERSION <= 12
  return &PyInterpreterState_Get()->ceval.gil_drop_request;
#else
  return &PyThreadState_Get()->eval_breaker;
#endif
}

// A thread asks for the GIL once it has waited a whole interval with no switch.
void TimeSlice::renew() {
  pthread_mutex_lock(&gil().mutex);
  ++gil().switch_number;
#if PY_MINOR_VERSION <= 12
  PyInterpreterState_Get()->ceval.gil_drop_request._value = 0;
#else
  constexpr uintptr_t kDropRequest = 1;
  __atomic_fetch_and(&PyThreadState_Get()->eval_breaker, ~kDropRequest, __ATOMIC_RELAXED);
#endif
  pthread_mutex_unlock(&gil().mutex);
}
#else  // Nothing is recorded.
TimeSlice::TimeSlice() = default;
TimeSlice::~TimeSlice() = default;
void TimeSlice::renew() {}
const volatile void* gil_request() { return words::pending_signal; }
#endif

}  // namespace legato::compat

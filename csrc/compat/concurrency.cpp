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

}  // namespace

void find_runtime_words() {
#if !LEGATO_HAS_DECODER
  static unsigned long nobody = 0;
  static const int nothing = 0;
  words::switches = main_thread = &nobody;
  words::pending_signal = &nothing;
#elif PY_MINOR_VERSION == 11
  main_thread = &_PyRuntime.main_thread;
  words::switches = &_PyRuntime.ceval.gil.switch_number;
  words::pending_signal = reinterpret_cast<const volatile int*>(&_PyRuntime.ceval.signals_pending);
#else
  main_thread = &_PyRuntime.main_thread;
  words::switches = &PyInterpreterState_Get()->ceval.gil->switch_number;
  words::pending_signal = reinterpret_cast<const volatile int*>(&_PyRuntime.signals.is_tripped);
#endif
}

bool runs_signal_handlers() { return *main_thread == this_thread() || masked_thread == this_thread(); }

void SignalMask::apply() { is_on_ = is_on_ || mask(); }

void SignalMask::unmask() {
  masked_thread = 0;
  *main_thread = this_thread();
  // CPython has passed over a signal that came under the mask, and would not look at it again by itself.
  if (has_pending_signal()) Py_AddPendingCall([](void*) { return PyErr_CheckSignals(); }, nullptr);
}

Unmasked::Unmasked() : was_masked_(masked_thread == this_thread() && *main_thread == 0) {
  if (was_masked_) SignalMask::unmask();
}

Unmasked::~Unmasked() {
  if (was_masked_) mask();
}

}  // namespace legato::compat

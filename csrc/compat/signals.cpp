#include "compat/signals.h"

#include "compat/internals.h"

#if LEGATO_HAS_DECODER && PY_MINOR_VERSION < 13
#define Py_BUILD_CORE 1
#include <internal/pycore_runtime.h>
#undef Py_BUILD_CORE
#endif

namespace legato::compat {

bool is_signal_pending() noexcept {
#if !LEGATO_HAS_DECODER
  return false;
#elif PY_MINOR_VERSION >= 13
  constexpr uintptr_t kSignalsPending = 2;  // set only in the main thread's state
  return (__atomic_load_n(&PyThreadState_Get()->eval_breaker, __ATOMIC_RELAXED) & kSignalsPending) != 0;
#else
  return _PyOS_IsMainThread() != 0 && __atomic_load_n(&_PyRuntime.ceval.signals_pending._value, __ATOMIC_RELAXED) != 0;
#endif
}

}  // namespace legato::compat

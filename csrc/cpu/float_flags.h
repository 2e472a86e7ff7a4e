// The calling thread's floating-point exception flags. <cfenv> also visits the x87 unit, which costs more than a small
// kernel does.
#pragma once

#ifdef __x86_64__
#include <xmmintrin.h>
#else
#include <cfenv>
#endif

namespace legato::cpu {

#ifdef __x86_64__

inline constexpr unsigned kInvalid = _MM_EXCEPT_INVALID;
inline constexpr unsigned kDivideByZero = _MM_EXCEPT_DIV_ZERO;
inline constexpr unsigned kOverflow = _MM_EXCEPT_OVERFLOW;

#else

inline constexpr unsigned kInvalid = FE_INVALID;
inline constexpr unsigned kDivideByZero = FE_DIVBYZERO;
inline constexpr unsigned kOverflow = FE_OVERFLOW;

#endif

// Kernels raise these wherever the C library's function would, and seldom elsewhere. Underflow is not tracked.
inline constexpr unsigned kFloatErrors = kInvalid | kDivideByZero | kOverflow;

#ifdef __x86_64__

[[gnu::always_inline]] inline unsigned float_errors() { return _mm_getcsr() & kFloatErrors; }
[[gnu::always_inline]] inline void set_float_errors(unsigned flags) {
  const unsigned state = _mm_getcsr();
  if ((state & kFloatErrors) != flags) _mm_setcsr((state & ~kFloatErrors) | flags);
}

// The rounding mode and the treatment of subnormals, which workers take over from the thread that they work for.
using FloatMode = unsigned;
inline FloatMode float_mode() { return _mm_getcsr(); }
inline void set_float_mode(FloatMode mode) { _mm_setcsr(mode); }

#else

inline unsigned float_errors() { return std::fetestexcept(kFloatErrors); }
inline void set_float_errors(unsigned flags) {
  if (float_errors() == flags) return;
  std::feclearexcept(kFloatErrors);
  std::feraiseexcept(static_cast<int>(flags));
}

using FloatMode = std::fenv_t;
inline FloatMode float_mode() {
  FloatMode mode;
  std::fegetenv(&mode);
  return mode;
}
inline void set_float_mode(const FloatMode& mode) { std::fesetenv(&mode); }

#endif

}  // namespace legato::cpu

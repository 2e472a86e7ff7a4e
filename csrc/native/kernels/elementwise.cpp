// Elementwise kernels from floats to floats. To add one, give it a case in `float_kernel_for`.
#include <cmath>

#include "native/float_flags.h"
#include "native/kernels/map.h"
#include "native/kernels/vector_math.h"

namespace legato::native::LEGATO_ISA {
namespace {

template <class T, class F>
MapKernel unary(unsigned scalars, F /*function*/) {
  return scalars == 0 ? map<T, F, 0> : nullptr;
}

template <class T, class F>
MapKernel binary(unsigned scalars, F /*function*/) {
  return scalars == 0 ? map<T, F, 0> : scalars == 1 ? map<T, F, 1> : scalars == 2 ? map<T, F, 2> : nullptr;
}

template <class T, class F>
MapKernel ternary(unsigned scalars, F /*function*/) {
  return scalars == 0 ? map<T, F, 0> : scalars == 6 ? map<T, F, 6> : nullptr;
}

// Gives the lanes whose bits are set the C library's results, and gathers the errors that it raises.
template <class T>
[[gnu::noinline]] Vector<T> mend(Vector<T> x, Vector<T> y, uint64_t lanes, T (*exact)(T), unsigned& errors) {
  T arguments[kLanes<T>];
  T results[kLanes<T>];
  store(arguments, x);
  store(results, y);
  set_float_errors(0);
  for (int64_t i = 0; i < kLanes<T>; ++i) {
    if ((lanes >> i & 1U) != 0) results[i] = exact(arguments[i]);
  }
  errors |= float_errors();
  return load(results);
}

// A function that is trusted only where its argument is normal or zero and its result is finite, as xsimd's are. It
// computes all its branches, so the flags that it leaves mean nothing.
template <class T, class Fast, class Exact>
[[gnu::flatten]] bool library_map(void* out, const void* a, const void* /*b*/, const void* /*c*/, int64_t count) {
  using V = Vector<T>;
  const V zero(T(0));
  unsigned errors = float_errors();
  for (int64_t at = 0; at < count; at += kLanes<T>) {
    const int64_t left = count - at;
    const T* from = static_cast<const T*>(a) + at;
    const V x = left >= kLanes<T> ? load(from) : load_first(from, left, V(T(1)));
    V y = Fast{}(x);
    y = xsimd::select((x == zero) & (y == zero), x, y);  // the odd functions keep the sign of a zero
    const auto subnormal = (x != zero) & (xsimd::abs(x) < V(std::numeric_limits<T>::min()));
    const auto unusual = subnormal | xsimd::isnan(x * zero + y * zero);
    if (xsimd::any(unusual)) [[unlikely]]
      y = mend<T>(x, y, unusual.mask(), Exact{}, errors);
    T* to = static_cast<T*>(out) + at;
    left >= kLanes<T> ? store(to, y) : store_first(to, left, y);
  }
  set_float_errors(errors);
  return true;
}

template <class T, class Fast, class Exact>
MapKernel library(unsigned scalars, Fast /*fast*/, Exact /*exact*/) {
  return scalars == 0 ? library_map<T, Fast, Exact> : nullptr;
}

#define LEGATO_EXACT(name) [](T x) -> T { return sizeof(T) == 4 ? ::name##f(x) : ::name(x); }
#define LEGATO_LIBRARY(name) library<T>(scalars, [](V x) { return xsimd::name(x); }, LEGATO_EXACT(name))

// exp(b log a) loses as many digits as b log a has, so this is left to the C library.
template <class T>
bool power(void* out, const void* a, const void* b, const void* /*c*/, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    const T base = static_cast<const T*>(a)[i];
    const T exponent = static_cast<const T*>(b)[i];
    static_cast<T*>(out)[i] = sizeof(T) == 4 ? ::powf(base, exponent) : ::pow(base, exponent);
  }
  return true;
}

// In double precision, xsimd's is off by up to 68 ulp.
bool double_erf(void* out, const void* a, const void* /*b*/, const void* /*c*/, int64_t count) {
  for (int64_t i = 0; i < count; ++i) static_cast<double*>(out)[i] = ::erf(static_cast<const double*>(a)[i]);
  return true;
}

MapKernel erf_kernel(unsigned scalars, bool is_double) {
  return is_double && scalars == 0 ? double_erf : unary<float>(scalars, [](Vector<float> a) { return erf(a); });
}

template <class T>
bool unless_infinite(void* out, const void* a, const void* /*b*/, const void* /*c*/, int64_t count) {
  Vector<T> largest(T(0));
  for_vectors<T>(count, [&](auto step) {
    const Vector<T> x = step.get(static_cast<const T*>(a));
    largest = larger(xsimd::abs(x), largest);
    step.put(static_cast<T*>(out), x);
  });
  return !xsimd::any(largest == Vector<T>(kInfinity<T>));
}

// Without a rounding instruction, xsimd goes through integers and loses the sign of a zero.
template <class T>
LEGATO_INLINE Vector<T> with_sign_of(Vector<T> x, Vector<T> rounded) {
  return xsimd::abs(rounded) | (x & Vector<T>(T(-0.0)));
}

template <class T>
MapKernel float_kernel_for(Op op, unsigned scalars) {
  using V = Vector<T>;
  // clang-format off
  switch (op) {
    case Op::kBounded:   return scalars == 0 ? unless_infinite<T> : nullptr;
    case Op::kNeg:       return unary<T>(scalars, [](V a) { return a ^ V(T(-0.0)); });
    case Op::kAbs:       return unary<T>(scalars, [](V a) { return xsimd::abs(a); });
    case Op::kSqrt:      return unary<T>(scalars, [](V a) { return xsimd::sqrt(a); });
    case Op::kFloor:     return unary<T>(scalars, [](V a) { return with_sign_of(a, xsimd::floor(a)); });
    case Op::kCeil:      return unary<T>(scalars, [](V a) { return with_sign_of(a, xsimd::ceil(a)); });
    case Op::kTrunc:     return unary<T>(scalars, [](V a) { return with_sign_of(a, xsimd::trunc(a)); });
    case Op::kRint:      return unary<T>(scalars, [](V a) { return with_sign_of(a, xsimd::nearbyint(a)); });
    case Op::kExp:       return unary<T>(scalars, [](V a) { return exp(a); });
    case Op::kTanh:      return unary<T>(scalars, [](V a) { return tanh(a); });
    case Op::kSigmoid:   return unary<T>(scalars, [](V a) { return T(1) / (T(1) + exp(-a)); });
    case Op::kSilu:      return unary<T>(scalars, [](V a) { return a / (T(1) + exp(-a)); });
    case Op::kRectify:   return unary<T>(scalars, [](V a) { return larger(a, V(T(0))); });
    case Op::kHardswish: return unary<T>(scalars, [](V a) { return hardswish(a); });
    case Op::kExpm1:     return LEGATO_LIBRARY(expm1);
    case Op::kLog:       return LEGATO_LIBRARY(log);
    case Op::kLog2:      return LEGATO_LIBRARY(log2);
    case Op::kLog10:     return LEGATO_LIBRARY(log10);
    case Op::kLog1p:     return LEGATO_LIBRARY(log1p);
    case Op::kSin:       return library<T>(scalars, [](V a) { return sine<0>(a); }, LEGATO_EXACT(sin));
    case Op::kCos:       return library<T>(scalars, [](V a) { return sine<1>(a); }, LEGATO_EXACT(cos));
    case Op::kAtan:      return LEGATO_LIBRARY(atan);
    case Op::kErf:       return erf_kernel(scalars, sizeof(T) == 8);
    case Op::kAdd:       return binary<T>(scalars, [](V a, V b) { return a + b; });
    case Op::kSub:       return binary<T>(scalars, [](V a, V b) { return a - b; });
    case Op::kMul:       return binary<T>(scalars, [](V a, V b) { return a * b; });
    case Op::kDiv:       return binary<T>(scalars, [](V a, V b) { return a / b; });
    case Op::kMax:       return binary<T>(scalars, [](V a, V b) { return maximum(a, b); });
    case Op::kMin:       return binary<T>(scalars, [](V a, V b) { return minimum(a, b); });
    case Op::kPow:       return scalars == 0 ? power<T> : nullptr;
    case Op::kClamp:     return ternary<T>(scalars, [](V a, V b, V c) { return clamp(a, b, c); });
    case Op::kAffine:    return ternary<T>(scalars, [](V a, V b, V c) { return xsimd::fma(a, b, c); });
    default:             return nullptr;
  }
  // clang-format on
}

}  // namespace

MapKernel float_kernel(Op op, DType dtype, unsigned scalars) {
  return for_float(dtype, [&]<class T>(T) { return float_kernel_for<T>(op, scalars); });
}

}  // namespace legato::native::LEGATO_ISA

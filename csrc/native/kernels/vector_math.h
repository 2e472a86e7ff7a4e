// The functions that models spend their time in. docs/native.md has their measured errors.
#pragma once

#include "native/kernels/simd.h"

namespace legato::native::LEGATO_ISA {

template <class T>
struct ExpConstants;

// `kSeries` approximates (exp(r) - 1 - r) / r^2 for |r| <= ln(2) / 2: a Chebyshev fit, highest power first.
// `kLn2High` ends in enough zeros that its products with an exponent are exact.
template <>
struct ExpConstants<float> {
  using Bits = int32_t;
  static constexpr int kMantissa = 23;
  static constexpr float kRounder = 0x1.8p23F + 127;  // adding it leaves a biased exponent in the lowest bits
  static constexpr float kLn2High = 0x1.62e4p-1F;
  static constexpr float kLn2Low = 1.42860682e-6F;
  static constexpr float kNormal = 87;       // within this, the result is a normal number
  static constexpr float kZero = -104;       // below this it is zero
  static constexpr float kOverflows = 89;    // from this on it is infinite
  static constexpr float kTanhIsOne = 10;
  static constexpr float kSeries[] = {0.00139269266F, 0.00836377387F, 0.0416665501F, 0.166665734F, 0.5F};
};

template <>
struct ExpConstants<double> {
  using Bits = int64_t;
  static constexpr int kMantissa = 52;
  static constexpr double kRounder = 0x1.8p52 + 1023;
  static constexpr double kLn2High = 0x1.62e42feep-1;
  static constexpr double kLn2Low = 1.9082149292705877e-10;
  static constexpr double kNormal = 708;
  static constexpr double kZero = -746;
  static constexpr double kOverflows = 710;
  static constexpr double kTanhIsOne = 20;
  static constexpr double kSeries[] = {2.510134692835034e-8,   2.7621338669142924e-7, 2.7557266418612304e-6,
                                       2.4801518641395994e-5,  0.00019841269864380513, 0.0013888888918939168,
                                       0.0083333333333297935,  0.041666666666620639,  0.16666666666666668,
                                       0.50000000000000011};
};

// exp(x) = 2^n (1 + fraction), where `rounded` is n + kRounder.
template <class T>
struct SplitExp {
  using C = ExpConstants<T>;
  using V = Vector<T>;

  LEGATO_INLINE explicit SplitExp(V x) : rounded(xsimd::fma(x, V(T(1.4426950408889634)), V(C::kRounder))) {
    const V n = rounded - C::kRounder;
    const V r = xsimd::fnma(n, V(C::kLn2Low), xsimd::fnma(n, V(C::kLn2High), x));
    V series(C::kSeries[0]);
    LEGATO_UNROLL
    for (size_t i = 1; i < sizeof C::kSeries / sizeof(T); ++i) series = xsimd::fma(series, r, V(C::kSeries[i]));
    fraction = xsimd::fma(series, r * r, r);
  }

  LEGATO_INLINE static V power_of_two(V rounded) {
    return xsimd::bitwise_cast<T>(xsimd::bitwise_cast<typename C::Bits>(rounded) << C::kMantissa);
  }

  V rounded;
  V fraction;
};

template <class T>
LEGATO_INLINE Vector<T> clamp(Vector<T> x, Vector<T> low, Vector<T> high) {
  return smaller(high, larger(low, x));
}

template <class T>
LEGATO_INLINE Vector<T> exp(Vector<T> x) {
  using C = ExpConstants<T>;
  using V = Vector<T>;
  if (xsimd::all(xsimd::abs(x) < V(C::kNormal))) [[likely]] {
    const SplitExp<T> parts(x);
    return (parts.fraction + T(1)) * parts.power_of_two(parts.rounded);
  }
  // 2^n is out of range, so it is applied in halves. Masked scores get their zero without a slow underflow.
  const SplitExp<T> parts(clamp(x, V(C::kZero), V(C::kOverflows)));
  const V half = xsimd::fma(parts.rounded - C::kRounder, V(T(0.5)), V(C::kRounder));
  const V rest = parts.rounded - half + C::kRounder;
  const V last = xsimd::select(x < V(C::kZero), V(T(0)), parts.power_of_two(rest));
  return (parts.fraction + T(1)) * parts.power_of_two(half) * last;
}

// e / (e + 2) with e = exp(2|x|) - 1, which stays accurate near zero.
template <class T>
LEGATO_INLINE Vector<T> tanh(Vector<T> x) {
  using V = Vector<T>;
  const V magnitude = smaller(V(ExpConstants<T>::kTanhIsOne), xsimd::abs(x));
  const SplitExp<T> parts(magnitude + magnitude);
  const V power = parts.power_of_two(parts.rounded);
  const V e = xsimd::fma(power, parts.fraction, power - T(1));
  return (e / (e + T(2))) | (x & V(T(-0.0)));
}

template <class T>
LEGATO_INLINE Vector<T> hardswish(Vector<T> x) {
  using V = Vector<T>;
  return x * clamp(x + T(3), V(T(0)), V(T(6))) / T(6);
}

// NaN if either is, and b on a tie.
template <class T>
LEGATO_INLINE Vector<T> maximum(Vector<T> a, Vector<T> b) {
  return xsimd::select(xsimd::isnan(a), a, larger(a, b));
}

template <class T>
LEGATO_INLINE Vector<T> minimum(Vector<T> a, Vector<T> b) {
  return xsimd::select(xsimd::isnan(a), a, smaller(a, b));
}

}  // namespace legato::native::LEGATO_ISA

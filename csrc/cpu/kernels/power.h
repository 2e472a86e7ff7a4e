// x^y as exp(y log x). The product loses as many digits as it has before the point, so the logarithm is computed as a
// sum of two numbers, the second of which holds the rounding error of the first.
#pragma once

#include "cpu/kernels/vector_math.h"

namespace legato::cpu::LEGATO_ISA {

template <class T>
struct Twofold {
  using V = Vector<T>;

  // The first term has no smaller exponent than the second, or is zero.
  LEGATO_INLINE static Twofold sum(V a, V b) { return {a + b, b - ((a + b) - a)}; }
  LEGATO_INLINE static Twofold product(V a, V b) { return {a * b, xsimd::fms(a, b, a * b)}; }

  V high;
  V low;
};

// For a positive normal number. With x = 2^n m and s = (m - 1) / (m + 1), it is n log 2 + 2 (s + s^3 / 3 + s^5 / 5...).
template <class T>
LEGATO_INLINE Twofold<T> twofold_log(Vector<T> x) {
  using V = Vector<T>;
  using C = ExpConstants<T>;
  using Bits = std::make_unsigned_t<typename C::Bits>;
  constexpr int kLastPower = sizeof(T) == 4 ? 13 : 25;
  constexpr T kThirds = T(2) / 3;
  constexpr T kThirdsLow = sizeof(T) == 4 ? -0x1.555556p-26 : 0x1.5555555555555p-55;
  constexpr T kShifted = Bits{1} << C::kMantissa;  // its lowest bits hold an integer

  const auto root = xsimd::bitwise_cast<Bits>(V(T(0.7071067811865476)));
  const auto moved = xsimd::bitwise_cast<Bits>(x) + (xsimd::bitwise_cast<Bits>(V(T(1))) - root);
  const V m = xsimd::bitwise_cast<T>((moved & ((Bits{1} << C::kMantissa) - 1)) + root);
  const V n = (xsimd::bitwise_cast<T>(moved >> C::kMantissa) | V(kShifted)) -
              (kShifted + T(std::numeric_limits<T>::max_exponent - 1));

  const V f = m - T(1);
  const V inverse = T(1) / (m + T(1));
  const V s = f * inverse;
  const V s_low = minus_product(s, f, minus_product(s, V(T(2)), f)) * inverse;
  const auto square = Twofold<T>::product(s, s);
  const auto cube = Twofold<T>::product(square.high, s);
  const auto third = Twofold<T>::product(cube.high, V(kThirds));
  V series(T(2) / kLastPower);
  LEGATO_UNROLL
  for (int power = kLastPower - 2; power >= 5; power -= 2) series = xsimd::fma(series, square.high, V(T(2) / power));

  V low = xsimd::fma(xsimd::fma(square.low, s, cube.low), V(kThirds), third.low);
  low = xsimd::fma(cube.high, xsimd::fma(series, square.high, V(kThirdsLow)), low);
  low = xsimd::fma(s_low + s_low, xsimd::fma(square.high, square.high + T(1), V(T(1))), low);
  const auto fraction = Twofold<T>::sum(s + s, third.high);
  const auto whole = Twofold<T>::sum(n * C::kLn2High, fraction.high);
  return Twofold<T>::sum(whole.high, xsimd::fma(n, V(C::kLn2Low), low + fraction.low + whole.low));
}

// NaN unless x and the result are normal numbers, and everywhere without fused multiply-adds.
template <class T>
LEGATO_INLINE Vector<T> pow(Vector<T> x, Vector<T> y) {
  using V = Vector<T>;
  using C = ExpConstants<T>;
  using Limits = std::numeric_limits<T>;
  if constexpr (!kFusesProducts) return V(Limits::quiet_NaN());
  const V magnitude = xsimd::abs(x);
  const Twofold<T> log = twofold_log(magnitude);
  const auto z = Twofold<T>::product(y, log.high);

  const V rounded = xsimd::fma(z.high, V(T(1.4426950408889634)), V(C::kRounder));
  const V n = rounded - C::kRounder;
  const V low = minus_product(n, V(C::kLn2Low), xsimd::fma(y, log.low, z.low));
  const auto r = Twofold<T>::sum(minus_product(n, V(C::kLn2High), z.high), low);
  const auto linear = Twofold<T>::sum(V(T(1)), r.high);
  const V rest =
      xsimd::fma(polynomial(C::kSeries, r.high), r.high * r.high, xsimd::fma(r.low, linear.high, linear.low));
  const V result = (linear.high + rest) * SplitExp<T>::power_of_two(rounded);

  const V half = y * T(0.5);
  const V sign = xsimd::select(xsimd::floor(half) == half, V(T(0)), x & V(T(-0.0)));
  const auto is_real = (x > V(T(0))) | (xsimd::floor(y) == y);
  const auto is_normal = (magnitude >= V(Limits::min())) & (magnitude <= V(Limits::max()));
  return xsimd::select(is_real & is_normal & (xsimd::abs(z.high) < V(C::kNormal - 1)), result | sign,
                       V(Limits::quiet_NaN()));
}

}  // namespace legato::cpu::LEGATO_ISA

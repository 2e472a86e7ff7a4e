// The functions that models spend their time in. docs/native.md has their measured errors.
#pragma once

#include "cpu/kernels/simd.h"

namespace legato::cpu::LEGATO_ISA {

// a b + c, rounded once with every instruction set. xsimd's rounds twice where the set has no such instruction.
template <class T>
LEGATO_INLINE Vector<T> fused_multiply_add(Vector<T> a, Vector<T> b, Vector<T> c) {
  if constexpr (kFusesProducts) return xsimd::fma(a, b, c);
  T lanes[3][kLanes<T>];
  store(lanes[0], a);
  store(lanes[1], b);
  store(lanes[2], c);
  for (int64_t i = 0; i < kLanes<T>; ++i) {
    if constexpr (sizeof(T) == 4) lanes[0][i] = __builtin_fmaf(lanes[0][i], lanes[1][i], lanes[2][i]);
    if constexpr (sizeof(T) == 8) lanes[0][i] = __builtin_fma(lanes[0][i], lanes[1][i], lanes[2][i]);
  }
  return load(lanes[0]);
}

// The highest power comes first. All the series here are fits that keep the largest error small.
template <class T, size_t kCount>
LEGATO_INLINE Vector<T> polynomial(const T (&factors)[kCount], Vector<T> x) {
  Vector<T> sum(factors[0]);
  LEGATO_UNROLL
  for (size_t i = 1; i < kCount; ++i) sum = xsimd::fma(sum, x, Vector<T>(factors[i]));
  return sum;
}

template <class T>
struct ExpConstants;

// `kSeries` approximates (exp(r) - 1 - r) / r^2 for |r| <= ln(2) / 2.
// `kLn2High` ends in enough zeros that its products with an exponent are exact.
template <>
struct ExpConstants<float> {
  using Bits = int32_t;
  static constexpr int kMantissa = 23;
  static constexpr float kRounder = 0x1.8p23F + 127;  // adding it leaves a biased exponent in the lowest bits
  static constexpr float kLn2High = 0x1.62e4p-1F;
  static constexpr float kLn2Low = 1.42860682e-6F;
  static constexpr float kNormal = 87;     // within this, the result is a normal number
  static constexpr float kZero = -104;     // below this it is zero
  static constexpr float kOverflows = 89;  // from this on it is infinite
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
  static constexpr double kSeries[] = {2.510134692835034e-8,  2.7621338669142924e-7,  2.7557266418612304e-6,
                                       2.4801518641395994e-5, 0.00019841269864380513, 0.0013888888918939168,
                                       0.0083333333333297935, 0.041666666666620639,   0.16666666666666668,
                                       0.50000000000000011};
};

// exp(x) = 2^n (1 + fraction), where `rounded` is n + kRounder.
template <class T>
struct SplitExp {
  using C = ExpConstants<T>;
  using V = Vector<T>;

  LEGATO_INLINE explicit SplitExp(V x) : rounded(xsimd::fma(x, V(T(1.4426950408889634)), V(C::kRounder))) {
    const V n = rounded - C::kRounder;
    const V r = minus_product(n, V(C::kLn2Low), minus_product(n, V(C::kLn2High), x));
    fraction = xsimd::fma(polynomial(C::kSeries, r), r * r, r);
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

// 2^x for x from -127, which gives zero, to 0. It has half of exp's steps, and an error of under two units.
LEGATO_INLINE Vector<float> exp2_up_to_one(Vector<float> x) {
  static constexpr float kSeries[] = {0.00132647459F, 0.00967152044F, 0.0555073358F, 0.240222424F, 0.693147004F, 1};
  constexpr float kRounder = ExpConstants<float>::kRounder;
  const Vector<float> rounded = x + kRounder;
  return polynomial(kSeries, x - (rounded - kRounder)) * SplitExp<float>::power_of_two(rounded);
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

// `kNear` approximates erf(x) / x - 1 in x^2 up to 1, and `kFar` log(1 - erf(x)) in x - 1 from there to 4.
LEGATO_INLINE Vector<float> erf(Vector<float> x) {
  using V = Vector<float>;
  static constexpr float kNear[] = {7.88911954e-05F, -0.000802084128F, 0.00518953534F, -0.0268544446F,
                                    0.112836002F,    -0.376126271F,    0.128379166F};
  static constexpr float kFar[] = {-0.00115042412F, 0.00902601426F, -0.0410259191F,
                                   -0.84322697F,    -2.63895853F,   -1.84960561F};
  const V magnitude = smaller(V(4.0F), xsimd::abs(x));
  const V near = xsimd::fma(polynomial(kNear, magnitude * magnitude), magnitude, magnitude);
  const SplitExp<float> tail(polynomial(kFar, magnitude - 1.0F));
  const V far = minus_product(tail.fraction + 1.0F, tail.power_of_two(tail.rounded), V(1.0F));
  return xsimd::select(magnitude > V(1.0F), far, near) | (x & V(-0.0F));
}

// `kNear` is as above. From 1 to 6, `kFar` approximates (1 - erf(x)) exp(x^2) in (x - 3) / (x + 3).
LEGATO_INLINE Vector<double> erf(Vector<double> x) {
  using V = Vector<double>;
  static constexpr double kNear[] = {5.957176147748911e-11,   -1.1372848856791674e-09, 1.4659775274047436e-08,
                                     -1.6350312701054695e-07, 1.6461000484121368e-06,  -1.4925595266831182e-05,
                                     0.0001205533111164271,   -0.000854832698083379,   0.0052239776248180145,
                                     -0.026866170645076792,   0.11283791670954879,     -0.3761263890318375,
                                     0.1283791670955126};
  static constexpr double kFar[] = {1.2801900862962662e-06, 2.023603179641757e-06, -8.008021319412685e-06,
                                    -1.284889451252353e-05, 6.406182073530546e-05, 4.525472635483354e-05,
                                    -0.0005970623517093284, 0.0007077464443901538, 0.004269136347508256,
                                    -0.024392499318273194,  0.07166583719774874,   -0.15011593650078744,
                                    0.24560380171233195,    -0.32623356004303716,  0.17900115118138996};
  const V magnitude = smaller(V(6.0), xsimd::abs(x));
  const V square = magnitude * magnitude;
  const V near = xsimd::fma(polynomial(kNear, square), magnitude, magnitude);
  const SplitExp<double> bell(-square);
  const V tail = polynomial(kFar, (magnitude - 3.0) / (magnitude + 3.0)) * bell.power_of_two(bell.rounded);
  const V far = 1.0 - xsimd::fma(tail, bell.fraction, tail);
  return xsimd::select(magnitude > V(1.0), far, near) | (x & V(-0.0));
}

template <class T>
struct SineConstants;

// In r^2, for |r| <= pi / 4: `kSine` approximates (sin(r) / r - 1) / r^2, and `kCosine` (cos(r) - 1 + r^2 / 2) / r^4.
template <>
struct SineConstants<float> {
  static constexpr float kLargest = 1e5F;
  static constexpr float kHalfPi[] = {0x1.921fb6p+0F, -0x1.777a5cp-25F, -0x1.ee59dap-50F};
  static constexpr float kSine[] = {2.72487017e-6F, -0.000198400773F, 0.00833333186F, -0.166666667F};
  static constexpr float kCosine[] = {2.45469318e-5F, -0.00138882984F, 0.0416666646F};
};

template <>
struct SineConstants<double> {
  static constexpr double kLargest = 1e13;
  static constexpr double kHalfPi[] = {0x1.921fb54442d18p+0, 0x1.1a62633145c07p-54, -0x1.f1976b7ed8fbcp-110};
  static constexpr double kSine[] = {1.5917567478906799e-10,  -2.5051124031382081e-8, 2.7557316064986772e-6,
                                     -0.00019841269836686008, 0.0083333333333309004,  -0.16666666666666665};
  static constexpr double kCosine[] = {-1.1382280957702633e-11, 2.0876141380294957e-9,  -2.7557317248229366e-7,
                                       2.4801587298720292e-5,   -0.0013888888888887367, 0.041666666666666665};
};

template <int kQuarters>
Vector<float> sine_in_double(Vector<float> x);

// sin(x + kQuarters pi / 2). NaN where x is too large to reduce exactly, which without fused multiply-adds is
// wherever it needs reducing at all.
template <int kQuarters, class T>
LEGATO_INLINE Vector<T> sine(Vector<T> x) {
  using C = SineConstants<T>;
  using V = Vector<T>;
  using Bits = ExpConstants<T>::Bits;
  constexpr T kLargest = kFusesProducts ? C::kLargest : T(0.75);
  constexpr T kRounder = T(3) * (Bits{1} << (ExpConstants<T>::kMantissa - 1));
  const V rounded = xsimd::fma(x, V(T(0.6366197723675814)), V(kRounder));
  V r = x;
  LEGATO_UNROLL
  for (const T part : C::kHalfPi) r = minus_product(rounded - kRounder, V(part), r);
  const V square = r * r;
  const V sin_r = xsimd::fma(polynomial(C::kSine, square), square * r, r);
  const V cos_r = xsimd::fma(xsimd::fma(polynomial(C::kCosine, square), square, V(T(-0.5))), square, V(T(1)));
  const auto quarter = xsimd::bitwise_cast<Bits>(rounded) + Bits{kQuarters};
  const V y = xsimd::select(xsimd::batch_bool_cast<T>((quarter & Bits{1}) == Bits{0}), sin_r, cos_r);
  const V sign = xsimd::bitwise_cast<T>((quarter & Bits{2}) << (8 * sizeof(T) - 2));
  const auto is_reduced = xsimd::abs(x) < V(kLargest);
  if constexpr (sizeof(T) == 4 && kFusesProducts) {
    if (!xsimd::all(is_reduced)) [[unlikely]]
      return xsimd::select(is_reduced, y ^ sign, sine_in_double<kQuarters>(x));
  }
  return xsimd::select(is_reduced, y ^ sign, V(std::numeric_limits<T>::quiet_NaN()));
}

template <int kQuarters>
[[gnu::noinline]] Vector<float> sine_in_double(Vector<float> x) {
  float lanes[kLanes<float>];
  store(lanes, x);
  for (const int64_t at : {int64_t{0}, kLanes<double>})
    sine<kQuarters>(Vector<double>::load_unaligned(lanes + at)).store_unaligned(lanes + at);
  return load(lanes);
}

// x (1 + erf(x / sqrt(2))) / 2. Beside the 1, only erf's absolute error counts, so one series serves the whole range.
// `kTail` approximates log2(1 - erf(x / sqrt(2))) / x.
LEGATO_INLINE Vector<float> gelu(Vector<float> x) {
  using V = Vector<float>;
  static constexpr float kTail[] = {-2.58259411e-06F, 3.68063302e-05F, -0.000175924302F, -0.0001573724F,
                                    0.00708493358F,   -0.0525077842F,  -0.459205359F,    -1.1511054F};
  const V magnitude = smaller(V(5.8F), xsimd::abs(x));
  const V erf = 1.0F - exp2_up_to_one(polynomial(kTail, magnitude) * magnitude);
  const V half = x * 0.5F;
  return xsimd::fma(xsimd::abs(half), erf, half) | (x & V(-0.0F));
}

LEGATO_INLINE Vector<double> gelu(Vector<double> x) {
  return x * xsimd::fma(erf(x * M_SQRT1_2), Vector<double>(0.5), Vector<double>(0.5));
}

// x (1 + tanh(u)) / 2 is x / (1 + exp(-2u)), which does not cancel.
template <class T>
LEGATO_INLINE Vector<T> gelu_tanh(Vector<T> x) {
  using V = Vector<T>;
  constexpr double kFactor = -1.5957691216057308;  // -2 sqrt(2 / pi)
  return x / (T(1) + exp(x * xsimd::fma(x * x, V(T(0.044715 * kFactor)), V(T(kFactor)))));
}

template <class T>
LEGATO_INLINE Vector<T> hardswish(Vector<T> x) {
  using V = Vector<T>;
  return x * clamp(x + T(3), V(T(0)), V(T(6))) / T(6);
}

template <class T>
LEGATO_INLINE bool is_finite(const T* row, int64_t count) {
  Vector<T> unusual(T(0));  // turns NaN at the first element that is not
  for_vectors<T>(count, [&](auto step) { unusual |= step.get(row) * T(0); });
  return !xsimd::any(xsimd::isnan(unusual));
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

}  // namespace legato::cpu::LEGATO_ISA

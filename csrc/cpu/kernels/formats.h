// The types that kernels read vectors of: the floats themselves, and the narrow ones, which are widened to float32.
#pragma once

#include "cpu/kernels/simd.h"

namespace legato::cpu::LEGATO_ISA {

LEGATO_INLINE float as_float(uint32_t bits) { return __builtin_bit_cast(float, bits); }
LEGATO_INLINE uint32_t as_bits(float value) { return __builtin_bit_cast(uint32_t, value); }
LEGATO_INLINE uint32_t choose(bool condition, uint32_t chosen, uint32_t other) {
  const uint32_t mask = -static_cast<uint32_t>(condition);
  return (chosen & mask) | (other & ~mask);
}

inline constexpr uint32_t kMagnitude = 0x7fffffff;
inline constexpr uint32_t kInfinite = 0x7f800000;
inline constexpr uint32_t kUpperHalf = 0xffff0000;
inline constexpr uint32_t kRebias = (127 - 15) << 23;  // from float16's exponent to float32's
inline constexpr uint32_t kLeastNormalHalf = 113 << 23;

LEGATO_INLINE float from_float16(uint16_t half) {
  const uint32_t magnitude = half & 0x7fffU;
  const uint32_t normal = (magnitude << 13U) + choose(magnitude >= 0x7c00, 2 * kRebias, kRebias);
  const uint32_t subnormal = as_bits(static_cast<float>(static_cast<int32_t>(magnitude)) * 0x1p-24F);
  return as_float(choose(magnitude < 0x400, subnormal, normal) | (half & 0x8000U) << 16U);
}

// Adding a half leaves a small number's multiples of 2^-24, rounded, in the lowest bits.
LEGATO_INLINE uint16_t to_float16(float value) {
  const uint32_t magnitude = as_bits(value) & kMagnitude;
  const bool is_small = magnitude < kLeastNormalHalf;
  const uint32_t subnormal = as_bits(as_float(choose(is_small, magnitude, 0)) + 0.5F) - as_bits(0.5F);
  const uint32_t normal = (magnitude - kRebias + 0xfff + (magnitude >> 13U & 1U)) >> 13U;
  const uint32_t large = choose(magnitude > kInfinite, 0x7e00, choose(normal > 0x7c00, 0x7c00, normal));
  return choose(is_small, subnormal, large) | (as_bits(value) >> 16U & 0x8000U);
}

using Bits = Vector<uint32_t>;

LEGATO_INLINE Bits bits_of(Vector<float> x) { return xsimd::bitwise_cast<uint32_t>(x); }
LEGATO_INLINE Vector<float> with_bits(Bits bits) { return xsimd::bitwise_cast<float>(bits); }

// A narrow unsigned integer for each lane.
template <class Unsigned>
LEGATO_INLINE Bits load_extended(const Unsigned* from) {
  constexpr bool kIsByte = sizeof(Unsigned) == 1;
#ifdef __AVX512F__
  if constexpr (kIsByte) return _mm512_cvtepu8_epi32(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from)));
  return _mm512_cvtepu16_epi32(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(from)));
#elif defined(__AVX2__)
  if constexpr (kIsByte) return _mm256_cvtepu8_epi32(_mm_loadl_epi64(reinterpret_cast<const __m128i*>(from)));
  return _mm256_cvtepu16_epi32(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from)));
#else
#ifdef __aarch64__
  if constexpr (!kIsByte) return vmovl_u16(vld1_u16(from));
#endif
  uint32_t lanes[kLanes<float>];
  for (int64_t i = 0; i < kLanes<float>; ++i) lanes[i] = from[i] & (kIsByte ? 0xffU : 0xffffU);
  return load(lanes);
#endif
}

// Each lane is below 2^16.
LEGATO_INLINE void store_truncated(uint16_t* to, Bits bits) {
#ifdef __AVX512F__
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(to), _mm512_cvtepi32_epi16(bits));
#elif defined(__AVX2__)
  _mm_storeu_si128(reinterpret_cast<__m128i*>(to),
                   _mm_packus_epi32(_mm256_castsi256_si128(bits), _mm256_extracti128_si256(bits, 1)));
#elif defined(__aarch64__)
  vst1_u16(to, vmovn_u32(bits));
#else
  uint32_t lanes[kLanes<float>];
  store(lanes, bits);
  for (int64_t i = 0; i < kLanes<float>; ++i) to[i] = lanes[i];
#endif
}

// A format has an `Element` in memory and a `Real` in registers. `get` and `put` take a step of `for_vectors`, and read
// zeros past the end.
template <class T>
struct Plain {
  using Element = T;
  using Real = T;

  LEGATO_INLINE static Vector<T> get(auto step, const T* from) { return step.get(from, 0); }
  LEGATO_INLINE static void put(auto step, T* to, Vector<T> x) { step.put(to, x); }
  LEGATO_INLINE static Vector<T> rounded(Vector<T> x) { return x; }
};

// `Self` has `read` and perhaps `write`, for whole vectors.
template <class Self, class Stored>
struct Narrow {  // NOLINT(bugprone-crtp-constructor-accessibility): a format must stay an aggregate
  using Element = Stored;
  using Real = float;
  using V = Vector<float>;

  LEGATO_INLINE static V get(Whole<float> step, const Stored* from) { return Self::read(from + step.at); }
  LEGATO_INLINE static V get(Remainder<float> step, const Stored* from) {
    Stored lanes[kLanes<float>] = {};
    std::memcpy(lanes, from + step.at, step.count * sizeof(Stored));
    return Self::read(lanes);
  }
  LEGATO_INLINE static void put(Whole<float> step, Stored* to, V x) { Self::write(to + step.at, x); }
  LEGATO_INLINE static void put(Remainder<float> step, Stored* to, V x) {
    Stored lanes[kLanes<float>];
    Self::write(lanes, x);
    std::memcpy(to + step.at, lanes, step.count * sizeof(Stored));
  }
};

struct BFloat16 : Narrow<BFloat16, uint16_t> {
  LEGATO_INLINE static V read(const uint16_t* from) { return with_bits(load_extended(from) << 16); }
  LEGATO_INLINE static void write(uint16_t* to, V x) { store_truncated(to, bits_of(rounded(x)) >> 16); }
  // By integers alone, so that no flag is raised and no subnormal number is flushed.
  LEGATO_INLINE static V rounded(V x) {
    const Bits bits = bits_of(x);
    const Bits nearest = (bits + Bits(0x7fff) + (bits >> 16 & Bits(1))) & Bits(kUpperHalf);
    return with_bits(xsimd::select((bits & Bits(kMagnitude)) > Bits(kInfinite), Bits(0x7fc00000), nearest));
  }
};

struct Float16 : Narrow<Float16, uint16_t> {
  LEGATO_INLINE static V read(const uint16_t* from) {
#ifdef __AVX512F__
    return _mm512_cvtph_ps(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(from)));
#elif defined(__AVX2__)
    return _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from)));
#elif defined(__aarch64__)
    return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(from)));
#else
    float lanes[kLanes<float>];
    for (int64_t i = 0; i < kLanes<float>; ++i) lanes[i] = from_float16(from[i]);
    return load(lanes);
#endif
  }
  LEGATO_INLINE static void write(uint16_t* to, V x) {
#ifdef __AVX512F__
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(to), _mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
#elif defined(__AVX2__)
    _mm_storeu_si128(reinterpret_cast<__m128i*>(to), _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
#elif defined(__aarch64__)
    vst1_u16(to, vreinterpret_u16_f16(vcvt_f16_f32(x)));
#else
    float lanes[kLanes<float>];
    store(lanes, x);
    for (int64_t i = 0; i < kLanes<float>; ++i) to[i] = to_float16(lanes[i]);
#endif
  }
  LEGATO_INLINE static V rounded(V x) {
    uint16_t lanes[kLanes<float>];
    write(lanes, x);
    return read(lanes);
  }
};

struct Int8 : Narrow<Int8, int8_t> {
  LEGATO_INLINE static V read(const int8_t* from) {
#ifdef __AVX512F__
    return _mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from))));
#elif defined(__AVX2__)
    return _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadl_epi64(reinterpret_cast<const __m128i*>(from))));
#else
    float lanes[kLanes<float>];
    for (int64_t i = 0; i < kLanes<float>; ++i) lanes[i] = from[i];
    return load(lanes);
#endif
  }
};

template <class Format>
LEGATO_INLINE void widen(typename Format::Real* to, const typename Format::Element* from, int64_t count) {
  for_vectors<typename Format::Real>(count, [&](auto step) { step.put(to, Format::get(step, from)); });
}

// `to` may be `from`.
template <class Format>
LEGATO_INLINE void narrow(typename Format::Element* to, const typename Format::Real* from, int64_t count) {
  for_vectors<typename Format::Real>(count, [&](auto step) { Format::put(step, to, step.get(from)); });
}

// `choose(Format{})` for a half.
template <class Choose>
LEGATO_INLINE auto for_half(DType dtype, const Choose& choose) {
  return dtype == DType::kBFloat16 ? choose(BFloat16{}) : choose(Float16{});
}

}  // namespace legato::cpu::LEGATO_ISA

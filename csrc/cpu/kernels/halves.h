// float16 and bfloat16 as their bits, and their conversions to and from float32.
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
inline constexpr uint32_t kRebias = (127 - 15) << 23;  // from float16's exponent to float32's
inline constexpr uint32_t kLeastNormalHalf = 113 << 23;

LEGATO_INLINE float from_bfloat16(uint16_t bits) { return as_float(uint32_t{bits} << 16U); }

LEGATO_INLINE uint16_t to_bfloat16(float value) {
  const uint32_t bits = as_bits(value);
  return choose((bits & kMagnitude) > kInfinite, 0x7fc0, (bits + 0x7fff + (bits >> 16U & 1U)) >> 16U);
}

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

// One vector's worth of halves.
template <DType kHalf>
LEGATO_INLINE Vector<float> load_widened(const uint16_t* from) {
  constexpr bool kIsBrain = kHalf == DType::kBFloat16;
#ifdef __AVX512F__
  const __m256i bits = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from));
  return kIsBrain ? _mm512_castsi512_ps(_mm512_slli_epi32(_mm512_cvtepu16_epi32(bits), 16)) : _mm512_cvtph_ps(bits);
#elif defined(__AVX2__)
  const __m128i bits = _mm_loadu_si128(reinterpret_cast<const __m128i*>(from));
  return kIsBrain ? _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(bits), 16)) : _mm256_cvtph_ps(bits);
#else
  float lanes[kLanes<float>];
  for (int64_t i = 0; i < kLanes<float>; ++i) lanes[i] = kIsBrain ? from_bfloat16(from[i]) : from_float16(from[i]);
  return load(lanes);
#endif
}

// The steps of `for_vectors`. The lanes past the end are zeros.
template <DType kHalf>
LEGATO_INLINE Vector<float> get_widened(Whole<float> step, const uint16_t* from) {
  return load_widened<kHalf>(from + step.at);
}

template <DType kHalf>
LEGATO_INLINE Vector<float> get_widened(Remainder<float> step, const uint16_t* from) {
  uint16_t lanes[kLanes<float>] = {};
  std::memcpy(lanes, from + step.at, step.count * sizeof(uint16_t));
  return load_widened<kHalf>(lanes);
}

template <DType kHalf>
LEGATO_INLINE void widen(float* to, const uint16_t* from, int64_t count) {
  for_vectors<float>(count, [&](auto step) { step.put(to, get_widened<kHalf>(step, from)); });
}

}  // namespace legato::cpu::LEGATO_ISA

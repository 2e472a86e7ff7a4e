// From one type to another: plain loops, which the compiler vectorises.
#include "cpu/float_flags.h"
#include "cpu/kernels/simd.h"

namespace legato::cpu::LEGATO_ISA {
namespace {

template <class From, class To, To (*kConvert)(From)>
bool convert(void* out, const void* a, const void* /*b*/, const void* /*c*/, int64_t count) {
  LEGATO_INDEPENDENT
  for (int64_t i = 0; i < count; ++i) static_cast<To*>(out)[i] = kConvert(static_cast<const From*>(a)[i]);
  return true;
}

template <class From, class To>
To cast(From value) {
  return static_cast<To>(value);  // NOLINT(bugprone-signed-char-misuse): an int8 is a number
}

template <class From, class To>
To truth(From value) {
  return value != 0;
}

LEGATO_INLINE float as_float(uint32_t bits) { return __builtin_bit_cast(float, bits); }
LEGATO_INLINE uint32_t as_bits(float value) { return __builtin_bit_cast(uint32_t, value); }
LEGATO_INLINE uint32_t choose(bool condition, uint32_t chosen, uint32_t other) {
  const uint32_t mask = -static_cast<uint32_t>(condition);
  return (chosen & mask) | (other & ~mask);
}

constexpr uint32_t kMagnitude = 0x7fffffff;
constexpr uint32_t kInfinite = 0x7f800000;
constexpr uint32_t kRebias = (127 - 15) << 23;  // from float16's exponent to float32's
constexpr uint32_t kLeastNormalHalf = 113 << 23;

float from_bfloat16(uint16_t bits) { return as_float(uint32_t{bits} << 16U); }

uint16_t to_bfloat16(float value) {
  const uint32_t bits = as_bits(value);
  return choose((bits & kMagnitude) > kInfinite, 0x7fc0, (bits + 0x7fff + (bits >> 16U & 1U)) >> 16U);
}

float from_float16(uint16_t half) {
  const uint32_t magnitude = half & 0x7fffU;
  const uint32_t normal = (magnitude << 13U) + choose(magnitude >= 0x7c00, 2 * kRebias, kRebias);
  const uint32_t subnormal = as_bits(static_cast<float>(static_cast<int32_t>(magnitude)) * 0x1p-24F);
  return as_float(choose(magnitude < 0x400, subnormal, normal) | (half & 0x8000U) << 16U);
}

// Adding a half leaves a small number's multiples of 2^-24, rounded, in the lowest bits.
uint16_t to_float16(float value) {
  const uint32_t magnitude = as_bits(value) & kMagnitude;
  const bool is_small = magnitude < kLeastNormalHalf;
  const uint32_t subnormal = as_bits(as_float(choose(is_small, magnitude, 0)) + 0.5F) - as_bits(0.5F);
  const uint32_t normal = (magnitude - kRebias + 0xfff + (magnitude >> 13U & 1U)) >> 13U;
  const uint32_t large = choose(magnitude > kInfinite, 0x7e00, choose(normal > 0x7c00, 0x7c00, normal));
  return choose(is_small, subnormal, large) | (as_bits(value) >> 16U & 0x8000U);
}

bool narrow_to_float16(void* out, const void* a, const void* b, const void* c, int64_t count) {
  constexpr uint32_t kOverflows = 0x477ff000;
  uint32_t overflows = 0;
  for (int64_t i = 0; i < count; ++i)
    overflows |= (static_cast<const uint32_t*>(a)[i] & kMagnitude) - kOverflows < kInfinite - kOverflows;
  if (overflows != 0) set_float_errors(float_errors() | kOverflow);
  return convert<float, uint16_t, to_float16>(out, a, b, c, count);
}

// Narrower integers are reached through int32. Frameworks differ on floats that are out of an unsigned type's range.
template <class From>
MapKernel convert_from(DType to) {
  if (to == DType::kBool) return convert<From, uint8_t, truth>;
  if (is_float(to)) return for_float(to, []<class To>(To) -> MapKernel { return convert<From, To, cast>; });
  if constexpr (std::is_floating_point_v<From>) {
    return to == DType::kInt32   ? convert<From, int32_t, cast>
           : to == DType::kInt64 ? convert<From, int64_t, cast>
                                 : nullptr;
  } else {
    return for_integer(to, []<class To>(To) -> MapKernel { return convert<From, std::make_unsigned_t<To>, cast>; });
  }
}

}  // namespace

MapKernel convert_kernel(DType from, DType to) {
  if (is_half(from) || is_half(to)) {
    if (to == DType::kFloat32)
      return from == DType::kFloat16 ? convert<uint16_t, float, from_float16> : convert<uint16_t, float, from_bfloat16>;
    if (from != DType::kFloat32) return nullptr;
    return to == DType::kFloat16 ? narrow_to_float16 : convert<float, uint16_t, to_bfloat16>;
  }
  if (from == DType::kBool) {
    if (is_float(to)) return for_float(to, []<class To>(To) -> MapKernel { return convert<uint8_t, To, truth>; });
    return for_integer(to, []<class To>(To) -> MapKernel { return convert<uint8_t, std::make_unsigned_t<To>, truth>; });
  }
  const auto for_source = [&]<class From>(From) { return convert_from<From>(to); };
  return is_float(from) ? for_float(from, for_source) : for_integer(from, for_source);
}

}  // namespace legato::cpu::LEGATO_ISA

// From one type to another. Most are plain loops, which the compiler vectorises.
#include "cpu/float_flags.h"
#include "cpu/kernels/formats.h"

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

template <class Format>
bool widened(void* out, const void* a, const void* /*b*/, const void* /*c*/, int64_t count) {
  widen<Format>(static_cast<float*>(out), static_cast<const Format::Element*>(a), count);
  return true;
}

template <class Format>
bool narrowed(void* out, const void* a, const void* /*b*/, const void* /*c*/, int64_t count) {
#if !defined(__AVX2__) && !defined(__aarch64__)
  // Here no instruction raises the flag.
  constexpr uint32_t kOverflows = 0x477ff000;
  uint32_t overflows = 0;
  for (int64_t i = 0; std::is_same_v<Format, Float16> && i < count; ++i)
    overflows |= (static_cast<const uint32_t*>(a)[i] & kMagnitude) - kOverflows < kInfinite - kOverflows;
  if (overflows != 0) set_float_errors(float_errors() | kOverflow);
#endif
  narrow<Format>(static_cast<uint16_t*>(out), static_cast<const float*>(a), count);
  return true;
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
    if (to == DType::kFloat32) return for_half(from, []<class Format>(Format) -> MapKernel { return widened<Format>; });
    if (from != DType::kFloat32) return nullptr;
    return for_half(to, []<class Format>(Format) -> MapKernel { return narrowed<Format>; });
  }
  if (from == DType::kInt8 && to == DType::kFloat32) return widened<Int8>;
  if (from == DType::kBool) {
    if (is_float(to)) return for_float(to, []<class To>(To) -> MapKernel { return convert<uint8_t, To, truth>; });
    return for_integer(to, []<class To>(To) -> MapKernel { return convert<uint8_t, std::make_unsigned_t<To>, truth>; });
  }
  const auto for_source = [&]<class From>(From) { return convert_from<From>(to); };
  return is_float(from) ? for_float(from, for_source) : for_integer(from, for_source);
}

}  // namespace legato::cpu::LEGATO_ISA

// Elementwise kernels that take or give integers and truth values: plain loops, which the compiler vectorises.
#include "native/kernels/simd.h"

#ifdef __clang__
#define LEGATO_INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define LEGATO_INDEPENDENT _Pragma("GCC ivdep")
#endif

namespace legato::native::LEGATO_ISA {
namespace {

template <class From, class To, class F>
bool map_one(void* out, const void* a, const void* /*b*/, const void* /*c*/, int64_t count) {
  LEGATO_INDEPENDENT
  // NOLINTNEXTLINE(bugprone-signed-char-misuse): an int8 is a number
  for (int64_t i = 0; i < count; ++i) static_cast<To*>(out)[i] = static_cast<To>(F{}(static_cast<const From*>(a)[i]));
  return true;
}

template <class From, class To, class F, bool kScalar>
bool map_two(void* out, const void* a, const void* b, const void* /*c*/, int64_t count) {
  const auto* left = static_cast<const From*>(a);
  const auto* right = static_cast<const From*>(b);
  const From same = *right;
  LEGATO_INDEPENDENT
  for (int64_t i = 0; i < count; ++i) {
    static_cast<To*>(out)[i] = static_cast<To>(F{}(left[i], kScalar ? same : right[i]));
  }
  return true;
}

template <class From, class To, class F>
MapKernel unary(unsigned scalars, F /*function*/) {
  return scalars == 0 ? map_one<From, To, F> : nullptr;
}

template <class From, class To, class F>
MapKernel binary(unsigned scalars, F /*function*/) {
  return scalars == 0 ? map_two<From, To, F, false> : scalars == 2 ? map_two<From, To, F, true> : nullptr;
}

template <class Bits>
bool where(void* out, const void* a, const void* b, const void* c, int64_t count) {
  LEGATO_INDEPENDENT
  for (int64_t i = 0; i < count; ++i) {
    const Bits chosen = static_cast<const Bits*>(b)[i];
    const Bits other = static_cast<const Bits*>(c)[i];
    static_cast<Bits*>(out)[i] = static_cast<const uint8_t*>(a)[i] != 0 ? chosen : other;
  }
  return true;
}

// The frameworks disagree on a zero divisor, and on the one quotient that overflows.
template <class T, bool kRemainder>
bool divide(void* out, const void* a, const void* b, const void* /*c*/, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    const T dividend = static_cast<const T*>(a)[i];
    const T divisor = static_cast<const T*>(b)[i];
    if (divisor == 0 || divisor == -1) return false;
    const T remainder = dividend % divisor;
    const bool rounded_up = remainder != 0 && (remainder < 0) != (divisor < 0);
    static_cast<T*>(out)[i] = kRemainder ? remainder + (rounded_up ? divisor : 0) : dividend / divisor - rounded_up;
  }
  return true;
}

template <class T>
MapKernel integer_kernel(Op op, unsigned scalars) {
  using U = std::make_unsigned_t<T>;  // wraps around
  // clang-format off
  switch (op) {
    case Op::kNeg:      return unary<U, U>(scalars, [](U a) { return -a; });
    case Op::kAbs:      return unary<T, U>(scalars, [](T a) { return a < 0 ? -U(a) : U(a); });
    case Op::kNot:      return unary<U, U>(scalars, [](U a) { return ~a; });
    case Op::kAdd:      return binary<U, U>(scalars, [](U a, U b) { return a + b; });
    case Op::kSub:      return binary<U, U>(scalars, [](U a, U b) { return a - b; });
    case Op::kMul:      return binary<U, U>(scalars, [](U a, U b) { return a * b; });
    case Op::kMax:      return binary<T, T>(scalars, [](T a, T b) { return a > b ? a : b; });
    case Op::kMin:      return binary<T, T>(scalars, [](T a, T b) { return a < b ? a : b; });
    case Op::kAnd:      return binary<U, U>(scalars, [](U a, U b) { return a & b; });
    case Op::kOr:       return binary<U, U>(scalars, [](U a, U b) { return a | b; });
    case Op::kXor:      return binary<U, U>(scalars, [](U a, U b) { return a ^ b; });
    case Op::kFloorDiv: return scalars == 0 ? divide<T, false> : nullptr;
    case Op::kMod:      return scalars == 0 ? divide<T, true> : nullptr;
    default:            return nullptr;
  }
  // clang-format on
}

MapKernel truth_kernel(Op op, unsigned scalars) {
  using B = uint8_t;
  // clang-format off
  switch (op) {
    case Op::kNot: return unary<B, B>(scalars, [](B a) { return a == 0; });
    case Op::kAnd: return binary<B, B>(scalars, [](B a, B b) { return (a != 0) & (b != 0); });
    case Op::kOr:  return binary<B, B>(scalars, [](B a, B b) { return (a | b) != 0; });
    case Op::kXor: return binary<B, B>(scalars, [](B a, B b) { return (a != 0) != (b != 0); });
    default:       return nullptr;
  }
  // clang-format on
}

template <class T>
MapKernel comparison_kernel(Op op, unsigned scalars) {
  // clang-format off
  switch (op) {
    case Op::kLess:      return binary<T, uint8_t>(scalars, [](T a, T b) { return a < b; });
    case Op::kLessEqual: return binary<T, uint8_t>(scalars, [](T a, T b) { return a <= b; });
    case Op::kEqual:     return binary<T, uint8_t>(scalars, [](T a, T b) { return a == b; });
    default:             return binary<T, uint8_t>(scalars, [](T a, T b) { return a != b; });
  }
  // clang-format on
}

template <class From>
MapKernel convert_from(DType to) {
  if (to == DType::kBool) return unary<From, uint8_t>(0, [](From a) { return a != 0; });
  return for_number(to, []<class To>(To) { return unary<From, To>(0, [](From a) { return a; }); });
}

}  // namespace

MapKernel discrete_kernel(Op op, DType dtype, unsigned scalars) {
  if (is_comparison(op)) return for_number(dtype, [&]<class T>(T) { return comparison_kernel<T>(op, scalars); });
  if (op == Op::kWhere && scalars == 0) {
    const int64_t width = size_of(dtype);
    return width == 8 ? where<uint64_t> : width == 4 ? where<uint32_t> : width == 2 ? where<uint16_t> : where<uint8_t>;
  }
  if (dtype == DType::kInt32) return integer_kernel<int32_t>(op, scalars);
  if (dtype == DType::kInt64) return integer_kernel<int64_t>(op, scalars);
  return dtype == DType::kBool ? truth_kernel(op, scalars) : nullptr;
}

MapKernel convert_kernel(DType from, DType to) {
  switch (from) {
    case DType::kBool:
      return for_number(to, []<class To>(To) { return unary<uint8_t, To>(0, [](uint8_t a) { return a != 0; }); });
    case DType::kUInt8:
      return convert_from<uint8_t>(to);
    case DType::kInt8:
      return convert_from<int8_t>(to);
    case DType::kInt16:
      return convert_from<int16_t>(to);
    default:
      return for_number(from, [&]<class From>(From) { return convert_from<From>(to); });
  }
}

}  // namespace legato::native::LEGATO_ISA

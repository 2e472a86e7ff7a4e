// Elementwise kernels that take integers and truth values: plain loops, which the compiler vectorises.
#include "cpu/kernels/simd.h"

namespace legato::cpu::LEGATO_ISA {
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

// Divides in `Real`, which must hold the operands exactly. A quotient then never rounds across an integer.
template <class T, class Whole, class Real, bool kRemainder>
LEGATO_INLINE void divide_as(T* out, const T* a, const T* b, int64_t count) {
  LEGATO_INDEPENDENT
  for (int64_t i = 0; i < count; ++i) {
    // NOLINTBEGIN(bugprone-signed-char-misuse): an int8 is a number
    const auto dividend = static_cast<Whole>(a[i]);
    const auto divisor = static_cast<Whole>(b[i]);
    // NOLINTEND(bugprone-signed-char-misuse)
    const auto quotient = static_cast<Whole>(static_cast<Real>(dividend) / static_cast<Real>(divisor));
    const Whole remainder = dividend - quotient * divisor;
    const Whole rounded_up = std::is_signed_v<Whole> & (remainder != 0) & ((remainder > 0) != (divisor > 0));
    out[i] = static_cast<T>(kRemainder ? remainder + (-rounded_up & divisor) : quotient - rounded_up);
  }
}

// The frameworks disagree on a zero divisor, and on the one quotient that overflows.
template <class T, bool kRemainder>
bool divide(void* out, const void* a, const void* b, const void* /*c*/, int64_t count) {
  using U = std::make_unsigned_t<T>;
  const auto* left = static_cast<const T*>(a);
  const auto* right = static_cast<const T*>(b);
  constexpr U kBias = std::is_signed_v<T> && sizeof(T) >= 4 ? U(1 << 30) : 0;
  U refused = 0;
  U spread = 0;
  for (int64_t i = 0; i < count; ++i) {
    refused |= (right[i] == 0) | (right[i] == T(-1) && std::is_signed_v<T>);
    spread |= (U(left[i]) + kBias) | (U(right[i]) + kBias);
  }
  if (refused != 0) return false;
  if (uint64_t{spread} >> 31U == 0) {
    divide_as<T, int32_t, double, kRemainder>(static_cast<T*>(out), left, right, count);
  } else if constexpr (sizeof(T) >= 4) {
    divide_as<T, T, T, kRemainder>(static_cast<T*>(out), left, right, count);
  }
  return true;
}

// Whether all that many integers are from 0 to below `limit`.
template <class T>
LEGATO_INLINE bool are_below(const void* data, int64_t count, std::make_unsigned_t<T> limit) {
  using U = std::make_unsigned_t<T>;
  U beyond = 0;
  for (int64_t i = 0; i < count; ++i) beyond |= static_cast<const U*>(data)[i] >= limit;
  return beyond == 0;
}

bool check_indices(void* out, const void* a, const void* b, const void* /*c*/, int64_t count) {
  const uint64_t limit = *static_cast<const uint64_t*>(b);
  std::memmove(out, a, count * sizeof(int64_t));
  return are_below<int64_t>(out, count, limit);
}

template <class T, class F, bool kScalar>
bool shift(void* out, const void* a, const void* b, const void* c, int64_t count) {
  return are_below<T>(b, kScalar ? 1 : count, 8 * sizeof(T)) && map_two<T, T, F, kScalar>(out, a, b, c, count);
}

template <class T, class F>
MapKernel shifting(unsigned scalars, F /*function*/) {
  return scalars == 0 ? shift<T, F, false> : scalars == 2 ? shift<T, F, true> : nullptr;
}

// What does not depend on the sign. It wraps around.
template <class U>
MapKernel modular_kernel(Op op, unsigned scalars) {
  // clang-format off
  switch (op) {
    case Op::kNeg:      return unary<U, U>(scalars, [](U a) { return -a; });
    case Op::kNot:      return unary<U, U>(scalars, [](U a) { return ~a; });
    case Op::kAdd:      return binary<U, U>(scalars, [](U a, U b) { return a + b; });
    case Op::kSub:      return binary<U, U>(scalars, [](U a, U b) { return a - b; });
    case Op::kMul:      return binary<U, U>(scalars, [](U a, U b) { return 1U * a * b; });
    case Op::kAnd:      return binary<U, U>(scalars, [](U a, U b) { return a & b; });
    case Op::kOr:       return binary<U, U>(scalars, [](U a, U b) { return a | b; });
    case Op::kXor:      return binary<U, U>(scalars, [](U a, U b) { return a ^ b; });
    case Op::kLeft:     return shifting<U>(scalars, [](U a, U b) { return a << b; });
    case Op::kEqual:    return binary<U, uint8_t>(scalars, [](U a, U b) { return a == b; });
    case Op::kNotEqual: return binary<U, uint8_t>(scalars, [](U a, U b) { return a != b; });
    default:            return nullptr;
  }
  // clang-format on
}

template <class T>
MapKernel integer_kernel(Op op, unsigned scalars) {
  using U = std::make_unsigned_t<T>;
  // clang-format off
  switch (op) {
    case Op::kAbs:       return unary<T, U>(scalars, [](T a) { return a < 1 ? U(-U(a)) : U(a); });
    case Op::kMax:       return binary<T, T>(scalars, [](T a, T b) { return a > b ? a : b; });
    case Op::kMin:       return binary<T, T>(scalars, [](T a, T b) { return a < b ? a : b; });
    case Op::kLess:      return binary<T, uint8_t>(scalars, [](T a, T b) { return a < b; });
    case Op::kLessEqual: return binary<T, uint8_t>(scalars, [](T a, T b) { return a <= b; });
    case Op::kRight:     return shifting<T>(scalars, [](T a, T b) { return a >> b; });
    case Op::kFloorDiv:  return scalars == 0 ? divide<T, false> : nullptr;
    case Op::kMod:       return scalars == 0 ? divide<T, true> : nullptr;
    default:             return modular_kernel<U>(op, scalars);
  }
  // clang-format on
}

// A view of bytes as booleans may hold any number for true.
MapKernel truth_kernel(Op op, unsigned scalars) {
  using B = uint8_t;
  // clang-format off
  switch (op) {
    case Op::kNot:       return unary<B, B>(scalars, [](B a) { return a == 0; });
    case Op::kAnd:       return binary<B, B>(scalars, [](B a, B b) { return (a != 0) & (b != 0); });
    case Op::kOr:        return binary<B, B>(scalars, [](B a, B b) { return (a | b) != 0; });
    case Op::kNotEqual:
    case Op::kXor:       return binary<B, B>(scalars, [](B a, B b) { return (a != 0) != (b != 0); });
    case Op::kEqual:     return binary<B, B>(scalars, [](B a, B b) { return (a != 0) == (b != 0); });
    case Op::kLess:      return binary<B, B>(scalars, [](B a, B b) { return (a == 0) & (b != 0); });
    case Op::kLessEqual: return binary<B, B>(scalars, [](B a, B b) { return (a == 0) | (b != 0); });
    default:             return nullptr;
  }
  // clang-format on
}

}  // namespace

MapKernel discrete_kernel(Op op, DType dtype, unsigned scalars) {
  if (op == Op::kWhere && scalars == 0) {
    const int64_t width = size_of(dtype);
    return width == 8 ? where<uint64_t> : width == 4 ? where<uint32_t> : width == 2 ? where<uint16_t> : where<uint8_t>;
  }
  if (op == Op::kIndex)
    return dtype == DType::kInt64 && (scalars & 1U) == 0 ? check_indices : nullptr;  // its limit is the same for all
  if (dtype == DType::kBool) return truth_kernel(op, scalars);
  return for_integer(dtype, [&]<class T>(T) { return integer_kernel<T>(op, scalars); });
}

}  // namespace legato::cpu::LEGATO_ISA

// Elementwise kernels that take floats. To add one, give it a case in `float_kernel_for`.
#include <cmath>

#include "cpu/float_flags.h"
#include "cpu/kernels/map.h"
#include "cpu/kernels/power.h"

namespace legato::cpu::LEGATO_ISA {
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

// Collects the elements that a vector function cannot be trusted with, and gives them the C library's results. The
// vector function computes all its branches, so only the flags that the C library raises are kept.
template <class T>
class Mender {
 public:
  LEGATO_INLINE Mender(T* out, T (*exact)(T, T)) : out_(out), exact_(exact), errors_(float_errors()) {}
  Mender(const Mender&) = delete;
  Mender& operator=(const Mender&) = delete;
  LEGATO_INLINE ~Mender() {
    if (count_ > 0) mend();
    set_float_errors(errors_);
  }

  // After the vector at `at` has been stored.
  [[gnu::noinline]] void note(int64_t at, uint64_t lanes, Vector<T> x, Vector<T> y) {
    T arguments[2][kLanes<T>];
    store(arguments[0], x);
    store(arguments[1], y);
    for (; lanes != 0; lanes &= lanes - 1) {
      const int lane = __builtin_ctzll(lanes);
      items_[count_++] = {at + lane, arguments[0][lane], arguments[1][lane]};
    }
    if (count_ > kRoom - kLanes<T>) mend();
  }

 private:
  static constexpr int kRoom = 128;

  [[gnu::noinline]] void mend() {
    set_float_errors(0);
    for (int i = 0; i < count_; ++i) out_[items_[i].at] = exact_(items_[i].x, items_[i].y);
    errors_ |= float_errors();
    count_ = 0;
  }

  T* out_;
  T (*exact_)(T, T);
  unsigned errors_;
  int count_ = 0;
  struct {
    int64_t at;
    T x;
    T y;
  } items_[kRoom];
};

// A function that is trusted only where its argument is normal or zero and its result is finite, as xsimd's are.
template <class T, class Fast, class Exact>
[[gnu::flatten]] bool library_map(void* out, const void* a, const void* /*b*/, const void* /*c*/, int64_t count) {
  using V = Vector<T>;
  const V zero(T(0));
  Mender<T> mender(static_cast<T*>(out), Exact{});
  for (int64_t at = 0; at < count; at += kLanes<T>) {
    const int64_t left = count - at;
    const T* from = static_cast<const T*>(a) + at;
    const V x = left >= kLanes<T> ? load(from) : load_first(from, left, V(T(0.5)));
    V y = Fast{}(x);
    y = xsimd::select((x == zero) & (y == zero), x, y);  // the odd functions keep the sign of a zero
    T* to = static_cast<T*>(out) + at;
    left >= kLanes<T> ? store(to, y) : store_first(to, left, y);
    const auto subnormal = (x != zero) & (xsimd::abs(x) < V(std::numeric_limits<T>::min()));
    const auto unusual = subnormal | xsimd::isnan(x * zero + y * zero);
    if (xsimd::any(unusual)) [[unlikely]]
      mender.note(at, unusual.mask(), x, x);
  }
  return true;
}

template <class T, class Fast, class Exact>
MapKernel library(unsigned scalars, Fast /*fast*/, Exact /*exact*/) {
  return scalars == 0 ? library_map<T, Fast, Exact> : nullptr;
}

#define LEGATO_EXACT(name) [](T x, T) -> T { return sizeof(T) == 4 ? ::name##f(x) : ::name(x); }
#define LEGATO_LIBRARY(name) library<T>(scalars, [](V x) { return xsimd::name(x); }, LEGATO_EXACT(name))

template <class T>
[[gnu::flatten]] bool power(void* out, const void* a, const void* b, const void* /*c*/, int64_t count) {
  Mender<T> mender(static_cast<T*>(out), [](T x, T y) -> T { return sizeof(T) == 4 ? ::powf(x, y) : ::pow(x, y); });
  for_vectors<T>(count, [&](auto step) {
    const Vector<T> base = step.get(static_cast<const T*>(a));
    const Vector<T> exponent = step.get(static_cast<const T*>(b));
    const Vector<T> result = pow(base, exponent);
    step.put(static_cast<T*>(out), result);
    if (xsimd::any(xsimd::isnan(result))) [[unlikely]]
      mender.note(step.at, xsimd::isnan(result).mask() & step.lanes(), base, exponent);
  });
  return true;
}

// The eight bytes of 0 or 1 for each eight bits.
struct Spread {
  constexpr Spread() {
    for (unsigned bit = 0; bit < 256 * 8; ++bit) bytes[bit / 8] |= uint64_t{bit / 8 >> bit % 8 & 1U} << 8 * (bit % 8);
  }
  uint64_t bytes[256]{};
};
constexpr Spread kSpread;

template <class T, class F, unsigned kScalars>
bool compare(void* out, const void* a, const void* b, const void* /*c*/, int64_t count) {
  constexpr int64_t kTogether = 16;
  const Operand<T, (kScalars & 1U) != 0> first(a);
  const Operand<T, (kScalars & 2U) != 0> second(b);
  auto* const result = static_cast<uint8_t*>(out);
  int64_t at = 0;
  for (; at + kTogether <= count; at += kTogether) {
    uint64_t bits = 0;
    LEGATO_UNROLL
    for (int64_t i = 0; i < kTogether; i += kLanes<T>)
      bits |= F{}(first.at(Whole<T>{at + i}), second.at(Whole<T>{at + i})).mask() << i;
    std::memcpy(result + at, &kSpread.bytes[bits & 255U], 8);
    std::memcpy(result + at + 8, &kSpread.bytes[bits >> 8U], 8);
  }
  for (; at < count; ++at) {
    result[at] = F{}(first.elements[(kScalars & 1U) != 0 ? 0 : at], second.elements[(kScalars & 2U) != 0 ? 0 : at]);
  }
  return true;
}

// No framework reports an error for a comparison with NaN.
template <MapKernel kKernel>
bool quietly(void* out, const void* a, const void* b, const void* c, int64_t count) {
  const unsigned errors = float_errors();
  kKernel(out, a, b, c, count);
  set_float_errors(errors);
  return true;
}

template <class T, class F>
MapKernel comparison(unsigned scalars, F /*function*/) {
  return scalars == 0   ? quietly<compare<T, F, 0>>
         : scalars == 1 ? quietly<compare<T, F, 1>>
         : scalars == 2 ? quietly<compare<T, F, 2>>
                        : nullptr;
}

// Gives up on a number whose double is infinite. A framework's GELU makes of it what its processor's kernel happens to.
template <class T, MapKernel kKernel>
bool unless_huge(void* out, const void* a, const void* b, const void* c, int64_t count) {
  const Vector<T> most(std::numeric_limits<T>::max() / 2);
  xsimd::batch_bool<T> huge(false);
  for_vectors<T, 4>(count, [&](auto step) { huge = huge | (step.get(static_cast<const T*>(a)) > most); });
  return kKernel(out, a, b, c, count) && !xsimd::any(huge);
}

template <class T>
MapKernel gelu_kernel(unsigned scalars) {
  using Gelu = decltype([](Vector<T> a) { return gelu(a); });
  return scalars == 0 ? unless_huge<T, map<T, Gelu, 0>> : nullptr;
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
  using Fused = decltype([](V a, V b, V c) { return fused_multiply_add(a, b, c); });
  // clang-format off
  switch (op) {
    case Op::kBounded:   return scalars == 0 ? unless_infinite<T> : nullptr;
    case Op::kNeg:       return unary<T>(scalars, [](V a) { return a ^ V(T(-0.0)); });
    case Op::kAbs:       return unary<T>(scalars, [](V a) { return xsimd::abs(a); });
    case Op::kSqrt:      return unary<T>(scalars, [](V a) { return square_root(a); });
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
    case Op::kTan:       return library<T>(scalars, [](V a) { return sine<0>(a) / sine<1>(a); }, LEGATO_EXACT(tan));
    case Op::kAsin:      return LEGATO_LIBRARY(asin);
    case Op::kAcos:      return LEGATO_LIBRARY(acos);
    case Op::kErf:       return unary<T>(scalars, [](V a) { return erf(a); });
    case Op::kGelu:      return gelu_kernel<T>(scalars);
    case Op::kGeluTanh:  return unary<T>(scalars, [](V a) { return gelu_tanh(a); });
    case Op::kLess:      return comparison<T>(scalars, [](auto a, auto b) { return a < b; });
    case Op::kLessEqual: return comparison<T>(scalars, [](auto a, auto b) { return a <= b; });
    case Op::kEqual:     return comparison<T>(scalars, [](auto a, auto b) { return a == b; });
    case Op::kNotEqual:  return comparison<T>(scalars, [](auto a, auto b) { return !(a == b); });
    case Op::kAdd:       return binary<T>(scalars, [](V a, V b) { return a + b; });
    case Op::kSub:       return binary<T>(scalars, [](V a, V b) { return a - b; });
    case Op::kMul:       return binary<T>(scalars, [](V a, V b) { return a * b; });
    case Op::kDiv:       return binary<T>(scalars, [](V a, V b) { return a / b; });
    case Op::kMax:       return binary<T>(scalars, [](V a, V b) { return maximum(a, b); });
    case Op::kMin:       return binary<T>(scalars, [](V a, V b) { return minimum(a, b); });
    case Op::kPow:       return scalars == 0 ? power<T> : nullptr;
    case Op::kClamp:     return ternary<T>(scalars, [](V a, V b, V c) { return clamp(a, b, c); });
    case Op::kAffine:    return ternary<T>(scalars, [](V a, V b, V c) { return a * b + c; });
    case Op::kFma:       return scalars == 2 ? map<T, Fused, 2> : ternary<T>(scalars, Fused{});
    default:             return nullptr;
  }
  // clang-format on
}

}  // namespace

MapKernel float_kernel(Op op, DType dtype, unsigned scalars) {
  return for_float(dtype, [&]<class T>(T) { return float_kernel_for<T>(op, scalars); });
}

}  // namespace legato::cpu::LEGATO_ISA

// What all kernels share. This folder is compiled once for each instruction set, into the namespace LEGATO_ISA.
//
// The linker keeps one copy of an inline function, whichever set it was compiled for. So code here calls nothing from
// outside that namespace but ordinary functions and ones so small that they are always inlined.
#pragma once

#include <cstring>
#include <limits>
#include <type_traits>
#include <utility>
#include <xsimd/xsimd.hpp>

#include "cpu/aligned_memory.h"
#include "cpu/kernels.h"
#include "cpu/threads.h"

#define LEGATO_INLINE [[gnu::always_inline]] inline
#define LEGATO_UNROLL _Pragma("GCC unroll 16")

namespace legato::cpu::LEGATO_ISA {

template <class T>
using Vector = xsimd::batch<T>;

template <class T>
inline constexpr int64_t kLanes = Vector<T>::size;

template <class T>
inline constexpr T kInfinity = std::numeric_limits<T>::infinity();

#if defined(__FMA__) || defined(__aarch64__)
inline constexpr bool kFusesProducts = true;
#else
inline constexpr bool kFusesProducts = false;
#endif

#if defined(__AVX512F__) || defined(__aarch64__)
inline constexpr int kRegisters = 32;
#else
inline constexpr int kRegisters = 16;
#endif

template <class T>
LEGATO_INLINE Vector<T> load(const T* from) {
  return Vector<T>::load_unaligned(from);
}

template <class T>
LEGATO_INLINE void store(T* to, Vector<T> value) {
  value.store_unaligned(to);
}

#if defined(__AVX2__) && !defined(__AVX512F__)
template <class T>
LEGATO_INLINE __m256i first_lanes(int64_t count) {
  const auto words = static_cast<int>(count * (sizeof(T) / 4));
  return _mm256_cmpgt_epi32(_mm256_set1_epi32(words), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}
#endif

// The first `count` lanes, at most all, come from memory and the others from `rest`. Nothing beyond them is touched.
template <class T>
LEGATO_INLINE Vector<T> load_first(const T* from, int64_t count, Vector<T> rest) {
#ifdef __AVX512F__
  if constexpr (sizeof(T) == 4) return _mm512_mask_loadu_ps(rest, (1U << count) - 1, from);
  if constexpr (sizeof(T) == 8) return _mm512_mask_loadu_pd(rest, (1U << count) - 1, from);
#elif defined(__AVX2__)
  const __m256i mask = first_lanes<T>(count);
  if constexpr (sizeof(T) == 4)
    return _mm256_blendv_ps(rest, _mm256_maskload_ps(from, mask), _mm256_castsi256_ps(mask));
  if constexpr (sizeof(T) == 8)
    return _mm256_blendv_pd(rest, _mm256_maskload_pd(from, mask), _mm256_castsi256_pd(mask));
#else
  T lanes[kLanes<T>];
  store(lanes, rest);
  for (int64_t i = 0; i < kLanes<T>; ++i) {
    if (i < count) lanes[i] = from[i];
  }
  return load(lanes);
#endif
}

template <class T>
LEGATO_INLINE void store_first(T* to, int64_t count, Vector<T> value) {
#ifdef __AVX512F__
  if constexpr (sizeof(T) == 4) _mm512_mask_storeu_ps(to, (1U << count) - 1, value);
  if constexpr (sizeof(T) == 8) _mm512_mask_storeu_pd(to, (1U << count) - 1, value);
#elif defined(__AVX2__)
  if constexpr (sizeof(T) == 4) _mm256_maskstore_ps(to, first_lanes<T>(count), value);
  if constexpr (sizeof(T) == 8) _mm256_maskstore_pd(to, first_lanes<T>(count), value);
#else
  T lanes[kLanes<T>];
  store(lanes, value);
  for (int64_t i = 0; i < kLanes<T>; ++i) {
    if (i < count) to[i] = lanes[i];
  }
#endif
}

// One step of `for_vectors`: a whole vector, or the lanes that are left at the end.
template <class T>
struct Whole {
  int64_t at;
  LEGATO_INLINE Vector<T> get(const T* from, T /*rest*/ = 1) const { return load(from + at); }
  LEGATO_INLINE void put(T* to, Vector<T> value) const { store(to + at, value); }
  LEGATO_INLINE uint64_t lanes() const { return ~uint64_t{0}; }  // a bit for each that counts
  // With `rest` in the lanes that do not count.
  LEGATO_INLINE Vector<T> only(Vector<T> value, T /*rest*/ = 0) const { return value; }
};

template <class T>
struct Remainder {
  int64_t at;
  int64_t count;
  // No function raises a floating-point error on ones.
  LEGATO_INLINE Vector<T> get(const T* from, T rest = 1) const { return load_first(from + at, count, Vector<T>(rest)); }
  LEGATO_INLINE void put(T* to, Vector<T> value) const { store_first(to + at, count, value); }
  LEGATO_INLINE uint64_t lanes() const { return (uint64_t{1} << count) - 1; }
  LEGATO_INLINE Vector<T> only(Vector<T> value, T rest = 0) const {
    static constexpr T kPlaces[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return xsimd::select(load(kPlaces) < Vector<T>(static_cast<T>(count)), value, Vector<T>(rest));
  }
};

// Covers [0, count) with calls of `body(step)`, `kUnroll` of them in a row.
template <class T, int kUnroll = 1, class Body>
LEGATO_INLINE void for_vectors(int64_t count, const Body& body) {
  int64_t at = 0;
  if constexpr (kUnroll > 1) {
    for (; at + kUnroll * kLanes<T> <= count; at += kUnroll * kLanes<T>) {
      LEGATO_UNROLL
      for (int i = 0; i < kUnroll; ++i) body(Whole<T>{at + i * kLanes<T>});
    }
  }
  for (; at + kLanes<T> <= count; at += kLanes<T>) body(Whole<T>{at});
  if (at < count) body(Remainder<T>{at, count - at});
}

// c - a b, rounded once where products are fused, and the square root, rounded correctly. xsimd's for NEON are neither.
template <class T>
LEGATO_INLINE Vector<T> minus_product(Vector<T> a, Vector<T> b, Vector<T> c) {
#ifdef __aarch64__
  return xsimd::fma(-a, b, c);
#else
  return xsimd::fnma(a, b, c);
#endif
}

template <class T>
LEGATO_INLINE Vector<T> square_root(Vector<T> x) {
#ifdef __aarch64__
  if constexpr (sizeof(T) == 4) return vsqrtq_f32(x);
#endif
  return xsimd::sqrt(x);
}

// a > b ? a : b, and a < b ? a : b. So both give b on a tie, and if either is NaN.
template <class T>
LEGATO_INLINE Vector<T> larger(Vector<T> a, Vector<T> b) {
#ifdef __AVX512F__
  if constexpr (std::is_same_v<T, float>) return _mm512_max_ps(a, b);  // beside a constant, GCC would blend
#endif
#ifdef __x86_64__
  return a.data > b.data ? a.data : b.data;
#else
  return xsimd::select(a > b, a, b);
#endif
}

template <class T>
LEGATO_INLINE Vector<T> smaller(Vector<T> a, Vector<T> b) {
#ifdef __AVX512F__
  if constexpr (std::is_same_v<T, float>) return _mm512_min_ps(a, b);
#endif
#ifdef __x86_64__
  return a.data < b.data ? a.data : b.data;
#else
  return xsimd::select(a < b, a, b);
#endif
}

// Every other lane of two vectors side by side.
template <int kFirst, class T>
LEGATO_INLINE Vector<T> alternate(Vector<T> low, Vector<T> high) {
  return [&]<int... kLane>(std::integer_sequence<int, kLane...>) {
    return Vector<T>(__builtin_shufflevector(low.data, high.data, (kFirst + 2 * kLane)...));
  }(std::make_integer_sequence<int, kLanes<T>>{});
}

// The lanes of one half of two vectors, in turns.
template <int kHalf, class T>
LEGATO_INLINE Vector<T> interleaved(Vector<T> even, Vector<T> odd) {
  constexpr int kWidth = kLanes<T>;
  return [&]<int... kLane>(std::integer_sequence<int, kLane...>) {
    return Vector<T>(
        __builtin_shufflevector(even.data, odd.data, (kLane % 2 * kWidth + (kHalf * kWidth + kLane) / 2)...));
  }(std::make_integer_sequence<int, kWidth>{});
}

template <class T>
LEGATO_INLINE void transpose(Vector<T> (&square)[kLanes<T>]) {
#ifdef __AVX512F__
  // xsimd would go through memory. Dealing the lanes out in turns, once for each bit of a lane's number, transposes.
  constexpr int kHalf = kLanes<T> / 2;
  LEGATO_UNROLL
  for (int round = 1; round < kLanes<T>; round *= 2) {
    Vector<T> dealt[kLanes<T>];
    LEGATO_UNROLL
    for (int i = 0; i < kHalf; ++i) {
      dealt[2 * i] = interleaved<0>(square[i], square[i + kHalf]);
      dealt[2 * i + 1] = interleaved<1>(square[i], square[i + kHalf]);
    }
    LEGATO_UNROLL
    for (int i = 0; i < kLanes<T>; ++i) square[i] = dealt[i];
  }
#else
  xsimd::transpose(square, square + kLanes<T>);
#endif
}

// The sum of each vector's lanes, side by side. It overwrites the vectors.
template <class T>
LEGATO_INLINE Vector<T> sums_of_lanes(Vector<T> (&vectors)[kLanes<T>]) {
#ifdef __AVX512F__
  // xsimd's gives them in the wrong order.
  LEGATO_UNROLL
  for (int count = kLanes<T> / 2; count > 0; count /= 2) {
    LEGATO_UNROLL
    for (int i = 0; i < count; ++i)
      vectors[i] = alternate<0>(vectors[2 * i], vectors[2 * i + 1]) + alternate<1>(vectors[2 * i], vectors[2 * i + 1]);
  }
  return vectors[0];
#else
  return xsimd::haddp(vectors);
#endif
}

template <class T>
LEGATO_INLINE T* address(const FixedView& view, char* const* bases) {
  return view ? reinterpret_cast<T*>(bases[view.buffer]) + view.offset : nullptr;
}

// The offset of entry `index`, in row-major order, of the first `axes` axes.
LEGATO_INLINE int64_t offset_of(const FixedLayout& layout, int axes, int64_t index) {
  int64_t offset = 0;
  for (int axis = axes - 1; axis > 0; --axis) {
    if (layout.sizes[axis] == 1) continue;
    offset += index % layout.sizes[axis] * layout.strides[axis];
    index /= layout.sizes[axis];
  }
  return axes > 0 ? offset + index * layout.strides[0] : 0;
}

// `choose(T{})` for the C++ type of a floating-point dtype; null for any other.
template <class Choose>
LEGATO_INLINE auto for_float(DType dtype, const Choose& choose) -> decltype(choose(float{})) {
  if (dtype == DType::kFloat32) return choose(float{});
  if (dtype == DType::kFloat64) return choose(double{});
  return nullptr;
}

// Likewise for the integers.
template <class Choose>
LEGATO_INLINE auto for_integer(DType dtype, const Choose& choose) -> decltype(choose(int32_t{})) {
  const bool has_sign = !is_unsigned(dtype);
  if (!is_integer(dtype)) return nullptr;
  if (size_of(dtype) == 1) return has_sign ? choose(int8_t{}) : choose(uint8_t{});
  if (size_of(dtype) == 2) return has_sign ? choose(int16_t{}) : choose(uint16_t{});
  if (size_of(dtype) == 4) return has_sign ? choose(int32_t{}) : choose(uint32_t{});
  return has_sign ? choose(int64_t{}) : choose(uint64_t{});
}

// Likewise for the dtypes that the other kernels compute in. A bool is a byte that holds 0 or 1.
template <class Choose>
LEGATO_INLINE auto for_number(DType dtype, const Choose& choose) -> decltype(choose(float{})) {
  if (dtype == DType::kBool || dtype == DType::kUInt8) return choose(uint8_t{});
  if (dtype == DType::kInt32) return choose(int32_t{});
  if (dtype == DType::kInt64) return choose(int64_t{});
  return for_float(dtype, choose);
}

// Before a plain loop whose iterations do not depend on each other, although its output may be one of its inputs.
#ifdef __clang__
#define LEGATO_INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define LEGATO_INDEPENDENT _Pragma("GCC ivdep")
#endif

// The entries of `Kernels`, by the file that defines them.
MapKernel float_kernel(Op op, DType dtype, unsigned scalars);                   // elementwise.cpp
MapKernel discrete_kernel(Op op, DType dtype, unsigned scalars);                // discrete.cpp
MapKernel convert_kernel(DType from, DType to);                                 // conversions.cpp
MapKernel pair_kernel(Link first, Link second, DType dtype, unsigned scalars);  // pairs.cpp
TileKernel load_kernel(DType dtype);                                            // tiles.cpp
TileKernel store_kernel(DType dtype);
TileKernel accumulate_kernel(Op op, DType dtype);
MaskedKernel masked_store_kernel(DType dtype);      // masked_store.cpp
NodeKernel row_kernel(Op op, DType dtype);          // rows.cpp
NodeKernel index_kernel(Op op, DType dtype);        // indices.cpp
NodeKernel matmul_kernel(Op op, DType dtype);       // matmul.cpp
NodeKernel quantized_kernel(Op op, DType dtype);    // quantized.cpp
NodeKernel window_kernel(Op op, DType dtype);       // windows.cpp
NodeKernel attention_kernel(DType dtype);           // attention.cpp
NodeKernel attention_gradient_kernel(DType dtype);  // attention_gradient.cpp
NodeKernel filter_gradient_kernel(DType dtype);     // filter_gradient.cpp
void draw_from_narrow_twister(NarrowTwister& twister, uint8_t* out, int64_t count, uint64_t limit);  // twisters.cpp
void draw_fractions(NarrowTwister& twister, double* out, int64_t count);
void draw_from_wide_twister(WideTwister& twister, uint8_t* out, int64_t count, uint64_t limit);

// Collects the outcomes of steps that cannot return theirs, from any thread.
class Outcome {
 public:
  LEGATO_INLINE void note(bool done) const {
    if (!done) __atomic_store_n(&gave_up_, true, __ATOMIC_RELAXED);
  }
  LEGATO_INLINE bool gave_up() const { return __atomic_load_n(&gave_up_, __ATOMIC_RELAXED); }

 private:
  mutable bool gave_up_ = false;
};

// For an Attributes::activation: null for none. The bounds of kClamp are one element each.
template <class T>
LEGATO_INLINE MapKernel activation_kernel(Op op) {
  if (op == Op::kCopy) return nullptr;
  return float_kernel(op, sizeof(T) == 4 ? DType::kFloat32 : DType::kFloat64, op == Op::kClamp ? 6 : 0);
}

}  // namespace legato::cpu::LEGATO_ISA

// Winograd's F(2x2, 3x3), whichever way the images lie.
//
// A tile is 2x2 outputs, computed from 4x4 inputs. Inputs and weights are transformed to 16 points each, the sum over
// the channels is one matrix product for each point, and the 16 sums are transformed back. Larger tiles would save more
// multiplications, but have several times the error of a direct convolution.
//
// The transforms multiply every tap of a 3x3 kernel by every pixel under it, and most of those products cancel only up
// to rounding. That is harmless while the taps are of like size. But a pixel under a tap of zero would reach the
// result, so filters with uneven taps are found while their weights are transformed, and are computed directly.
#pragma once

#include "cpu/kernels/simd.h"

namespace legato::cpu::LEGATO_ISA::winograd {

using T = float;
using V = Vector<T>;

inline constexpr int kPoints = 16;
inline constexpr int kTaps = 9;

LEGATO_INLINE bool fits(const Window& window) {
  constexpr Window::Pair kOnes{1, 1};
  return window.size == Window::Pair{3, 3} && window.stride == kOnes && window.dilation == kOnes;
}

LEGATO_INLINE Window window_of_tiles(const Window& window) { return {{4, 4}, {2, 2}, {1, 1}, window.before, {}}; }

// Keeps the points' arrays from falling into the same sets of the cache, and leaves room for a vector to spill.
constexpr int64_t point_stride(int64_t elements) { return round_up(elements, 32) + 48; }

LEGATO_INLINE void transform_inputs(V& a, V& b, V& c, V& d) {
  const V sum = b + c;
  a = a - c;
  d = b - d;
  c = c - b;
  b = sum;
}

// From the three taps in a, b and c.
LEGATO_INLINE void transform_taps(V& a, V& b, V& c, V& d) {
  const V ends = (a + c) * T(0.5);
  d = c;
  c = minus_product(b, V(T(0.5)), ends);
  b = xsimd::fma(b, V(T(0.5)), ends);
}

// Stores each point `stride` after the one before. `input(y, x)` gives the tile's pixels.
template <class Input>
LEGATO_INLINE void store_transformed_inputs(T* to, int64_t stride, const Input& input) {
  V p[kPoints];
  LEGATO_UNROLL
  for (int i = 0; i < 4; ++i) {
    LEGATO_UNROLL
    for (int j = 0; j < 4; ++j) p[4 * i + j] = input(i, j);
    transform_inputs(p[4 * i], p[4 * i + 1], p[4 * i + 2], p[4 * i + 3]);
  }
  LEGATO_UNROLL
  for (int j = 0; j < 4; ++j) {
    transform_inputs(p[j], p[4 + j], p[8 + j], p[12 + j]);
    LEGATO_UNROLL
    for (int i = 0; i < 4; ++i) store(to + (4 * i + j) * stride, p[4 * i + j]);
  }
}

// Likewise, from the taps in the first three rows and columns of `p`.
LEGATO_INLINE void store_transformed_taps(T* to, int64_t stride, V (&p)[kPoints]) {
  LEGATO_UNROLL
  for (int i = 0; i < 3; ++i) transform_taps(p[4 * i], p[4 * i + 1], p[4 * i + 2], p[4 * i + 3]);
  LEGATO_UNROLL
  for (int j = 0; j < 4; ++j) {
    transform_taps(p[j], p[4 + j], p[8 + j], p[12 + j]);
    LEGATO_UNROLL
    for (int i = 0; i < 4; ++i) store(to + (4 * i + j) * stride, p[4 * i + j]);
  }
}

// Calls `take(y, left, right)` for both rows of the tile. Gives `unusual`, with NaN where an output is not finite.
template <class Take>
LEGATO_INLINE V transform_sums(const T* sums, int64_t stride, V unusual, const Take& take) {
  V rows[2][4];
  LEGATO_UNROLL
  for (int j = 0; j < 4; ++j) {
    const auto point = [&](int i) { return load(sums + (4 * i + j) * stride); };
    rows[0][j] = point(0) + (point(1) + point(2));
    rows[1][j] = (point(1) - point(2)) - point(3);
  }
  LEGATO_UNROLL
  for (int i = 0; i < 2; ++i) {
    const V left = rows[i][0] + (rows[i][1] + rows[i][2]);
    const V right = (rows[i][1] - rows[i][2]) - rows[i][3];
    unusual = xsimd::fma(left + right, V(T(0)), unusual);
    take(i, left, right);
  }
  return unusual;
}

LEGATO_INLINE V smaller_magnitude(V a, V b) {
#ifdef __AVX512DQ__
  return _mm512_range_ps(a, b, 0b1010);
#else
  return smaller(xsimd::abs(a), xsimd::abs(b));
#endif
}

LEGATO_INLINE V larger_magnitude(V a, V b) {
#ifdef __AVX512DQ__
  return _mm512_range_ps(a, b, 0b1011);
#else
  return larger(xsimd::abs(a), xsimd::abs(b));
#endif
}

// For each kernel, a number that is negative if its least tap is far below its largest. Some of any filter's kernels
// are like that, so it is their sum that counts. A tap that rounding would lose altogether gives minus infinity.
LEGATO_INLINE V evenness(const V (&taps)[kPoints]) {
  constexpr T kUneven = 0x1p10F;
  constexpr T kLost = 0x1p24F;
  V least = taps[0];
  V largest = taps[0];
  LEGATO_UNROLL
  for (int tap = 1; tap < kTaps; ++tap) {
    least = smaller_magnitude(least, taps[tap / 3 * 4 + tap % 3]);
    largest = larger_magnitude(largest, taps[tap / 3 * 4 + tap % 3]);
  }
  return xsimd::select(least * kLost < largest, V(-kInfinity<T>), least * kUneven - largest);
}

// The filters to compute again directly, which any thread may add to. Large layers have one or two by chance.
class UnevenFilters {
 public:
  explicit UnevenFilters(int64_t filters) : most_(std::min(kRoom, filters / 32)) {}

  void add(int64_t filter) {
    if (const int64_t place = __atomic_fetch_add(&count_, 1, __ATOMIC_RELAXED); place < kRoom) filters_[place] = filter;
  }
  // Whether it is cheaper to compute all filters directly.
  bool are_many() const { return __atomic_load_n(&count_, __ATOMIC_RELAXED) > most_; }
  const int64_t* begin() const { return filters_; }
  const int64_t* end() const { return filters_ + count_; }

 private:
  static constexpr int64_t kRoom = 16;

  int64_t most_;
  int64_t count_ = 0;
  int64_t filters_[kRoom];
};

}  // namespace legato::cpu::LEGATO_ISA::winograd

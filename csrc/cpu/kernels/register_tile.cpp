#include "cpu/kernels/register_tile.h"

namespace legato::cpu::LEGATO_ISA {
namespace {

struct FusedMultiplyAdd {
  template <class V>
  LEGATO_INLINE static V multiply_add(V a, V b, V sum) {
    return xsimd::fma(a, b, sum);
  }
};

#ifdef __AVX512F__
// The instruction is spelt out, since the rest of this set must run on processors without it.
struct DotOfPairs {
  LEGATO_INLINE static Vector<float> multiply_add(Vector<float> a, Vector<float> b, Vector<float> sum) {
    __asm__("vdpbf16ps %2, %1, %0" : "+v"(sum.data) : "v"(a.data), "v"(b.data));
    return sum;
  }
};
#endif

template <class T, int kRows, int kVectors, class Arithmetic>
void outer_tile(const Tile<T>& tile) {
  using V = Vector<T>;
  V sums[kRows][kVectors];
  LEGATO_UNROLL
  for (int r = 0; r < kRows; ++r) {
    LEGATO_UNROLL
    for (int v = 0; v < kVectors; ++v) sums[r][v] = V(T(0));
  }

  const T* a = tile.a.data;
  const T* b = tile.b;
  const char* ahead = tile.prefetch.next;
  const int64_t row_stride = tile.a.row_stride;
  const int64_t a_step = tile.a.column_stride;
  const int64_t b_step = tile.b_stride;
  const int64_t ahead_step = tile.prefetch.step;
  for (int64_t left = tile.depth; left > 0; --left, a += a_step, b += b_step, ahead += ahead_step) {
    __builtin_prefetch(ahead, 0, 2);
    if constexpr (kVectors * sizeof(V) > 2 * kCacheLine) __builtin_prefetch(ahead + ahead_step / 2, 0, 2);
    V row[kVectors];
    LEGATO_UNROLL
    for (int v = 0; v < kVectors; ++v) row[v] = load(b + v * kLanes<T>);
    LEGATO_UNROLL
    for (int r = 0; r < kRows; ++r) {
      const V factor(a[r * row_stride]);
      LEGATO_UNROLL
      for (int v = 0; v < kVectors; ++v) sums[r][v] = Arithmetic::multiply_add(factor, row[v], sums[r][v]);
    }
  }

  T* c = tile.c;
  const int64_t c_stride = tile.c_stride;
  const int64_t lanes = tile.last_lanes;
  const bool accumulate = tile.accumulate;
  LEGATO_UNROLL
  for (int r = 0; r < kRows; ++r, c += c_stride) {
    LEGATO_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      T* to = c + v * kLanes<T>;
      if (v < kVectors - 1 || lanes == kLanes<T>) {
        store(to, accumulate ? sums[r][v] + load(to) : sums[r][v]);
      } else {
        store_first(to, lanes, accumulate ? sums[r][v] + load_first(to, lanes, V(T(0))) : sums[r][v]);
      }
    }
  }
}

template <class T, int kRows, int kVectors, class Arithmetic>
constexpr OuterTile<T> outer_tile_if_it_fits() {
  if constexpr (kRows <= rows_for(kVectors)) return outer_tile<T, kRows, kVectors, Arithmetic>;
  return nullptr;
}

template <class T, class Arithmetic>
LEGATO_INLINE OuterTile<T> look_up(int64_t rows, int64_t vectors) {
  return [&]<int... kIndex>(std::integer_sequence<int, kIndex...>) {
    static constexpr OuterTile<T> kTiles[] = {
        outer_tile_if_it_fits<T, kIndex % kMaxRows + 1, kIndex / kMaxRows + 1, Arithmetic>()...};
    return kTiles[(vectors - 1) * kMaxRows + rows - 1];
  }(std::make_integer_sequence<int, kMaxRows * kMaxVectors>{});
}

}  // namespace

template <class T>
OuterTile<T> outer_tile_for(int64_t rows, int64_t vectors, [[maybe_unused]] bool is_paired) {
#ifdef __AVX512F__
  if constexpr (std::is_same_v<T, float>) {
    if (is_paired) return look_up<T, DotOfPairs>(rows, vectors);
  }
#endif
  return look_up<T, FusedMultiplyAdd>(rows, vectors);
}

template OuterTile<float> outer_tile_for(int64_t, int64_t, bool);
template OuterTile<double> outer_tile_for(int64_t, int64_t, bool);

}  // namespace legato::cpu::LEGATO_ISA

#include "cpu/kernels/register_tile.h"

#include "cpu/kernels/sums.h"

namespace legato::cpu::LEGATO_ISA {
namespace {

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
[[gnu::flatten]] void outer_tile(const Tile<T>& tile) {
  constexpr bool kIsPlain = std::is_same_v<Arithmetic, FusedMultiplyAdd>;
  Sums<T, kRows, kVectors> sums(tile.c_stride, tile.last_lanes);
  if (tile.is_cold) sums.fetch(tile.c);
  if (kIsPlain && tile.ending != nullptr && tile.ending->residual != nullptr) sums.fetch(tile.ending->residual);

  const T* a = tile.a.data;
  const T* b = tile.b;
  const char* ahead = tile.prefetch.next;
  const int64_t row_stride = tile.a.row_stride;
  const int64_t a_step = tile.a.column_stride;
  const int64_t b_step = tile.b_stride;
  const int64_t ahead_step = tile.prefetch.step;
  const int64_t second = tile.prefetch.second;
  for (int64_t left = tile.depth; left > 0;) {
    int64_t rest = 0;
    if (kIsPlain && kVectors == kMaxVectors && tile.errand != nullptr && tile.errand->rows > 0) {
      tile.errand->pack_row();
      rest = std::max<int64_t>(left - tile.errand->period, 0);
    }
    for (; left > rest; --left, a += a_step, b += b_step, ahead += ahead_step) {
      __builtin_prefetch(ahead, 0, 2);
      if constexpr (kVectors * sizeof(Vector<T>) > 2 * kCacheLine) __builtin_prefetch(ahead + second, 0, 2);
      sums.template add_product<Arithmetic>([&](int row) { return a[row * row_stride]; }, b);
    }
  }

  if (tile.accumulate) sums.add(tile.c);
  if (kIsPlain && tile.ending != nullptr) sums.end(*tile.ending, tile.ending->residual);
  sums.write(tile.c);
}

template <class T, class Arithmetic>
LEGATO_INLINE OuterTile<T> look_up(int64_t rows, int64_t vectors) {
  return tile_for(rows, vectors, []<int kRows, int kVectors> { return &outer_tile<T, kRows, kVectors, Arithmetic>; });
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

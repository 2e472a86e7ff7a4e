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

template <class T, int kRows, int kVectors>
class Sums {
  using V = Vector<T>;

 public:
  LEGATO_INLINE explicit Sums(const Tile<T>& tile) : stride_(tile.c_stride), lanes_(tile.last_lanes) {
    change([](V, int, int) { return V(T(0)); });
  }

  LEGATO_INLINE void fetch(const T* place) const {
    LEGATO_UNROLL
    for (int r = 0; r < kRows; ++r, place += stride_) {
      LEGATO_UNROLL
      for (int at = 0; at < kVectors * kLanes<T>; at += kCacheLine / sizeof(T)) __builtin_prefetch(place + at, 0, 2);
    }
  }

  template <class Arithmetic>
  LEGATO_INLINE void add_product(const T* a, int64_t a_stride, const T* b) {
    V row[kVectors];
    LEGATO_UNROLL
    for (int v = 0; v < kVectors; ++v) row[v] = load(b + v * kLanes<T>);
    change([&](V sum, int r, int v) { return Arithmetic::multiply_add(V(a[r * a_stride]), row[v], sum); });
  }

  LEGATO_INLINE void add(const T* terms, int64_t stride) {
    change([&](V sum, int r, int v) {
      if (r > 0 && v == 0) step(terms, stride);
      const T* const from = terms + v * kLanes<T>;
      return sum + (is_whole(v) ? load(from) : load_first(from, lanes_, V(T(0))));
    });
  }

  LEGATO_INLINE void end(const Ending<T>& e) {
    if (e.column_bias != nullptr) add(e.column_bias, 0);
    if (e.row_bias != nullptr) change([&](V y, int r, int) { return y + e.row_bias[r]; });
    if (e.row_scale != nullptr) {
      if (kFusesProducts && e.rounds_once) {
        change([&](V y, int r, int) { return xsimd::fma(y, V(e.row_scale[r]), V(e.row_shift[r])); });
      } else {
        change([&](V y, int r, int) { return y * e.row_scale[r] + e.row_shift[r]; });
      }
    }
    if (e.residual != nullptr) add(e.residual, stride_);
    if (e.activation == Op::kClamp) change([&](V y, int, int) { return clamp(y, V(e.low), V(e.high)); });
    if (e.activation == Op::kRectify) change([](V y, int, int) { return larger(y, V(T(0))); });
  }

  LEGATO_INLINE void write(T* c) {
    change([&](V sum, int r, int v) {
      if (r > 0 && v == 0) step(c, stride_);
      T* const to = c + v * kLanes<T>;
      is_whole(v) ? store(to, sum) : store_first(to, lanes_, sum);
      return sum;
    });
  }

 private:
  // With AVX-512, a mask costs less than a branch.
  LEGATO_INLINE bool is_whole(int vector) const {
    return vector < kVectors - 1 || (sizeof(V) < kCacheLine && lanes_ == kLanes<T>);
  }

  // Or the compiler would work out each element's address beforehand, and spill them all.
  LEGATO_INLINE static void step(auto*& row, int64_t stride) {
    row += stride;
    __asm__("" : "+r"(row));
  }

  LEGATO_INLINE void change(const auto& changed) {
    LEGATO_UNROLL
    for (int r = 0; r < kRows; ++r) {
      LEGATO_UNROLL
      for (int v = 0; v < kVectors; ++v) sums_[r][v] = changed(sums_[r][v], r, v);
    }
  }

  V sums_[kRows][kVectors];
  int64_t stride_;
  int64_t lanes_;
};

template <class T, int kRows, int kVectors, class Arithmetic>
[[gnu::flatten]] void outer_tile(const Tile<T>& tile) {
  constexpr bool kIsPlain = std::is_same_v<Arithmetic, FusedMultiplyAdd>;
  Sums<T, kRows, kVectors> sums(tile);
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
      sums.template add_product<Arithmetic>(a, row_stride, b);
    }
  }

  if (tile.accumulate) sums.add(tile.c, tile.c_stride);
  if (kIsPlain && tile.ending != nullptr) sums.end(*tile.ending);
  sums.write(tile.c);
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

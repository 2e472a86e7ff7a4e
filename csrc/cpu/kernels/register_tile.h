// The inner loops of matrix products, which keep a block of the result in registers.
#pragma once

#include <utility>

#include "cpu/kernels/product.h"

namespace legato::cpu::LEGATO_ISA {

inline constexpr int kMaxVectors = kRegisters == 32 ? 4 : 3;
inline constexpr int kMaxRows = 8;

// The most rows that leave registers for one row of b and one element of a.
constexpr int rows_for(int64_t vectors) {
  const auto fitting = static_cast<int>((kRegisters - 1 - vectors) / vectors);
  return fitting >= kMaxRows ? kMaxRows : fitting / 2 * 2;
}

// Each step of a loop asks for a cache line, or two in a wide tile, so that memory works while the arithmetic does.
struct Prefetch {
  const char* next;
  int64_t step;
};

// Cuts columns into panels of whole vectors, as equal as can be: a narrow last one would leave registers idle.
template <class T>
struct PanelCuts {
  explicit PanelCuts(int64_t columns)
      : vectors(divide_up(columns, kLanes<T>)),
        count(divide_up(vectors, kMaxVectors)),
        widest(divide_up(vectors, count)),
        wide_panels(vectors - (widest - 1) * count) {}

  int64_t width(int64_t panel) const { return (panel < wide_panels ? widest : widest - 1) * kLanes<T>; }

  int64_t vectors;
  int64_t count;
  int64_t widest;  // in vectors
  int64_t wide_panels;
};

// Spreads the prefetching of a block of rows over `calls` register tiles of `depth` steps.
template <class T>
class BlockAhead {
 public:
  BlockAhead(int64_t rows, int64_t length, int64_t stride, int64_t calls, int64_t depth) {
    const bool adjacent = stride == length;
    const int64_t run_bytes = (adjacent ? rows * length : length) * int64_t{sizeof(T)};
    pieces_ = adjacent ? calls : std::max<int64_t>(1, calls / rows);
    step_ = divide_up(run_bytes, pieces_ * depth);
    piece_bytes_ = step_ * depth;
    stride_bytes_ = stride * int64_t{sizeof(T)};
  }

  void aim(const T* block) {
    row_ = reinterpret_cast<const char*>(block);
    piece_ = 0;
  }
  Prefetch next() {
    const Prefetch prefetch{row_ + piece_ * piece_bytes_, step_};
    if (++piece_ == pieces_) {
      piece_ = 0;
      row_ += stride_bytes_;
    }
    return prefetch;
  }

 private:
  const char* row_ = nullptr;
  int64_t piece_ = 0;
  int64_t pieces_;
  int64_t step_;
  int64_t piece_bytes_;
  int64_t stride_bytes_;
};

// Threads share out the blocks of columns. Where those are too few they cut the rows too, and each packs for itself.
inline int64_t rows_per_task(int64_t rows, int64_t blocks, int64_t work) {
  const int64_t threads = threads_for(work);
  const bool even = blocks % threads == 0 || blocks >= 4 * threads;
  return round_up(divide_up(rows, even ? 1 : std::max<int64_t>(2, divide_up(threads, blocks))), 4);
}

template <class T>
struct Tile {
  Matrix<const T> a;
  const T* b;  // whole vectors can be read from each row
  int64_t b_stride;
  int64_t depth;
  T* c;
  int64_t c_stride;
  int64_t last_lanes;  // how much of each row's last vector belongs to c
  bool accumulate;     // adds to c rather than overwriting it
  Prefetch prefetch;
};

struct FusedMultiplyAdd {
  template <class V>
  LEGATO_INLINE static V multiply_add(V a, V b, V sum) {
    return xsimd::fma(a, b, sum);
  }
};

// Broadcasts elements of a over rows of b.
template <class T, int kRows, int kVectors, class Arithmetic>
void outer_tile(const Tile<T>& tile) {
  using V = Vector<T>;
  V sums[kRows][kVectors];
  LEGATO_UNROLL
  for (int i = 0; i < kRows * kVectors; ++i) sums[i / kVectors][i % kVectors] = V(T(0));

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

template <class T>
using OuterTile = void (*)(const Tile<T>&);

template <class T, int kRows, int kVectors, class Arithmetic>
constexpr OuterTile<T> outer_tile_if_it_fits() {
  if constexpr (kRows <= rows_for(kVectors)) return outer_tile<T, kRows, kVectors, Arithmetic>;
  return nullptr;
}

template <class T, class Arithmetic = FusedMultiplyAdd>
LEGATO_INLINE OuterTile<T> outer_tile_for(int64_t rows, int64_t vectors) {
  return [&]<int... kIndex>(std::integer_sequence<int, kIndex...>) {
    static constexpr OuterTile<T> kTiles[] = {
        outer_tile_if_it_fits<T, kIndex % kMaxRows + 1, kIndex / kMaxRows + 1, Arithmetic>()...};
    return kTiles[(vectors - 1) * kMaxRows + rows - 1];
  }(std::make_integer_sequence<int, kMaxRows * kMaxVectors>{});
}

// Dot products of rows of a with columns of b, both of which are adjacent elements.
template <class T, int kRows, int kColumns>
[[gnu::flatten]] void inner_tile(const Product<T>& product, Matrix<const T> b, int64_t column) {
  using V = Vector<T>;
  V sums[kRows][kColumns];
  LEGATO_UNROLL
  for (int i = 0; i < kRows * kColumns; ++i) sums[i / kColumns][i % kColumns] = V(T(0));

  const Matrix<const T> a = product.a;
  const T* first = b.at(0, column);
  const T* ahead = first + 4 * kColumns * b.column_stride;
  for_vectors<T>(product.depth, [&](auto step) {
    LEGATO_UNROLL
    for (int64_t at = 0; at < kColumns * kLanes<T>; at += kCacheLine / sizeof(T))
      __builtin_prefetch(ahead + step.at * kColumns + at, 0, 2);
    V columns[kColumns];
    LEGATO_UNROLL
    for (int j = 0; j < kColumns; ++j) columns[j] = step.get(first + j * b.column_stride, 0);
    LEGATO_UNROLL
    for (int r = 0; r < kRows; ++r) {
      const V row = step.get(a.data + r * a.row_stride, 0);
      LEGATO_UNROLL
      for (int j = 0; j < kColumns; ++j) sums[r][j] = xsimd::fma(row, columns[j], sums[r][j]);
    }
  });

  LEGATO_UNROLL
  for (int r = 0; r < kRows; ++r) {
    LEGATO_UNROLL
    for (int j = 0; j < kColumns; ++j) product.c[r * product.c_stride + column + j] = xsimd::reduce_add(sums[r][j]);
  }
}

}  // namespace legato::cpu::LEGATO_ISA

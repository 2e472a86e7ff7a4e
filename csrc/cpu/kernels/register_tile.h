// The inner loops of matrix products, which keep a block of the result in registers.
#pragma once

#include <utility>

#include "cpu/kernels/product.h"

namespace legato::cpu::LEGATO_ISA {

// So many products are added up in a register before they join c, which bounds the error.
inline constexpr int64_t kSumLength = 256;
inline constexpr int64_t kMostColumns = 1024;  // of a block

// The most rows that leave registers for one row of b and one element of a.
constexpr int rows_for(int64_t vectors) {
  const auto fitting = static_cast<int>((kRegisters - 1 - vectors) / vectors);
  return fitting >= kMaxRows ? kMaxRows : fitting / 2 * 2;
}

// The rows of the next register tile. The last two tiles share what is left.
LEGATO_INLINE int64_t next_rows(int64_t left, int64_t most) {
  return left <= most ? left : left < 2 * most ? (left + 1) / 2 : most;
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

template <class T>
using OuterTile = void (*)(const Tile<T>&);

// The tile for that many rows, which must fit, and vectors. It broadcasts elements of a over rows of b.
template <class T>
OuterTile<T> outer_tile_for(int64_t rows, int64_t vectors, bool is_paired = false);

}  // namespace legato::cpu::LEGATO_ISA

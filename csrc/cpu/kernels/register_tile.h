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

template <class Kernel, class Instance, int kRows, int kVectors>
constexpr Kernel tile_if_it_fits() {
  if constexpr (kRows <= rows_for(kVectors)) return Instance().template operator()<kRows, kVectors>();
  return nullptr;
}

// The instance of a tile's kernel for these numbers, which must fit the registers. `Instance` is a lambda that takes
// them as template arguments, and gives that.
template <class Instance>
LEGATO_INLINE auto tile_for(int64_t rows, int64_t vectors, Instance /*instance*/) {
  using Kernel = decltype(Instance().template operator()<1, 1>());
  return [&]<int... kIndex>(std::integer_sequence<int, kIndex...>) {
    static constexpr Kernel kTiles[] = {
        tile_if_it_fits<Kernel, Instance, kIndex % kMaxRows + 1, kIndex / kMaxRows + 1>()...};
    return kTiles[(vectors - 1) * kMaxRows + rows - 1];
  }(std::make_integer_sequence<int, kMaxRows * kMaxVectors>{});
}

// The rows of the next register tile. The last two tiles share what is left.
LEGATO_INLINE int64_t next_rows(int64_t left, int64_t most) {
  return left <= most ? left : left < 2 * most ? (left + 1) / 2 : most;
}

// Each step of a loop asks for a cache line, or two in a wide tile, so that memory works while the arithmetic does.
struct Prefetch {
  const char* next;
  int64_t step;
  int64_t second = 0;  // from the first line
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
  int64_t start(int64_t panel) const { return (panel * (widest - 1) + std::min(panel, wide_panels)) * kLanes<T>; }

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
    second_ = step_ / 2;
    if (!adjacent && calls < rows) second_ = calls * stride_bytes_;  // each call then takes two rows
  }

  void aim(const T* block) {
    row_ = reinterpret_cast<const char*>(block);
    piece_ = 0;
  }
  Prefetch next() {
    const Prefetch prefetch{row_ + piece_ * piece_bytes_, step_, second_};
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
  int64_t second_;
};

// Spreads the fetching of an area over a number of calls.
class Lookahead {
 public:
  Lookahead() = default;
  Lookahead(const Area& area, int64_t calls) : area_(area) {
    if (area.runs == 0) return;
    // Few long runs go in pieces, one to a call.
    piece_ = round_up(divide_up(area.bytes, std::max<int64_t>(1, calls / area.runs)), kCacheLine);
    together_ = divide_up(area.runs, calls);
  }

  LEGATO_INLINE void advance() {
    if (area_.runs == 0) return;
    const int64_t runs = std::min(together_, area_.runs);
    const int64_t stride = area_.stride;
    const int64_t end = std::min(at_ + piece_, area_.bytes);
    for (int64_t at = at_; at < end; at += kCacheLine) {
      const char* line = area_.data + at;
      for (int64_t left = runs; left > 0; --left, line += stride) __builtin_prefetch(line, 0, 2);
    }
    at_ = end < area_.bytes ? end : 0;
    if (at_ > 0) return;
    area_.data += runs * stride;
    area_.runs -= runs;
  }

 private:
  Area area_;
  int64_t piece_ = 0;     // the bytes of a run
  int64_t together_ = 0;  // and the runs, in one call
  int64_t at_ = 0;
};

// Threads share out the blocks of columns. Where those are too few they cut the rows too, and each packs for itself.
inline int64_t rows_per_task(int64_t rows, int64_t blocks, int64_t work, bool are_alike = true) {
  const int64_t threads = threads_for(work);
  const bool even = threads == 1 || (are_alike && blocks % threads == 0) || blocks >= 4 * threads;
  return round_up(divide_up(rows, even ? 1 : std::max<int64_t>(2, divide_up(threads, blocks))), 4);
}

// Rows of the widest panels, which tiles pack between their steps. The wait for memory then hides behind arithmetic.
template <class T>
struct Errand {
  static constexpr int64_t kAhead = 8;  // the rows that are being fetched

  const T* from;
  int64_t stride;
  T* to;
  int64_t rows;
  const T* fetched;
  int64_t rows_to_fetch;
  const T* fetched_next;  // where the rows after those lie
  int64_t period;         // the steps between two rows

  LEGATO_INLINE void fetch_row() {
    LEGATO_UNROLL
    for (int64_t at = 0; at < kWidestPanel<T>; at += kCacheLine / sizeof(T)) __builtin_prefetch(fetched + at, 0, 2);
    __builtin_prefetch(fetched + kWidestPanel<T> - 1, 0, 2);
    fetched = --rows_to_fetch == 0 ? fetched_next : fetched + stride;
  }

  LEGATO_INLINE void pack_row() {
    fetch_row();
    LEGATO_UNROLL
    for (int64_t at = 0; at < kWidestPanel<T>; at += kLanes<T>) store(to + at, load(from + at));
    from += stride;
    to += kWidestPanel<T>;
    --rows;
  }
};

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
  bool is_cold = false;  // c is unlikely to be in a cache
  const Ending<T>* ending = nullptr;
  Errand<T>* errand = nullptr;  // only for a tile of kMaxVectors
};

template <class T>
using OuterTile = void (*)(const Tile<T>&);

// The tile for that many rows, which must fit, and vectors. It broadcasts elements of a over rows of b.
template <class T>
OuterTile<T> outer_tile_for(int64_t rows, int64_t vectors, bool is_paired = false);

}  // namespace legato::cpu::LEGATO_ISA

// How a matrix product is cut into register tiles, cache blocks and tasks.
#include "cpu/kernels/register_tile.h"

namespace legato::cpu::LEGATO_ISA {
namespace {

constexpr int64_t kPackedBytes = 192 << 10;  // of b at a time: well within the second-level cache
constexpr int64_t kSumLength = 256;  // products added up in a register before they join c, which bounds the error
constexpr int64_t kInnerRows = 4;    // up to so many rows, dot products beat broadcasting
constexpr int64_t kFewRows = 48;     // up to so many, copying b costs more than it gains

// The rows of the next register tile. The last two tiles share what is left.
LEGATO_INLINE int64_t next_rows(int64_t left, int64_t most) {
  return left <= most ? left : left < 2 * most ? (left + 1) / 2 : most;
}

// One task of a packed product: a few panels of b stay in the cache while rows of a pass by.
template <class T>
void multiply_block(const Product<T>& p, const Panels<T>& b, Range rows, Range columns, int64_t packed_depth) {
  const PanelCuts<T> cuts(columns.count);
  const int64_t most_rows = rows_for(cuts.widest);
  T* const packed = static_cast<T*>(scratch(ScratchLevel::kPanels, cuts.vectors * packed_depth * sizeof(Vector<T>)));

  for (int64_t k = 0; k < p.depth; k += packed_depth) {
    const int64_t depth = std::min(packed_depth, p.depth - k);
    for (int64_t panel = 0, at = 0; panel < cuts.count; at += cuts.width(panel++)) {
      const int64_t width = cuts.width(panel);
      b.pack(packed + at * depth, width, {k, depth}, {columns.first + at, std::min(width, columns.count - at)});
    }
    const int64_t sums = divide_up(depth, kSumLength);
    const int64_t sum_length = packed_depth < p.depth ? kSumLength : divide_up(depth, sums);
    BlockAhead<T> ahead(most_rows, depth, p.a.row_stride, cuts.count * sums, std::min(depth, sum_length));
    for (int64_t row = rows.first, end = row + rows.count, height = 0; row < end; row += height) {
      height = next_rows(end - row, most_rows);
      ahead.aim(p.a.at(row + height, k));
      for (int64_t panel = 0, at = 0; panel < cuts.count; at += cuts.width(panel++)) {
        const int64_t width = cuts.width(panel);
        const OuterTile<T> kernel = outer_tile_for<T>(height, width / kLanes<T>);
        const int64_t last_lanes = std::min(width, columns.count - at) - (width - kLanes<T>);
        for (int64_t done = 0; done < depth; done += sum_length) {
          kernel({p.a.from(row, k + done), packed + at * depth + done * width, width,
                  std::min(sum_length, depth - done), p.c + row * p.c_stride + columns.first + at, p.c_stride,
                  last_lanes, k + done > 0, ahead.next()});
        }
      }
      if (k + depth == p.depth) b.finish({row, height}, columns);
    }
  }
}

template <class T>
void finish_part(const Product<T>& p, const Finish<T>& finish, Range rows, Range columns) {
  if (finish.is_empty()) return;
  const T* const bias = finish.bias != nullptr ? finish.bias + columns.first : nullptr;
  for (int64_t row = rows.first; row < rows.first + rows.count; ++row) {
    T* const c = p.c + row * p.c_stride + columns.first;
    const T* const residual = finish.residual != nullptr ? finish.residual + (c - p.c) : nullptr;
    if (bias != nullptr || residual != nullptr) {
      for_vectors<T>(columns.count, [&](auto step) {
        const Vector<T> sum = bias != nullptr ? step.get(c) + step.get(bias) : step.get(c);
        step.put(c, residual != nullptr ? sum + step.get(residual) : sum);
      });
    }
    if (finish.activation != nullptr)
      finish.outcome.note(finish.activation(c, c, finish.bounds, finish.bounds + 1, columns.count));
  }
}

template <class T>
class MatrixPanels final : public Panels<T> {
 public:
  MatrixPanels(const Product<T>& product, Matrix<const T> b, const Finish<T>& finish)
      : product_(product), b_(b), finish_(finish) {}

  void pack(T* panel, int64_t width, Range rows, Range columns) const override {
    pack_matrix(panel, width, b_.from(rows.first, columns.first), rows.count, columns.count);
  }
  void finish(Range rows, Range columns) const override { finish_part(product_, finish_, rows, columns); }

 private:
  const Product<T>& product_;
  Matrix<const T> b_;
  const Finish<T>& finish_;
};

// Two long vectors. Their blocks are added up in double precision, and shared out among threads.
template <class T>
bool multiply_vectors(const Product<T>& p, const T* b, const Finish<T>& finish) {
  constexpr int kChains = 4;
  constexpr int64_t kBlock = 16 * kSumLength;
  const int64_t blocks = divide_up(p.depth, kBlock);
  T* const sums = static_cast<T*>(scratch(ScratchLevel::kProduct, blocks * sizeof(T)));
  parallel_for(blocks, p.depth * int64_t{sizeof(T)}, [&](int64_t begin, int64_t end) {
    for (int64_t block = begin; block < end; ++block) {
      const T* const left = p.a.data + block * kBlock;
      const T* const right = b + block * kBlock;
      const int64_t count = std::min(kBlock, p.depth - block * kBlock);
      const Vector<T> zero(T(0));
      Vector<T> chains[kChains] = {zero, zero, zero, zero};
      int64_t at = 0;
      for (; at + kChains * kLanes<T> <= count; at += kChains * kLanes<T>) {
        LEGATO_UNROLL
        for (int i = 0; i < kChains; ++i)
          chains[i] = xsimd::fma(load(left + at + i * kLanes<T>), load(right + at + i * kLanes<T>), chains[i]);
      }
      for_vectors<T>(count - at, [&](auto step) {
        chains[0] = xsimd::fma(step.get(left + at, 0), step.get(right + at, 0), chains[0]);
      });
      sums[block] = xsimd::reduce_add((chains[0] + chains[1]) + (chains[2] + chains[3]));
    }
    return true;
  });
  double total = 0;
  for (int64_t block = 0; block < blocks; ++block) total += sums[block];
  *p.c = static_cast<T>(total);
  finish_part(p, finish, {0, 1}, {0, 1});
  return true;
}

// With few rows, the time goes into reading b.
template <class T>
int64_t streaming_work(const Product<T>& p) {
  return std::max(p.work(), p.columns * p.depth * int64_t{sizeof(T)} / 2);
}

// Very few rows, and b's columns are adjacent elements.
template <class T, int kRows>
bool multiply_by_dots(const Product<T>& p, Matrix<const T> b, const Finish<T>& finish) {
  constexpr int kColumns = kRows > 2 && kRegisters == 16 ? 3 : 4;
  return parallel_for(divide_up(p.columns, kColumns), streaming_work(p), [&](int64_t begin, int64_t end) {
    const int64_t last = std::min(p.columns, end * kColumns);
    int64_t column = begin * kColumns;
    for (; column + kColumns <= last; column += kColumns) inner_tile<T, kRows, kColumns>(p, b, column);
    for (; column < last; ++column) inner_tile<T, kRows, 1>(p, b, column);
    finish_part(p, finish, {0, kRows}, {begin * kColumns, last - begin * kColumns});
    return true;
  });
}

// Few rows, and b's columns are adjacent elements: computes the transpose, in which b is the operand that stays put.
template <class T>
bool multiply_transposed(const Product<T>& p, Matrix<const T> b, const Finish<T>& finish) {
  const int64_t stride = round_up(p.rows, kLanes<T>);
  T* const result = static_cast<T*>(scratch(ScratchLevel::kProduct, p.columns * stride * sizeof(T)));
  const Product<T> transposed{p.columns, p.rows, p.depth, b.transposed(), result, stride};
  if (!multiply(transposed, MatrixPanels<T>(transposed, p.a.transposed(), {}))) return false;
  constexpr int64_t kBand = 256;
  const int64_t work = p.rows * p.columns * (finish.activation != nullptr ? 24 : 8);
  return parallel_for(divide_up(p.columns, kBand), work, [&](int64_t begin, int64_t end) {
    for (int64_t first = begin * kBand; first < std::min(end * kBand, p.columns); first += kBand) {
      const Range columns{first, std::min(kBand, p.columns - first)};
      copy_matrix<T>(p.c + first, p.c_stride, {result + first * stride, 1, stride}, p.rows, columns.count);
      finish_part(p, finish, {0, p.rows}, columns);
    }
    return true;
  });
}

// Few rows, and b's rows are adjacent elements: sweeps over a band of b's rows while the next band is being fetched.
template <class T>
void multiply_in_place(const Product<T>& p, Matrix<const T> b, Range columns, int64_t band) {
  const PanelCuts<T> cuts(columns.count);
  const int64_t most_rows = rows_for(cuts.widest);
  BlockAhead<T> ahead(band, columns.count, b.row_stride, cuts.count * divide_up(p.rows, most_rows), band);
  for (int64_t k = 0; k < p.depth; k += band) {
    const int64_t depth = std::min(band, p.depth - k);
    ahead.aim(b.at(k + depth, columns.first));
    for (int64_t panel = 0, at = 0, width = 0; panel < cuts.count; ++panel, at += width) {
      width = cuts.width(panel);
      const int64_t used = std::min(width, columns.count - at);
      Matrix<const T> part = b.from(k, columns.first + at);
      if (used < width) {
        T* const packed = static_cast<T*>(scratch(ScratchLevel::kPanels, depth * width * sizeof(T)));
        pack_matrix(packed, width, part, depth, used);
        part = {packed, width, 1};
      }
      for (int64_t row = 0, height = 0; row < p.rows; row += height) {
        height = next_rows(p.rows - row, most_rows);
        outer_tile_for<T>(height, width / kLanes<T>)({p.a.from(row, k), part.data, part.row_stride, depth,
                                                      p.c + row * p.c_stride + columns.first + at, p.c_stride,
                                                      used - (width - kLanes<T>), k > 0, ahead.next()});
      }
    }
  }
}

// One row: the result is a weighted sum of b's rows, a few of which are read side by side from end to end.
template <bool kPrefetches, class T>
[[gnu::flatten]] void add_up_rows(const Product<T>& p, Matrix<const T> b, Range columns) {
  using V = Vector<T>;
  constexpr int kTogether = 8;
  T* const c = p.c + columns.first;
  for (int64_t k = 0; k < p.depth; k += kTogether) {
    const int64_t count = std::min<int64_t>(kTogether, p.depth - k);
    const T* const rows = b.at(k, columns.first);
    const int64_t stride = b.row_stride;
    V factors[kTogether];
    LEGATO_UNROLL
    for (int64_t i = 0; i < kTogether; ++i) factors[i] = V(*p.a.at(0, k + std::min(i, count - 1)));
    const auto sweep = [&](auto used) {
      for_vectors<T, 2>(columns.count, [&](auto step) {
        if constexpr (kPrefetches) {
          LEGATO_UNROLL
          for (int i = 0; i < kTogether; ++i) __builtin_prefetch(rows + (kTogether + i) * stride + step.at, 0, 2);
        }
        V sum = factors[0] * step.get(rows, 0);
        LEGATO_UNROLL
        for (int i = 1; i < kTogether; ++i) {
          if (i < used) sum = xsimd::fma(factors[i], step.get(rows + i * stride, 0), sum);
        }
        step.put(c, sum + (k > 0 ? step.get(c, 0) : V(T(0))));
      });
    };
    count == kTogether ? sweep(std::integral_constant<int, kTogether>{}) : sweep(count);
  }
}

template <class T>
bool multiply_in_place(const Product<T>& p, Matrix<const T> b, const Finish<T>& finish) {
  constexpr int64_t kBandBytes = 64 << 10;
  constexpr int64_t kMostColumns = 4096;
  const int64_t fitting = kBandBytes / (p.columns * int64_t{sizeof(T)}) / 16 * 16;
  const int64_t band = p.rows <= kInnerRows ? std::clamp<int64_t>(fitting, 16, 128)
                       : p.depth <= 64      ? p.depth
                                            : std::clamp<int64_t>(fitting, 32, 128);
  const bool is_cached = p.depth * p.columns * int64_t{sizeof(T)} <= kPackedBytes;  // most likely
  const int64_t work = streaming_work(p);
  const int64_t parts = round_up(divide_up(p.columns, kMostColumns), threads_for(work));
  const int64_t width = round_up(divide_up(p.columns, parts), 2 * kLanes<T>);
  return parallel_for(divide_up(p.columns, width), work, [&](int64_t begin, int64_t end) {
    for (int64_t part = begin; part < end; ++part) {
      const Range columns{part * width, std::min(width, p.columns - part * width)};
      if (p.rows > 1) {
        multiply_in_place(p, b, columns, band);
      } else {
        is_cached ? add_up_rows<false>(p, b, columns) : add_up_rows<true>(p, b, columns);
      }
      finish_part(p, finish, {0, p.rows}, columns);
    }
    return true;
  });
}

}  // namespace

template <class T>
void copy_matrix(T* to, int64_t to_stride, Matrix<const T> from, int64_t rows, int64_t columns) {
  using V = Vector<T>;
  constexpr int64_t kSide = kLanes<T>;
  const int64_t square_rows = from.row_stride == 1 ? rows / kSide * kSide : 0;
  const int64_t square_columns = columns / kSide * kSide;
  for (int64_t column = 0; column < square_columns; column += kSide) {
    for (int64_t row = 0; row < square_rows; row += kSide) {
      V square[kSide];
      LEGATO_UNROLL
      for (int64_t i = 0; i < kSide; ++i) square[i] = load(from.data + row + (column + i) * from.column_stride);
      transpose<T>(square);
      LEGATO_UNROLL
      for (int64_t i = 0; i < kSide; ++i) store(to + (row + i) * to_stride + column, square[i]);
    }
  }
  for (int64_t row = square_columns == columns ? square_rows : 0; row < rows; ++row) {
    for (int64_t column = row < square_rows ? square_columns : 0; column < columns; ++column) {
      to[row * to_stride + column] = *from.at(row, column);
    }
  }
}

template <class T>
void pack_matrix(T* panel, int64_t width, Matrix<const T> b, int64_t rows, int64_t columns) {
  const Vector<T> zeros(T(0));
  if (b.column_stride != 1) {
    for (int64_t row = 0; row < rows && columns < width; ++row) store(panel + (row + 1) * width - kLanes<T>, zeros);
    return copy_matrix(panel, width, b, rows, columns);
  }
  const int64_t last = width - kLanes<T>;
  for (const T* from = b.data; rows > 0; --rows, from += b.row_stride, panel += width) {
    LEGATO_UNROLL
    for (int64_t at = 0; at < kMaxVectors * kLanes<T>; at += kCacheLine / sizeof(T)) {
      __builtin_prefetch(from + 2 * width + at, 0, 2);  // for the panel after the next
    }
    LEGATO_UNROLL
    for (int64_t at = 0; at < (kMaxVectors - 1) * kLanes<T>; at += kLanes<T>) {
      if (at < last) store(panel + at, load(from + at));
    }
    store(panel + last, columns == width ? load(from + last) : load_first(from + last, columns - last, zeros));
  }
}

template <class T>
bool multiply(const Product<T>& p, const Panels<T>& b) {
  constexpr int64_t kPanel = kMaxVectors * kLanes<T>;
  constexpr int64_t kPacked = kPackedBytes / sizeof(T);
  const int64_t most_columns =
      std::clamp<int64_t>(kPacked / std::min(p.depth, 2 * kSumLength) / kPanel, 1, 16) * kPanel;
  const int64_t columns = round_up(divide_up(p.columns, divide_up(p.columns, most_columns)), kPanel);
  const int64_t fitting = kPacked / std::min(columns, round_up(p.columns, kLanes<T>));
  const int64_t packed_depth = p.depth <= fitting ? p.depth : std::max(kSumLength, fitting / kSumLength * kSumLength);

  const int64_t work = std::max(p.work(), p.rows * p.depth * int64_t{sizeof(T)} / 2);
  const int64_t blocks = divide_up(p.columns, columns);
  const int64_t rows = rows_per_task(p.rows, blocks, work);
  const int64_t bands = divide_up(p.rows, rows);
  return parallel_for(blocks * bands, work, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const int64_t row = task % bands * rows;
      const int64_t column = task / bands * columns;
      multiply_block(p, b, {row, std::min(rows, p.rows - row)}, {column, std::min(columns, p.columns - column)},
                     packed_depth);
    }
    return true;
  });
}

template <class T>
bool multiply(const Product<T>& p, Matrix<const T> b, const Finish<T>& finish) {
  if (p.columns == 1 && p.rows > 1 && p.c_stride == 1) {
    if (!multiply<T>({1, p.rows, p.depth, b.transposed(), p.c, p.rows}, p.a.transposed())) return false;
    finish_part(p, finish, {0, p.rows}, {0, 1});
    return true;
  }
  if (p.rows == 1 && p.columns == 1 && p.depth > kSumLength && p.a.column_stride == 1 && b.row_stride == 1)
    return multiply_vectors(p, b.data, finish);
  if (b.column_stride == 1 && p.columns > 1 && p.rows <= kFewRows) return multiply_in_place(p, b, finish);
  if (b.row_stride == 1 && p.a.column_stride == 1 && p.rows <= kInnerRows) {
    constexpr decltype(&multiply_by_dots<T, 1>) kWays[] = {multiply_by_dots<T, 1>, multiply_by_dots<T, 2>,
                                                           multiply_by_dots<T, 3>, multiply_by_dots<T, 4>};
    return kWays[p.rows - 1](p, b, finish);
  }
  if (b.row_stride == 1 && p.rows <= 4 * kFewRows && p.columns > p.rows) return multiply_transposed(p, b, finish);
  return multiply(p, MatrixPanels<T>(p, b, finish));
}

template void copy_matrix(float*, int64_t, Matrix<const float>, int64_t, int64_t);
template void copy_matrix(double*, int64_t, Matrix<const double>, int64_t, int64_t);
template void pack_matrix(float*, int64_t, Matrix<const float>, int64_t, int64_t);
template void pack_matrix(double*, int64_t, Matrix<const double>, int64_t, int64_t);
template bool multiply(const Product<float>&, const Panels<float>&);
template bool multiply(const Product<double>&, const Panels<double>&);
template bool multiply(const Product<float>&, Matrix<const float>, const Finish<float>&);
template bool multiply(const Product<double>&, Matrix<const double>, const Finish<double>&);

}  // namespace legato::cpu::LEGATO_ISA

// The ways to multiply two matrices that are laid out in memory, and the choice among them.
#include "cpu/kernels/register_tile.h"

namespace legato::cpu::LEGATO_ISA {
namespace {

constexpr int64_t kInnerRows = 4;  // up to so many rows, dot products beat broadcasting at any depth

template <class T>
class MatrixPanels final : public Panels<T> {
 public:
  MatrixPanels(const Product<T>& product, Matrix<const T> b, const Finish<T>& finish)
      : product_(product),
        b_(b),
        finish_(finish),
        ending_{.bias = finish.bias,
                .residual = finish.residual,
                .activation = Ending<T>::takes(finish.op) ? finish.op : Op::kCopy,
                .low = finish.bounds[0],
                .high = finish.bounds[1]} {}

  void pack(T* panel, int64_t width, Range rows, Range columns) const override {
    pack_matrix(panel, width, b_.from(rows.first, columns.first), rows.count, columns.count);
  }
  Area source(Range rows, Range columns) const override {
    return b_.from(rows.first, columns.first).area(rows.count, columns.count);
  }
  Matrix<const T> plain() const override { return b_.column_stride == 1 ? b_ : Matrix<const T>{}; }

  const Ending<T>* ending() const override { return finish_.is_empty() ? nullptr : &ending_; }
  void finish(Matrix<T> sums, Range rows, Range columns) const override {
    if (ending_.activation == finish_.op) return;
    if (columns.count == product_.c_stride) return finish_.activate(sums.data, rows.count * columns.count);
    for (int64_t row = 0; row < rows.count; ++row) finish_.activate(sums.at(row, 0), columns.count);
  }

 private:
  const Product<T>& product_;
  Matrix<const T> b_;
  const Finish<T>& finish_;
  Ending<T> ending_;
};

// The transposed product, in which b is the operand that is read where it lies.
template <class T>
class TransposedPanels final : public Panels<T> {
 public:
  TransposedPanels(const Product<T>& product, const Finish<T>& finish) : p_(product), finish_(finish) {}

  void pack(T* panel, int64_t width, Range rows, Range columns) const override {
    pack_matrix(panel, width, p_.a.transposed().from(rows.first, columns.first), rows.count, columns.count);
  }

  [[gnu::flatten]] void finish(Matrix<T> sums, Range rows, Range columns) const override {
    const T* const bias = finish_.bias != nullptr ? finish_.bias + rows.first : nullptr;
    const bool activates = finish_.activation != nullptr;
    for_turned_rows(sums, rows.count, columns.count, [&](T* turned, Range part) {
      const int64_t start = (columns.first + part.first) * p_.c_stride + rows.first;
      for (int64_t i = 0; i < part.count; ++i) {
        const T* const residual = finish_.residual != nullptr ? finish_.residual + start + i * p_.c_stride : nullptr;
        T* const row = turned + i * kBand;
        T* const to = activates ? row : p_.c + start + i * p_.c_stride;
        for_vectors<T>(rows.count, [&](auto step) {
          const Vector<T> sum = bias != nullptr ? step.get(row) + step.get(bias) : step.get(row);
          step.put(to, residual != nullptr ? sum + step.get(residual) : sum);
        });
      }
      if (!activates) return;
      finish_.activate(turned, part.count * kBand);
      for (int64_t i = 0; i < part.count; ++i) {
        T* const to = p_.c + start + i * p_.c_stride;
        for_vectors<T>(rows.count, [&](auto step) { step.put(to, step.get(turned + i * kBand)); });
      }
    });
  }

  std::array<Area, 2> targets(Range rows, Range columns) const override {
    const auto part_of = [&](const T* data) {
      const Matrix<const T> whole{data, p_.c_stride, 1};
      return data != nullptr ? whole.from(columns.first, rows.first).area(columns.count, rows.count) : Area{};
    };
    return {part_of(p_.c), part_of(finish_.residual)};
  }

 private:
  const Product<T>& p_;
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
  finish.apply(p, {0, 1}, {0, 1});
  return true;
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

template <class T>
bool multiply_in_place(const Product<T>& p, Matrix<const T> b, const Finish<T>& finish) {
  constexpr int64_t kBandBytes = 64 << 10;
  constexpr int64_t kWidest = 4096;
  const int64_t fitting = kBandBytes / (p.columns * int64_t{sizeof(T)}) / 16 * 16;
  const int64_t band = p.rows <= kInnerRows ? std::clamp<int64_t>(fitting, 16, 128)
                       : p.depth <= 64      ? p.depth
                                            : std::clamp<int64_t>(fitting, 32, 128);
  const int64_t work = std::max(p.work(), p.columns * p.depth * int64_t{sizeof(T)} / 2);
  const int64_t parts = round_up(divide_up(p.columns, kWidest), threads_for(work));
  const int64_t width = round_up(divide_up(p.columns, parts), 2 * kLanes<T>);
  return parallel_for(divide_up(p.columns, width), work, [&](int64_t begin, int64_t end) {
    for (int64_t part = begin; part < end; ++part) {
      const Range columns{part * width, std::min(width, p.columns - part * width)};
      multiply_in_place(p, b, columns, band);
      finish.apply(p, {0, p.rows}, columns);
    }
    return true;
  });
}

}  // namespace

template <class T>
void Finish<T>::apply(const Product<T>& p, Range rows, Range columns) const {
  if (is_empty()) return;
  const T* const added = bias != nullptr ? bias + columns.first : nullptr;
  for (int64_t row = rows.first; row < rows.first + rows.count; ++row) {
    T* const c = p.c + row * p.c_stride + columns.first;
    const T* const kept = residual != nullptr ? residual + (c - p.c) : nullptr;
    if (added != nullptr || kept != nullptr) {
      for_vectors<T>(columns.count, [&](auto step) {
        const Vector<T> sum = added != nullptr ? step.get(c) + step.get(added) : step.get(c);
        step.put(c, kept != nullptr ? sum + step.get(kept) : sum);
      });
    }
    activate(c, columns.count);
  }
}

// By squares of vectors. One at an edge is worth that only if it has enough elements.
template <class T>
void copy_matrix(T* to, int64_t to_stride, Matrix<const T> from, int64_t rows, int64_t columns) {
  using V = Vector<T>;
  constexpr int64_t kSide = kLanes<T>;
  for (int64_t column = 0; column < columns; column += kSide) {
    const int64_t width = std::min(kSide, columns - column);
    for (int64_t row = 0; row < rows; row += kSide) {
      const int64_t height = std::min(kSide, rows - row);
      const Matrix<const T> part = from.from(row, column);
      T* const place = to + row * to_stride + column;
      V square[kSide];
      if (from.row_stride == 1 && width == kSide && height == kSide) {
        LEGATO_UNROLL
        for (int64_t i = 0; i < kSide; ++i) square[i] = load(part.data + i * part.column_stride);
        transpose<T>(square);
        LEGATO_UNROLL
        for (int64_t i = 0; i < kSide; ++i) store(place + i * to_stride, square[i]);
      } else if (kSide > 4 && from.row_stride == 1 && 4 * width * height > kSide * kSide) {
        LEGATO_UNROLL
        for (int64_t i = 0; i < kSide; ++i)
          square[i] = load_first(part.data + std::min(i, width - 1) * part.column_stride, height, V(T(0)));
        transpose<T>(square);
        LEGATO_UNROLL
        for (int64_t i = 0; i < kSide; ++i) {
          if (i < height) store_first(place + i * to_stride, width, square[i]);
        }
      } else {
        for (int64_t i = 0; i < height; ++i) {
          for (int64_t j = 0; j < width; ++j) place[i * to_stride + j] = *part.at(i, j);
        }
      }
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
bool multiply(const Product<T>& p, Matrix<const T> b, const Finish<T>& finish) {
  if (p.columns == 1 && p.rows > 1 && p.c_stride == 1) {
    if (!multiply<T>({1, p.rows, p.depth, b.transposed(), p.c, p.rows}, p.a.transposed())) return false;
    finish.apply(p, {0, p.rows}, {0, 1});
    return true;
  }
  if (p.rows == 1 && p.columns == 1 && p.depth > kSumLength && p.a.column_stride == 1 && b.row_stride == 1)
    return multiply_vectors(p, b.data, finish);
  const bool has_rows = b.column_stride == 1 && p.columns > 1;
  const bool has_dots = b.row_stride == 1 && p.a.column_stride == 1;
  if (has_rows ? p.rows == 1 : has_dots && p.rows <= (p.depth < kSumLength ? kInnerRows : kFewRows)) {
    return multiply_few_rows(p, sizeof(T) == 4 ? DType::kFloat32 : DType::kFloat64,
                             {reinterpret_cast<const char*>(b.data), b.row_stride, b.column_stride}, finish);
  }
  if (has_rows && p.rows <= kBand) return multiply_in_place(p, b, finish);
  if (b.row_stride == 1 && pays_to_transpose(p.rows, p.columns, p.depth))
    return multiply<T>({p.columns, p.rows, p.depth, b.transposed(), nullptr, 0}, TransposedPanels<T>(p, finish));
  return multiply(p, MatrixPanels<T>(p, b, finish));
}

template void copy_matrix(float*, int64_t, Matrix<const float>, int64_t, int64_t);
template void copy_matrix(double*, int64_t, Matrix<const double>, int64_t, int64_t);
template void pack_matrix(float*, int64_t, Matrix<const float>, int64_t, int64_t);
template void pack_matrix(double*, int64_t, Matrix<const double>, int64_t, int64_t);
template struct Finish<float>;
template struct Finish<double>;
template bool multiply(const Product<float>&, Matrix<const float>, const Finish<float>&);
template bool multiply(const Product<double>&, Matrix<const double>, const Finish<double>&);

}  // namespace legato::cpu::LEGATO_ISA

// Products with a few rows, such as one token's, whose time goes into reading b from memory.
#include "cpu/kernels/formats.h"
#include "cpu/kernels/product.h"

namespace legato::cpu::LEGATO_ISA {
namespace {

constexpr int64_t kAhead = 4096;             // bytes: as far as one stream must be fetched ahead
constexpr int64_t kCachedBytes = 192 << 10;  // a smaller b is most likely in a cache

// Dot products of rows of a with columns of b, both of which are adjacent elements.
template <class Format, int kRows, int kColumns, class T = Format::Real>
LEGATO_INLINE void dot_tile(const Product<T>& p, Matrix<const typename Format::Element> b, int64_t row,
                            int64_t column) {
  using V = Vector<T>;
  constexpr int64_t kWidth = sizeof(typename Format::Element);
  // A lone sum is kept in two parts, or each step would wait for the one before.
  constexpr int kParts = kRows * kColumns == 1 ? 2 : 1;
  V sums[kParts][kRows][kColumns];
  LEGATO_UNROLL
  for (int i = 0; i < kParts * kRows * kColumns; ++i)
    sums[i / kColumns / kRows][i / kColumns % kRows][i % kColumns] = V(T(0));

  const Matrix<const T> a = p.a.from(row, 0);
  const auto* const first = b.at(0, column);
  const char* const ahead =
      reinterpret_cast<const char*>(first) + std::max(kAhead, (kColumns - 1) * b.column_stride * kWidth * 2);
  const auto add = [&](auto step, V(&own)[kRows][kColumns]) {
    LEGATO_UNROLL
    for (int64_t at = 0; at < kColumns * kLanes<T> * kWidth; at += kCacheLine)
      __builtin_prefetch(ahead + step.at * kColumns * kWidth + at);
    V columns[kColumns];
    LEGATO_UNROLL
    for (int j = 0; j < kColumns; ++j) columns[j] = Format::get(step, first + j * b.column_stride);
    LEGATO_UNROLL
    for (int r = 0; r < kRows; ++r) {
      const V factors = step.get(a.data + r * a.row_stride, 0);
      LEGATO_UNROLL
      for (int j = 0; j < kColumns; ++j) own[r][j] = xsimd::fma(factors, columns[j], own[r][j]);
    }
  };
  int64_t at = 0;
  for (; kParts == 2 && at + 2 * kLanes<T> <= p.depth; at += 2 * kLanes<T>) {
    add(Whole<T>{at}, sums[0]);
    add(Whole<T>{at + kLanes<T>}, sums[kParts - 1]);
  }
  for (; at + kLanes<T> <= p.depth; at += kLanes<T>) add(Whole<T>{at}, sums[0]);
  if (at < p.depth) add(Remainder<T>{at, p.depth - at}, sums[0]);
  if constexpr (kParts == 2) sums[0][0][0] += sums[1][0][0];

  LEGATO_UNROLL
  for (int r = 0; r < kRows; ++r) {
    LEGATO_UNROLL
    for (int j = 0; j < kColumns; ++j) p.c[(row + r) * p.c_stride + column + j] = xsimd::reduce_add(sums[0][r][j]);
  }
}

template <class Format, int kRows, int kColumns, class T = Format::Real>
[[gnu::flatten, gnu::noinline]] void dot_tiles(const Product<T>& p, Matrix<const typename Format::Element> b,
                                               int64_t row, Range columns) {
  int64_t column = columns.first;
  const int64_t end = column + columns.count;
  for (; column + kColumns <= end; column += kColumns) dot_tile<Format, kRows, kColumns>(p, b, row, column);
  for (; kColumns > 1 && column < end; ++column) dot_tile<Format, kRows, 1>(p, b, row, column);
}

// A lone row. Memory is fastest where a few long stretches are read side by side, each from end to end.
template <class Format, int kStreams, class T = Format::Real>
[[gnu::flatten, gnu::noinline]] void dot_streams(const Product<T>& p, Matrix<const typename Format::Element> b,
                                                 Range columns) {
  using V = Vector<T>;
  constexpr int64_t kInALine = kCacheLine / sizeof(typename Format::Element);
  constexpr int64_t kElementsAhead = kAhead / 2 / sizeof(typename Format::Element);
  const int64_t each = columns.count / kStreams;
  const int64_t gap = each * b.column_stride;
  for (int64_t at = 0; at < kElementsAhead && each > 0; at += kInALine) {
    for (int i = 0; i < kStreams; ++i) __builtin_prefetch(b.at(at, columns.first) + i * gap);
  }
  for (int64_t column = columns.first; column < columns.first + each; ++column) {
    const auto* const first = b.at(0, column);
    V sums[kStreams];
    LEGATO_UNROLL
    for (V& sum : sums) sum = V(T(0));
    const auto add = [&](auto step) {
      const V factors = step.get(p.a.data, 0);
      LEGATO_UNROLL
      for (int i = 0; i < kStreams; ++i) sums[i] = xsimd::fma(factors, Format::get(step, first + i * gap), sums[i]);
    };
    int64_t at = 0;
    for (; at + kInALine <= p.depth; at += kInALine) {
      LEGATO_UNROLL
      for (int i = 0; i < kStreams; ++i) __builtin_prefetch(first + i * gap + at + kElementsAhead);
      LEGATO_UNROLL
      for (int64_t i = 0; i < kInALine; i += kLanes<T>) add(Whole<T>{at + i});
    }
    for_vectors<T>(p.depth - at, [&](auto step) { step.at += at, add(step); });
    LEGATO_UNROLL
    for (int i = 0; i < kStreams; ++i) p.c[column + i * each] = xsimd::reduce_add(sums[i]);
  }
  if constexpr (kStreams > 1) dot_streams<Format, 1>(p, b, {columns.first + kStreams * each, columns.count % kStreams});
}

// More than four rows meet each few columns in two turns.
template <class Format, class T = Format::Real>
void multiply_by_dots(const Product<T>& p, Matrix<const typename Format::Element> b, Range columns, bool is_cached) {
  constexpr int kNarrower = kRegisters == 16 ? 3 : 4;
  constexpr decltype(&dot_tiles<Format, 1, 4>) kWays[] = {dot_tiles<Format, 1, 4>, dot_tiles<Format, 2, 4>,
                                                          dot_tiles<Format, 3, kNarrower>,
                                                          dot_tiles<Format, 4, kNarrower>};
  if (p.rows == 1 && !is_cached && p.depth >= 16 * kLanes<T>) return dot_streams<Format, 3>(p, b, columns);
  if (p.rows <= 4) return kWays[p.rows - 1](p, b, 0, columns);
  for (int64_t done = 0; done < columns.count; done += kNarrower) {
    const Range part{columns.first + done, std::min<int64_t>(kNarrower, columns.count - done)};
    for (int64_t row = 0; row < p.rows; row += 4) kWays[std::min<int64_t>(p.rows - row, 4) - 1](p, b, row, part);
  }
}

// Each row of the result is a weighted sum of b's rows, a few of which are read side by side from end to end.
template <class Format, bool kPrefetches, class T = Format::Real>
[[gnu::flatten]] void add_up_rows(const Product<T>& p, Matrix<const typename Format::Element> b, Range columns) {
  using V = Vector<T>;
  constexpr int kTogether = 8;
  const int64_t stride = b.row_stride;
  for (int64_t k = 0; k < p.depth; k += kTogether) {
    const int64_t count = std::min<int64_t>(kTogether, p.depth - k);
    const auto* const rows = b.at(k, columns.first);
    for (int64_t row = 0; row < p.rows; ++row) {
      T* const c = p.c + row * p.c_stride + columns.first;
      V factors[kTogether];
      LEGATO_UNROLL
      for (int64_t i = 0; i < kTogether; ++i) factors[i] = V(*p.a.at(row, k + std::min(i, count - 1)));
      const auto sweep = [&](auto used) {
        for_vectors<T>(columns.count, [&](auto step) {
          if constexpr (kPrefetches) {
            LEGATO_UNROLL
            for (int i = 0; i < kTogether; ++i) __builtin_prefetch(rows + (kTogether + i) * stride + step.at, 0, 2);
          }
          V sum = factors[0] * Format::get(step, rows);
          LEGATO_UNROLL
          for (int i = 1; i < kTogether; ++i) {
            if (i < used) sum = xsimd::fma(factors[i], Format::get(step, rows + i * stride), sum);
          }
          step.put(c, sum + (k > 0 ? step.get(c, 0) : V(T(0))));
        });
      };
      count == kTogether ? sweep(std::integral_constant<int, kTogether>{}) : sweep(count);
    }
  }
}

template <class Format, class T = Format::Real>
bool multiply_as(const Product<T>& p, Matrix<const char> weights, const Finish<T>& finish) {
  using Element = Format::Element;
  constexpr int64_t kMostColumns = 4096;
  constexpr int64_t kTogether = 48;  // whole tiles and whole cache lines of c
  const Matrix<const Element> b{reinterpret_cast<const Element*>(weights.data), weights.row_stride,
                                weights.column_stride};
  const int64_t bytes = p.columns * p.depth * int64_t{sizeof(Element)};
  const bool is_cached = bytes <= kCachedBytes;
  const int64_t work = std::max(p.work(), bytes / 2);
  const bool by_dots = b.row_stride == 1 && p.a.column_stride == 1 && (b.column_stride != 1 || p.columns == 1);
  const int64_t parts = round_up(divide_up(p.columns, kMostColumns), threads_for(work));
  const int64_t width = by_dots ? round_up(divide_up(p.columns, 2 * parts), kTogether)
                                : round_up(divide_up(p.columns, parts), 2 * kLanes<T>);
  return parallel_for(divide_up(p.columns, width), work, [&](int64_t begin, int64_t end) {
    for (int64_t part = begin, step = by_dots ? end - begin : 1; part < end; part += step) {
      const Range columns{part * width, std::min(step * width, p.columns - part * width)};
      if (by_dots) {
        multiply_by_dots<Format>(p, b, columns, is_cached);
      } else if (is_cached && std::is_same_v<Element, T>) {
        add_up_rows<Format, !std::is_same_v<Element, T>>(p, b, columns);
      } else {
        add_up_rows<Format, true>(p, b, columns);
      }
      finish.apply(p, {0, p.rows}, columns);
    }
    return true;
  });
}

}  // namespace

template <class T>
bool multiply_few_rows(const Product<T>& p, DType dtype, Matrix<const char> b, const Finish<T>& finish) {
  if constexpr (std::is_same_v<T, float>) {
    if (dtype == DType::kInt8) return multiply_as<Int8>(p, b, finish);
    if (is_half(dtype)) return for_half(dtype, [&]<class Format>(Format) { return multiply_as<Format>(p, b, finish); });
  }
  return multiply_as<Plain<T>>(p, b, finish);
}

template bool multiply_few_rows(const Product<float>&, DType, Matrix<const char>, const Finish<float>&);
template bool multiply_few_rows(const Product<double>&, DType, Matrix<const char>, const Finish<double>&);

}  // namespace legato::cpu::LEGATO_ISA

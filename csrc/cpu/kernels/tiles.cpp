// Moving tiles from and to strided memory, and reducing them.
#include "cpu/kernels/product.h"
#include "cpu/kernels/vector_math.h"

namespace legato::cpu::LEGATO_ISA {
namespace {

// Elements of four and eight bytes travel as floats, whatever they are: moves leave the bits alone.
template <class T>
LEGATO_INLINE void copy_row(T* to, int64_t to_stride, const T* from, int64_t from_stride, int64_t count) {
  if constexpr (std::is_floating_point_v<T>) {
    if (to_stride == 1 && from_stride == 1 && count >= kLanes<T>) {
      for (int64_t at = 0; at < count - kLanes<T>; at += kLanes<T>) store(to + at, load(from + at));
      return store(to + count - kLanes<T>, load(from + count - kLanes<T>));
    }
    // Such are the parts of complex numbers.
    for (; to_stride == 1 && from_stride == 2 && count > kLanes<T>;
         count -= kLanes<T>, to += kLanes<T>, from += 2 * kLanes<T>)
      store(to, alternate<0>(load(from), load(from + kLanes<T>)));
  } else if (to_stride == 1 && from_stride == 1) {
    std::memmove(to, from, count * sizeof(T));
    return;
  }
  for (int64_t i = 0; i < count; ++i) to[i * to_stride] = from[i * from_stride];
}

// A tile has room for one vector more than its elements, and each row overwrites what the one before it spilled.
template <class T>
void load_tile(const Patch& patch, void* tile) {
  const auto [data, rows, columns, row_stride, column_stride] = patch;
  const T* from = reinterpret_cast<const T*>(data);
  T* to = static_cast<T*>(tile);
  if constexpr (std::is_floating_point_v<T>) {
    if (row_stride == 1 && column_stride > 1)
      return copy_matrix<T>(to, columns, {from, 1, column_stride}, rows, columns);
  }
  for (int64_t row = 0; row < rows; ++row, from += row_stride, to += columns) {
    if constexpr (std::is_floating_point_v<T>) {
      if (column_stride == 0) {
        const Vector<T> same(*from);
        for (int64_t at = 0; at < columns; at += kLanes<T>) store(to + at, same);
        continue;
      }
      if (column_stride == 1 && columns < kLanes<T>) {
        store(to, load_first(from, columns, Vector<T>(T(0))));
        continue;
      }
    }
    copy_row(to, 1, from, column_stride, columns);
  }
}

template <class T>
void store_tile(const Patch& patch, void* tile) {
  const auto [data, rows, columns, row_stride, column_stride] = patch;
  T* to = reinterpret_cast<T*>(data);
  const T* from = static_cast<const T*>(tile);
  for (int64_t row = 0; row < rows; ++row)
    copy_row(to + row * row_stride, column_stride, from + row * columns, 1, columns);
}

template <Op kOp, class T>
LEGATO_INLINE T combine(T a, T b) {
  if constexpr (kOp == Op::kAdd && std::is_integral_v<T>) return std::make_unsigned_t<T>(a) + b;
  if constexpr (kOp == Op::kAdd) return a + b;
  if constexpr (std::is_floating_point_v<T>) {
    if (__builtin_isnan(a)) return a;
  }
  return (kOp == Op::kMax ? a > b : a < b) ? a : b;
}

template <Op kOp, class T>
LEGATO_INLINE Vector<T> combine(Vector<T> a, Vector<T> b) {
  return kOp == Op::kAdd ? a + b : kOp == Op::kMax ? maximum(a, b) : minimum(a, b);
}

template <Op kOp, class T>
LEGATO_INLINE T reduce_row(const T* row, int64_t count) {
  if constexpr (std::is_floating_point_v<T>) {
    using V = Vector<T>;
    if (count >= kLanes<T>) {
      const T neutral = kOp == Op::kAdd ? T(0) : row[0];
      V total = load(row);
      int64_t at = kLanes<T>;
      for (; at + 4 * kLanes<T> <= count; at += 4 * kLanes<T>) {
        const V low = combine<kOp>(load(row + at), load(row + at + kLanes<T>));
        const V high = combine<kOp>(load(row + at + 2 * kLanes<T>), load(row + at + 3 * kLanes<T>));
        total = combine<kOp>(total, combine<kOp>(low, high));
      }
      for_vectors<T>(count - at, [&](auto step) { total = combine<kOp>(total, step.get(row + at, neutral)); });
      if constexpr (kOp == Op::kAdd) return xsimd::reduce_add(total);
      if (xsimd::any(xsimd::isnan(total))) return std::numeric_limits<T>::quiet_NaN();
      return kOp == Op::kMax ? xsimd::reduce_max(total) : xsimd::reduce_min(total);
    }
  }
  T total = row[0];
  for (int64_t i = 1; i < count; ++i) total = combine<kOp>(total, row[i]);
  return total;
}

// Adds a vector's worth of short rows to adjacent totals, with one transposing sum for all of them.
template <class T, class Total>
LEGATO_INLINE void sum_rows(Total* totals, const T* rows, int64_t columns) {
  Vector<T> partial[kLanes<T>];
  LEGATO_UNROLL
  for (int row = 0; row < kLanes<T>; ++row) partial[row] = Vector<T>(T(0));
  for_vectors<T>(columns, [&](auto step) {
    LEGATO_UNROLL
    for (int row = 0; row < kLanes<T>; ++row) partial[row] += step.get(rows + row * columns, 0);
  });
  T sums[kLanes<T>];
  store(sums, sums_of_lanes<T>(partial));
  for (int row = 0; row < kLanes<T>; ++row) totals[row] += sums[row];
}

// A tile has few rows, so their sum is widened only once.
LEGATO_INLINE void sum_columns(double* totals, const float* from, int64_t rows, int64_t columns) {
  constexpr int64_t kMostRows = 16;
  for (; rows > 0; rows -= kMostRows, from += kMostRows * columns) {
    for_vectors<float>(columns, [&](auto step) {
      Vector<float> sum = step.get(from, 0);
      for (int64_t row = 1; row < std::min(rows, kMostRows); ++row) sum += step.get(from + row * columns, 0);
      float sums[kLanes<float>];
      store(sums, sum);
      for_vectors<double>(std::min(kLanes<float>, columns - step.at), [&](auto half) {
        half.put(totals + step.at, half.get(totals + step.at) + Vector<double>::load_unaligned(sums + half.at));
      });
    });
  }
}

template <Op kOp, class T, class Total>
void accumulate_tile(const Patch& patch, void* tile) {
  const auto [data, rows, columns, row_stride, column_stride] = patch;
  Total* totals = reinterpret_cast<Total*>(data);
  const T* from = static_cast<const T*>(tile);
  int64_t row = 0;
  if constexpr (kOp == Op::kAdd && std::is_floating_point_v<T>) {
    for (; column_stride == 0 && row_stride == 1 && row + kLanes<T> <= rows; row += kLanes<T>) {
      sum_rows(totals, from, columns);
      totals += kLanes<T>;
      from += kLanes<T> * columns;
    }
  }
  if constexpr (kOp == Op::kAdd && !std::is_same_v<T, Total>) {
    if (column_stride == 1 && row_stride == 0) return sum_columns(totals, from, rows, columns);
  }
  for (; row < rows; ++row, from += columns, totals += row_stride) {
    if (column_stride == 0) {
      *totals = combine<kOp, Total>(*totals, reduce_row<kOp>(from, columns));
      continue;
    }
    if constexpr (kOp != Op::kAdd && std::is_floating_point_v<T>) {
      if (column_stride == 1) {
        for_vectors<T>(columns, [&](auto step) { step.put(totals, combine<kOp>(step.get(totals), step.get(from))); });
        continue;
      }
    }
    if (column_stride == 1) {
      Total* const line = totals;
      const int64_t count = columns;
      LEGATO_INDEPENDENT
      for (int64_t i = 0; i < count; ++i) line[i] = combine<kOp, Total>(line[i], from[i]);
      continue;
    }
    for (int64_t i = 0; i < columns; ++i) {
      totals[i * column_stride] = combine<kOp, Total>(totals[i * column_stride], from[i]);
    }
  }
}

template <class Choose>
TileKernel for_width(DType dtype, const Choose& choose) {
  const int64_t width = size_of(dtype);
  return width == 8   ? choose(double{})
         : width == 4 ? choose(float{})
         : width == 2 ? choose(uint16_t{})
                      : choose(uint8_t{});
}

}  // namespace

TileKernel load_kernel(DType dtype) {
  return for_width(dtype, []<class T>(T) -> TileKernel { return load_tile<T>; });
}

TileKernel store_kernel(DType dtype) {
  return for_width(dtype, []<class T>(T) -> TileKernel { return store_tile<T>; });
}

TileKernel accumulate_kernel(Op op, DType dtype) {
  return for_number(dtype, [&]<class T>(T) -> TileKernel {
    if (op == Op::kMax) return accumulate_tile<Op::kMax, T, T>;
    if (op == Op::kMin) return accumulate_tile<Op::kMin, T, T>;
    if constexpr (sizeof(T) > 1) {
      if (op == Op::kAdd) return accumulate_tile<Op::kAdd, T, std::conditional_t<std::is_same_v<T, float>, double, T>>;
    }
    return nullptr;
  });
}

}  // namespace legato::cpu::LEGATO_ISA

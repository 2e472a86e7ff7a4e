// Matrix products, for the kernels that are built on them.
#pragma once

#include "cpu/kernels/vector_math.h"

namespace legato::cpu::LEGATO_ISA {

inline constexpr int kMaxVectors = kRegisters == 32 ? 4 : 3;  // across a register tile
inline constexpr int kMaxRows = 8;
template <class T>
inline constexpr int64_t kWidestPanel = kMaxVectors * kLanes<T>;

// Memory to fetch ahead of its use: runs of bytes at equal distances.
struct Area {
  const char* data = nullptr;
  int64_t runs = 0;
  int64_t bytes = 0;
  int64_t stride = 0;
};

// Strides count elements.
template <class T>
struct Matrix {
  T* data;
  int64_t row_stride;
  int64_t column_stride;

  T* at(int64_t row, int64_t column) const { return data + row * row_stride + column * column_stride; }
  Matrix from(int64_t row, int64_t column) const { return {at(row, column), row_stride, column_stride}; }
  Matrix transposed() const { return {data, column_stride, row_stride}; }

  // Of its first rows and columns. It is empty unless the one or the other are adjacent elements.
  Area area(int64_t rows, int64_t columns) const {
    constexpr int64_t kWidth = sizeof(T);
    const auto* const first = reinterpret_cast<const char*>(data);
    if (column_stride == 1) return {first, rows, columns * kWidth, row_stride * kWidth};
    return row_stride == 1 ? Area{first, columns, rows * kWidth, column_stride * kWidth} : Area{};
  }
};

// Whether the processor has dot products of pairs of bfloat16. As in oneDNN, they take subnormal numbers for zeros.
LEGATO_INLINE bool multiplies_pairs() {
#ifdef __AVX512F__
  return __builtin_cpu_supports("avx512bf16");
#else
  return false;
#endif
}

// c = a b, where c is `rows` by `columns` and its rows are adjacent elements.
template <class T>
struct Product {
  int64_t rows;
  int64_t columns;
  int64_t depth;
  Matrix<const T> a;
  T* c;  // with Panels it may be null: the sums then last only until they are finished
  int64_t c_stride;
  bool is_paired = false;  // with Panels: each word of a and b is two bfloat16

  // A multiply-add takes half a unit of work.
  int64_t work() const { return rows * columns * depth * int64_t{sizeof(T)} / 8; }
};

// A range of rows or of columns.
struct Range {
  int64_t first;
  int64_t count;
};

// Without a c, a product finishes up to this many rows together.
inline constexpr int64_t kBand = 48;

// What is done to complete sums while they are still in registers, in this order. Each part may be null.
template <class T>
struct Ending {
  const T* bias = nullptr;
  const T* scale = nullptr;  // it comes with the shift
  const T* shift = nullptr;
  bool is_by_row = false;       // those three have an element for each row, and not for each column
  const T* residual = nullptr;  // laid out as c is
  Op activation = Op::kCopy;    // or kClamp, or kRectify
  T low = 0;
  T high = 0;
  bool rounds_once = false;  // in the scale and shift

  static bool takes(Op op) { return op == Op::kClamp || op == Op::kRectify; }

  LEGATO_INLINE Ending from(int64_t row, int64_t column, int64_t c_stride) const {
    const auto moved = [](const T* data, int64_t by) { return data != nullptr ? data + by : nullptr; };
    const int64_t at = is_by_row ? row : column;
    return {moved(bias, at),
            moved(scale, at),
            moved(shift, at),
            is_by_row,
            moved(residual, row * c_stride + column),
            activation,
            low,
            high,
            rounds_once};
  }
};

// The right operand of a product that is never laid out as a whole, and what happens to the result.
template <class T>
class Panels {
 public:
  // Writes that part of b row after row, `width` elements apart, and fills each row up with zeros. `width` is a whole
  // number of vectors. It may spill one vector past the end.
  virtual void pack(T* panel, int64_t width, Range rows, Range columns) const = 0;
  // What `pack` would read.
  virtual Area source(Range /*rows*/, Range /*columns*/) const { return {}; }

  // b itself, if `pack` only copies its rows.
  virtual Matrix<const T> plain() const { return {}; }

  // Up to kMaxRows rows of a, where its `data` is null. `room` has space for them.
  virtual Matrix<const T> left(Range /*rows*/, Range /*depth*/, T* /*room*/) const { return {}; }

  // For the whole of c, and before `finish`; or null.
  virtual const Ending<T>* ending() const { return nullptr; }
  // That part of the result is complete, and still in the cache.
  virtual void finish(Matrix<T> sums, Range rows, Range columns) const = 0;
  // What else `finish` would read or write.
  virtual std::array<Area, 2> targets(Range /*rows*/, Range /*columns*/) const { return {}; }

 protected:
  ~Panels() = default;
};

// What is done to a product's sums, in this order. Each part may be null.
template <class T>
struct Finish {
  const T* bias = nullptr;      // a row
  const T* residual = nullptr;  // laid out as c is
  MapKernel activation = nullptr;
  T bounds[2] = {};   // its other operands
  Op op = Op::kCopy;  // of the activation
  Outcome outcome{};  // likewise

  // Of a node whose third operand is the bias, and whose last is the residual.
  static Finish of(const FixedNode& node, char* const* bases) {
    const Attributes& attributes = node.attributes;
    return {address<T>(node.inputs[2], bases),
            address<T>(node.inputs.back(), bases),
            activation_kernel<T>(attributes.activation),
            {static_cast<T>(attributes.low), static_cast<T>(attributes.high)},
            attributes.activation};
  }

  bool is_empty() const { return bias == nullptr && residual == nullptr && activation == nullptr; }
  void activate(T* sums, int64_t count) const {
    if (activation != nullptr) outcome.note(activation(sums, sums, bounds, bounds + 1, count));
  }
  // To that part of the product's c.
  void apply(const Product<T>& product, Range rows, Range columns) const;
};

// The sums' order depends on the sizes alone. Uses ScratchLevel::kPanels.
template <class T>
bool multiply(const Product<T>& product, const Panels<T>& b);

// Chooses the way that reads the larger operand in place. Uses ScratchLevel::kProduct too.
template <class T>
bool multiply(const Product<T>& product, Matrix<const T> b, const Finish<T>& finish = {});

// Whether to compute the transposed product, in which a b whose columns are adjacent elements is read where it lies.
// That transposes a and c in place of b, which is likely a weight and must come from memory.
LEGATO_INLINE bool pays_to_transpose(int64_t rows, int64_t columns, int64_t depth) {
  return rows <= kBand ? columns > rows : rows * (depth + columns) <= 2 * columns * depth;
}

// For up to kFewRows rows, so that the time goes into reading b. Its elements are of `dtype`: T's, or for float a
// narrow one. a's rows are adjacent elements, and so are b's rows or its columns.
template <class T>
bool multiply_few_rows(const Product<T>& product, DType dtype, Matrix<const char> b, const Finish<T>& finish);

// Of halves. a's rows are adjacent elements, and so are b's rows or its columns.
struct HalfProduct {
  int64_t rows;
  int64_t columns;
  int64_t depth;
  DType dtype;
  DType b_dtype;  // it is another only with few rows
  Matrix<const uint16_t> a;
  Matrix<const char> b;  // its strides count elements all the same
  const uint16_t* bias;
  Matrix<uint16_t> c;
};
bool multiply(const HalfProduct& product);

// Copies to rows of adjacent elements. It is made for a `from` whose columns are adjacent elements.
template <class T>
void copy_matrix(T* to, int64_t to_stride, Matrix<const T> from, int64_t rows, int64_t columns);

// What `Panels::pack` does, for a b that is laid out.
template <class T>
void pack_matrix(T* panel, int64_t width, Matrix<const T> b, int64_t rows, int64_t columns);

// For the sums of a band of a transposed product. Calls `take(turned, columns)` with a few columns at a time, each of
// which has become a row of kBand elements.
template <class T, class Take>
LEGATO_INLINE void for_turned_rows(Matrix<T> sums, int64_t rows, int64_t columns, const Take& take) {
  constexpr int64_t kTogether = 32;
  alignas(kCacheLine) T turned[kTogether * kBand];
  if (rows < kBand) std::memset(turned, 0, std::min(kTogether, columns) * kBand * sizeof(T));
  for (int64_t first = 0; first < columns; first += kTogether) {
    const int64_t count = std::min(kTogether, columns - first);
    copy_matrix<T>(turned, kBand, {sums.at(0, first), 1, sums.row_stride}, count, rows);
    take(turned, Range{first, count});
  }
}

}  // namespace legato::cpu::LEGATO_ISA

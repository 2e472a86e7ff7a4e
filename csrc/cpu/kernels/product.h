// Matrix products, for the kernels that are built on them.
#pragma once

#include "cpu/kernels/simd.h"

namespace legato::cpu::LEGATO_ISA {

// Strides count elements.
template <class T>
struct Matrix {
  T* data;
  int64_t row_stride;
  int64_t column_stride;

  T* at(int64_t row, int64_t column) const { return data + row * row_stride + column * column_stride; }
  Matrix from(int64_t row, int64_t column) const { return {at(row, column), row_stride, column_stride}; }
  Matrix transposed() const { return {data, column_stride, row_stride}; }
};

// c = a b, where c is `rows` by `columns` and its rows are adjacent elements.
template <class T>
struct Product {
  int64_t rows;
  int64_t columns;
  int64_t depth;
  Matrix<const T> a;
  T* c;
  int64_t c_stride;

  // A multiply-add takes half a unit of work.
  int64_t work() const { return rows * columns * depth * int64_t{sizeof(T)} / 8; }
};

// A range of rows or of columns.
struct Range {
  int64_t first;
  int64_t count;
};

// The right operand of a product that is never laid out as a whole, and what happens to the result.
template <class T>
class Panels {
 public:
  // Writes that part of b row after row, `width` elements apart, and fills each row up with zeros. `width` is a whole
  // number of vectors. It may spill one vector past the end.
  virtual void pack(T* panel, int64_t width, Range rows, Range columns) const = 0;

  // That part of c is complete, and still in the cache.
  virtual void finish(Range rows, Range columns) const = 0;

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
  Outcome outcome{};  // of the activation

  bool is_empty() const { return bias == nullptr && residual == nullptr && activation == nullptr; }
};

// Reads `a` in place. The sums' order depends on the sizes alone. Uses ScratchLevel::kPanels.
template <class T>
bool multiply(const Product<T>& product, const Panels<T>& b);

// Chooses the way that reads the larger operand in place. Uses ScratchLevel::kProduct too.
template <class T>
bool multiply(const Product<T>& product, Matrix<const T> b, const Finish<T>& finish = {});

// Copies to rows of adjacent elements. It is made for a `from` whose columns are adjacent elements.
template <class T>
void copy_matrix(T* to, int64_t to_stride, Matrix<const T> from, int64_t rows, int64_t columns);

// What `Panels::pack` does, for a b that is laid out.
template <class T>
void pack_matrix(T* panel, int64_t width, Matrix<const T> b, int64_t rows, int64_t columns);

}  // namespace legato::cpu::LEGATO_ISA

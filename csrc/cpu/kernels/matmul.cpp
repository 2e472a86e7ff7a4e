// Batches and groups of matrix products.
#include "cpu/kernels/product.h"

namespace legato::cpu::LEGATO_ISA {
namespace {

// Where one product's matrices start, in elements, and how many rows it has.
struct Part {
  int64_t a;
  int64_t b;
  int64_t c;
  int64_t rows;
};

// The last two axes. Along an axis of size one, elements count as adjacent.
template <class T>
Matrix<T> matrix_of(const FixedView& view, char* const* bases, int64_t offset) {
  const auto stride = [&](int axis) { return view.sizes[axis] == 1 ? 1 : view.strides[axis]; };
  char* const data = bases[view.buffer] + (view.offset + offset) * size_of(view.dtype);
  return {reinterpret_cast<T*>(data), stride(view.rank() - 2), stride(view.rank() - 1)};
}

// For T = uint16_t, of halves.
template <class T>
bool multiply_part(const FixedNode& node, char* const* bases, const Part& part) {
  const FixedView& a = node.inputs[0];
  const FixedView& b = node.inputs[1];
  const Matrix<T> c = matrix_of<T>(node.output, bases, part.c);
  const bool has_epilogue = node.op == Op::kMatmul;
  if constexpr (std::is_same_v<T, uint16_t>) {
    return multiply({part.rows, b.sizes.back(), a.sizes.back(), a.dtype, b.dtype, matrix_of<const T>(a, bases, part.a),
                     matrix_of<const char>(b, bases, part.b),
                     has_epilogue ? address<T>(node.inputs[2], bases) : nullptr, c});
  } else {
    Finish<T> finish = has_epilogue ? Finish<T>::of(node, bases) : Finish<T>{};
    if (finish.residual != nullptr) finish.residual += part.c;
    const Product<T> product{part.rows, b.sizes.back(), a.sizes.back(), matrix_of<const T>(a, bases, part.a),
                             c.data,    c.row_stride};
    const bool done = b.dtype == a.dtype
                          ? multiply(product, matrix_of<const T>(b, bases, part.b), finish)
                          : multiply_few_rows(product, b.dtype, matrix_of<const char>(b, bases, part.b), finish);
    return done && !finish.outcome.gave_up();
  }
}

// Choosing a way for each of them would take longer than these loops do.
template <class T>
[[gnu::flatten]] void multiply_tiny(const FixedNode& node, char* const* bases, int64_t begin, int64_t end) {
  const FixedView& output = node.output;
  const int axes = output.rank() - 2;
  const int64_t rows = output.sizes[axes];
  const int64_t columns = output.sizes[axes + 1];
  const int64_t depth = node.inputs[0].sizes.back();
  const Matrix<const T> a = matrix_of<const T>(node.inputs[0], bases, 0);
  const Matrix<const T> b = matrix_of<const T>(node.inputs[1], bases, 0);
  const bool by_vectors = b.column_stride == 1 && columns > 1 && columns <= kLanes<T> && kLanes<T> > 4;
  for (int64_t index = begin; index < end; ++index) {
    const T* left = a.data + offset_of(node.inputs[0], axes, index);
    const T* const right = b.data + offset_of(node.inputs[1], axes, index);
    T* c = address<T>(output, bases) + offset_of(output, axes, index);
    for (int64_t row = 0; row < rows; ++row, left += a.row_stride, c += output.strides[axes]) {
      if (by_vectors) {
        const Vector<T> zeros(T(0));
        Vector<T> sum = zeros;
        for (int64_t k = 0; k < depth; ++k)
          sum = xsimd::fma(Vector<T>(left[k * a.column_stride]), load_first(right + k * b.row_stride, columns, zeros),
                           sum);
        store_first(c, columns, sum);
        continue;
      }
      for (int64_t column = 0; column < columns; ++column) {
        T sum = 0;
        for (int64_t k = 0; k < depth; ++k)
          sum += left[k * a.column_stride] * right[k * b.row_stride + column * b.column_stride];
        c[column] = sum;
      }
    }
  }
}

template <class T>
bool matmul(const FixedNode& node, char* const* bases) {
  constexpr int64_t kTiny = 64;  // multiplications
  const FixedView& c = node.output;
  const int axes = c.rank() - 2;
  const int64_t each = c.sizes[axes] * c.sizes[axes + 1] * node.inputs[0].sizes.back();
  const auto run = [&](int64_t begin, int64_t end) {
    if constexpr (std::is_floating_point_v<T>) {
      const bool is_bare = !node.inputs[2] && !node.inputs[3] && node.attributes.activation == Op::kCopy;
      if (each <= kTiny && is_bare && node.inputs[1].dtype == c.dtype) {
        multiply_tiny<T>(node, bases, begin, end);
        return true;
      }
    }
    bool done = true;
    for (int64_t index = begin; index < end; ++index) {
      done &= multiply_part<T>(node, bases,
                               {offset_of(node.inputs[0], axes, index), offset_of(node.inputs[1], axes, index),
                                offset_of(c, axes, index), c.sizes[axes]});
    }
    return done;
  };
  const int64_t batch = c.count() / (c.sizes[axes] * c.sizes[axes + 1]);
  const int64_t work = batch * (each * int64_t{sizeof(T)} / 8 + 4 * kTiny);
  return batch < threads_for(work) ? run(0, batch) : parallel_for(batch, work, run);
}

template <class T>
bool grouped_matmul(const FixedNode& node, char* const* bases) {
  const FixedView& a = node.inputs[0];
  const FixedView& b = node.inputs[1];
  const auto* const ends = address<int64_t>(node.inputs[2], bases);
  int64_t first = 0;
  for (int64_t group = 0; group < b.sizes[0]; ++group) {
    const int64_t end = ends[group];
    if (end < first || end > a.sizes[0]) return false;
    const Part part{first * a.strides[0], group * b.strides[0], first * node.output.strides[0], end - first};
    if (end > first && !multiply_part<T>(node, bases, part)) return false;
    first = end;
  }
  return first == a.sizes[0];
}

}  // namespace

NodeKernel matmul_kernel(Op op, DType dtype) {
  const auto choose = [&]<class T>(T) -> NodeKernel { return op == Op::kMatmul ? matmul<T> : grouped_matmul<T>; };
  return is_half(dtype) ? choose(uint16_t{}) : for_float(dtype, choose);
}

}  // namespace legato::cpu::LEGATO_ISA

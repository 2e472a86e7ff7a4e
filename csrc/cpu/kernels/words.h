// How the elements of a matrix become the words that a register tile multiplies.
//
// Either a matrix's rows or its columns must be adjacent elements, unless it is of plain floats.
#pragma once

#include "cpu/kernels/formats.h"
#include "cpu/kernels/product.h"

namespace legato::cpu::LEGATO_ISA {

// One element is one word.
template <class F>
struct Single {
  using Format = F;
  using Element = F::Element;
  using T = F::Real;
  static constexpr int64_t kInAWord = 1;

  // For a tile's left side. It may copy them to `room`.
  static Matrix<const T> rows(Matrix<const Element> from, int64_t count, int64_t depth, T* room) {
    if constexpr (std::is_same_v<Element, T>) return from;
    for (int64_t row = 0; row < count; ++row) widen<F>(room + row * depth, from.at(row, 0), depth);
    return {room, depth, 1};
  }

  // As `pack_matrix`.
  static void pack(T* panel, int64_t width, Matrix<const Element> from, int64_t depth, int64_t columns) {
    if constexpr (std::is_same_v<Element, T>) return pack_matrix(panel, width, from, depth, columns);
    if (from.column_stride == 1) {
      for (int64_t k = 0; k < depth; ++k, panel += width) {
        store(panel + width - kLanes<T>, Vector<T>(T(0)));
        widen<F>(panel, from.at(k, 0), columns);
      }
      return;
    }
    constexpr int64_t kPiece = 64;
    T room[kPiece * kWidestPanel<T>];
    for (int64_t k = 0; k < depth; k += kPiece) {
      const int64_t count = std::min(kPiece, depth - k);
      pack_matrix(panel + k * width, width, rows(from.from(k, 0).transposed(), columns, count, room).transposed(),
                  count, columns);
    }
  }
};

// Two bfloat16 that follow each other in the sum are one word. Only where `multiplies_pairs`.
struct Paired {
  using Format = BFloat16;
  using Element = uint16_t;
  using T = float;
  static constexpr int64_t kInAWord = 2;

  // Whether all pairs along its adjacent elements are words.
  static bool takes(Matrix<const Element> x) {
    return (x.column_stride == 1 ? x.row_stride : x.column_stride) % 2 == 0;
  }

  LEGATO_INLINE static Vector<T> word_of(Vector<T> first, Vector<T> second) {
    return with_bits(bits_of(second) | bits_of(first) >> 16);
  }

  static Matrix<const T> rows(Matrix<const Element> from, int64_t /*count*/, int64_t /*depth*/, T* /*room*/) {
    return {reinterpret_cast<const T*>(from.data), from.row_stride / 2, 1};
  }

  // The depth may be odd only where the rows are adjacent elements.
  static void pack(T* panel, int64_t width, Matrix<const Element> from, int64_t depth, int64_t columns) {
    if (from.column_stride != 1)
      return pack_matrix(panel, width, rows(from.transposed(), 0, 0, nullptr).transposed(), depth / 2, columns);
    for (int64_t k = 0; k < depth; k += 2, panel += width) {
      for_vectors<T>(columns, [&](auto step) {
        const Vector<T> second = k + 1 < depth ? Format::get(step, from.at(k + 1, 0)) : Vector<T>(0.0F);
        store(panel + step.at, word_of(Format::get(step, from.at(k, 0)), second));
      });
    }
  }
};

}  // namespace legato::cpu::LEGATO_ISA

// The few columns of a product beyond its last whole vector, which would leave most lanes of a tile idle. A 7 by 7
// image has one. They are computed by dot products.
#pragma once

#include "cpu/kernels/product.h"

namespace legato::cpu::LEGATO_ISA {

template <class T>
inline constexpr int kMostOddColumns = kLanes<T> / 3;

template <class T>
struct OddColumns {
  Matrix<const T> a;  // its rows are adjacent elements
  int64_t rows;
  const T* columns;  // one after another
  int64_t count;
  int64_t depth;
  Matrix<T> c;
  bool accumulate;
  const Ending<T>* ending;
};

template <class T>
void multiply(const OddColumns<T>& odd);

}  // namespace legato::cpu::LEGATO_ISA

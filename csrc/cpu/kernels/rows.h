// Steps on one row of adjacent elements, which softmax, normalisation and attention share.
#pragma once

#include "cpu/kernels/vector_math.h"

namespace legato::cpu::LEGATO_ISA {

// The sum of `term(step)` over a row. Blocks are added in double precision, so a long row is as exact as a short one.
template <class T, class Term>
LEGATO_INLINE double sum_of(int64_t count, const Term& term) {
  constexpr int64_t kBlock = 32 * kLanes<T>;
  double total = 0;
  for (int64_t first = 0; first < count; first += kBlock) {
    Vector<T> sum(T(0));
    for_vectors<T>(std::min(kBlock, count - first), [&](auto step) {
      step.at += first;
      sum += term(step);
    });
    total += xsimd::reduce_add(sum);
  }
  return total;
}

// Passes over NaN.
template <class T>
LEGATO_INLINE T largest_of(const T* row, int64_t count) {
  Vector<T> largest(-kInfinity<T>);
  for_vectors<T>(count, [&](auto step) { largest = larger(step.get(row, -kInfinity<T>), largest); });
  return xsimd::reduce_max(largest);
}

// Stores exp(x - largest), and returns their sum.
template <class T>
[[gnu::flatten]] double exponentiate(T* out, const T* x, int64_t count, T largest, T least) {
  using V = Vector<T>;
  return sum_of<T>(count, [&](auto step) {
    step.put(out, exp(larger(V(least), step.get(x, largest) - largest)));
    return step.get(out, 0);
  });
}

template <class T>
LEGATO_INLINE void scale_row(T* row, int64_t count, T factor) {
  for_vectors<T>(count, [&](auto step) { step.put(row, step.get(row) * factor); });
}

}  // namespace legato::cpu::LEGATO_ISA

// A block of a result, held in registers.
#pragma once

#include "cpu/kernels/product.h"

namespace legato::cpu::LEGATO_ISA {

struct FusedMultiplyAdd {
  template <class V>
  LEGATO_INLINE static V multiply_add(V a, V b, V sum) {
    return xsimd::fma(a, b, sum);
  }
};

template <class T, int kRows, int kVectors>
class Sums {
  using V = Vector<T>;

 public:
  // In memory its rows lie `stride` apart, and only `lanes` of each one's last vector belong to it.
  LEGATO_INLINE Sums(int64_t stride, int64_t lanes, V start = V(T(0))) : stride_(stride), lanes_(lanes) {
    change([&](V, int, int) { return start; });
  }

  // Replaces each vector by `changed(vector, row, place in the row)`.
  LEGATO_INLINE void change(const auto& changed) {
    LEGATO_UNROLL
    for (int r = 0; r < kRows; ++r) {
      LEGATO_UNROLL
      for (int v = 0; v < kVectors; ++v) sums_[r][v] = changed(sums_[r][v], r, v);
    }
  }

  LEGATO_INLINE void fetch(const T* place) const {
    LEGATO_UNROLL
    for (int r = 0; r < kRows; ++r, place += stride_) {
      LEGATO_UNROLL
      for (int at = 0; at < kVectors * kLanes<T>; at += kCacheLine / sizeof(T)) __builtin_prefetch(place + at, 0, 2);
    }
  }

  // Adds `factor(row)` times the vectors at `b` to each row.
  template <class Arithmetic = FusedMultiplyAdd>
  LEGATO_INLINE void add_product(const auto& factor, const T* b) {
    V row[kVectors];
    LEGATO_UNROLL
    for (int v = 0; v < kVectors; ++v) row[v] = load(b + v * kLanes<T>);
    change([&](V sum, int r, int v) { return Arithmetic::multiply_add(V(factor(r)), row[v], sum); });
  }

  LEGATO_INLINE void add(const T* terms) {
    change([&](V sum, int r, int v) {
      if (r > 0 && v == 0) step(terms);
      return sum + get(terms, v);
    });
  }

  // `residual` stands in for the ending's own.
  LEGATO_INLINE void end(const Ending<T>& e, const T* residual) {
    if (e.is_by_row) {
      scale_and_shift(e, [](const T* data, int r, int) { return V(data[r]); });
    } else {
      scale_and_shift(e, [&](const T* data, int, int v) { return get(data, v); });
    }
    if (residual != nullptr) add(residual);
    if (e.activation == Op::kClamp) change([&](V y, int, int) { return clamp(y, V(e.low), V(e.high)); });
    if (e.activation == Op::kRectify) change([](V y, int, int) { return larger(y, V(T(0))); });
  }

  LEGATO_INLINE void write(T* c) {
    change([&](V sum, int r, int v) {
      if (r > 0 && v == 0) step(c);
      T* const to = c + v * kLanes<T>;
      is_whole(v) ? store(to, sum) : store_first(to, lanes_, sum);
      return sum;
    });
  }

 private:
  // With AVX-512, a mask costs less than a branch.
  LEGATO_INLINE bool is_whole(int vector) const {
    return vector < kVectors - 1 || (sizeof(V) < kCacheLine && lanes_ == kLanes<T>);
  }

  LEGATO_INLINE V get(const T* row, int vector) const {
    const T* const from = row + vector * kLanes<T>;
    return is_whole(vector) ? load(from) : load_first(from, lanes_, V(T(0)));
  }

  LEGATO_INLINE void scale_and_shift(const Ending<T>& e, const auto& term) {
    if (e.bias != nullptr) change([&](V y, int r, int v) { return y + term(e.bias, r, v); });
    if (e.scale == nullptr) return;
    if (e.rounds_once) {
      change([&](V y, int r, int v) { return fused_multiply_add(y, term(e.scale, r, v), term(e.shift, r, v)); });
    } else {
      change([&](V y, int r, int v) { return y * term(e.scale, r, v) + term(e.shift, r, v); });
    }
  }

  // Or the compiler would work out each element's address beforehand, and spill them all.
  LEGATO_INLINE void step(auto*& row) const {
    row += stride_;
    __asm__("" : "+r"(row));
  }

  V sums_[kRows][kVectors];
  int64_t stride_;
  int64_t lanes_;
};

}  // namespace legato::cpu::LEGATO_ISA

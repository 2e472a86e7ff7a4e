// Turns a function of one to three vectors of floats into a MapKernel.
#pragma once

#include "cpu/kernels/simd.h"

namespace legato::cpu::LEGATO_ISA {

template <class T, bool kScalar>
struct Operand {
  LEGATO_INLINE explicit Operand(const void* data) : elements(static_cast<const T*>(data)) {
    if constexpr (kScalar) same = Vector<T>(*elements);
  }
  LEGATO_INLINE Vector<T> at(auto step) const { return kScalar ? same : step.get(elements); }

  const T* elements;
  Vector<T> same{};
};

// Several vectors are computed before any is stored, so that the compiler may interleave their long chains.
template <class T, class F, unsigned kScalars>
[[gnu::flatten]] bool map(void* out, const void* a, const void* b, const void* c, int64_t count) {
  using V = Vector<T>;
  constexpr int kTogether = 4;
  const Operand<T, (kScalars & 1U) != 0> first(a);
  const Operand<T, (kScalars & 2U) != 0> second(b);
  const Operand<T, (kScalars & 4U) != 0> third(c);
  const auto compute = [&](auto step) -> V {
    if constexpr (std::is_invocable_v<F, V>) {
      return F{}(first.at(step));
    } else if constexpr (std::is_invocable_v<F, V, V>) {
      return F{}(first.at(step), second.at(step));
    } else {
      return F{}(first.at(step), second.at(step), third.at(step));
    }
  };
  T* const result = static_cast<T*>(out);
  int64_t at = 0;
  for (; at + kTogether * kLanes<T> <= count; at += kTogether * kLanes<T>) {
    V values[kTogether];
    LEGATO_UNROLL
    for (int i = 0; i < kTogether; ++i) values[i] = compute(Whole<T>{at + i * kLanes<T>});
    LEGATO_UNROLL
    for (int i = 0; i < kTogether; ++i) store(result + at + i * kLanes<T>, values[i]);
  }
  for (; at + kLanes<T> <= count; at += kLanes<T>) store(result + at, compute(Whole<T>{at}));
  if (at < count) store_first(result + at, count - at, compute(Remainder<T>{at, count - at}));
  return true;
}

}  // namespace legato::cpu::LEGATO_ISA

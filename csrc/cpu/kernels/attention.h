// What attention and its gradient share.
#pragma once

#include "cpu/kernels/rows.h"

namespace legato::cpu::LEGATO_ISA {

// Scales, fills and masks a query's scores, and gives the largest that is not NaN. `mask` and `condition` may be null.
template <class T>
LEGATO_INLINE T adjust_scores(T* scores, int64_t count, const Attributes& attributes, const T* mask,
                              const uint8_t* condition) {
  const auto scale = static_cast<T>(attributes.scale);
  if (condition != nullptr) {
    const auto fill = static_cast<T>(attributes.fill);
    const bool fills_where = attributes.fills_where;
    for (int64_t i = 0; i < count; ++i) {
      const T choices[] = {scores[i] * scale, fill};
      scores[i] = choices[(condition[i] != 0) == fills_where ? 1 : 0];
    }
  }
  const T factor = condition != nullptr ? T(1) : scale;
  Vector<T> largest(-kInfinity<T>);
  for_vectors<T>(count, [&](auto step) {
    const Vector<T> scaled = step.get(scores) * factor;
    const Vector<T> masked = mask != nullptr ? scaled + step.get(mask) : scaled;
    step.put(scores, masked);
    largest = larger(step.only(masked, -kInfinity<T>), largest);
  });
  return xsimd::reduce_max(largest);
}

}  // namespace legato::cpu::LEGATO_ISA

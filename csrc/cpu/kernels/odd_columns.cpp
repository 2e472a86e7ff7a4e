#include "cpu/kernels/odd_columns.h"

namespace legato::cpu::LEGATO_ISA {
namespace {

template <class T>
LEGATO_INLINE void finish_row(const OddColumns<T>& odd, int64_t row, Vector<T> y) {
  using V = Vector<T>;
  const Remainder<T> step{0, odd.count};
  T* const c = odd.c.at(row, 0);
  if (odd.accumulate) y += step.get(c, 0);
  if (const Ending<T>* const e = odd.ending) {
    if (e->column_bias != nullptr) y += step.get(e->column_bias, 0);
    if (e->row_bias != nullptr) y += e->row_bias[row];
    if (e->row_scale != nullptr) {
      const V scale(e->row_scale[row]);
      const V shift(e->row_shift[row]);
      y = e->rounds_once ? xsimd::fma(y, scale, shift) : y * scale + shift;
    }
    if (e->residual != nullptr) y += step.get(e->residual + row * odd.c.row_stride, 0);
    if (e->activation == Op::kClamp) y = clamp(y, V(e->low), V(e->high));
    if (e->activation == Op::kRectify) y = larger(y, V(T(0)));
  }
  step.put(c, y);
}

// As many rows at a time as give one vector of sums. Past the last row it repeats that.
template <class T, int kColumns>
[[gnu::flatten]] void multiply_by_dots(const OddColumns<T>& odd) {
  using V = Vector<T>;
  constexpr int kRows = kColumns > 2 ? 3 : std::min<int>(kMaxRows, kLanes<T> / kColumns);
  for (int64_t first = 0; first < odd.rows; first += kRows) {
    V sums[kLanes<T>];
    const T* starts[kRows];
    LEGATO_UNROLL
    for (V& sum : sums) sum = V(T(0));
    LEGATO_UNROLL
    for (int64_t r = 0; r < kRows; ++r) starts[r] = odd.a.at(std::min(first + r, odd.rows - 1), 0);
    for_vectors<T>(odd.depth, [&](auto step) {
      V factors[kColumns];
      LEGATO_UNROLL
      for (int j = 0; j < kColumns; ++j) factors[j] = step.get(odd.columns + j * odd.depth, 0);
      LEGATO_UNROLL
      for (int r = 0; r < kRows; ++r) {
        const V own = step.get(starts[r], 0);
        LEGATO_UNROLL
        for (int j = 0; j < kColumns; ++j) sums[r * kColumns + j] = xsimd::fma(own, factors[j], sums[r * kColumns + j]);
      }
    });
    T totals[2 * kLanes<T>];
    store(totals, sums_of_lanes<T>(sums));
    for (int64_t r = 0; r < std::min<int64_t>(kRows, odd.rows - first); ++r)
      finish_row(odd, first + r, load_first(totals + r * kColumns, kColumns, V(T(0))));
  }
}

}  // namespace

template <class T>
void multiply(const OddColumns<T>& odd) {
  [&]<int... kIndex>(std::integer_sequence<int, kIndex...>) {
    ((odd.count == kIndex + 1 ? multiply_by_dots<T, kIndex + 1>(odd) : void()), ...);
  }(std::make_integer_sequence<int, kMostOddColumns<T>>{});
}

template void multiply(const OddColumns<float>&);
template void multiply(const OddColumns<double>&);

}  // namespace legato::cpu::LEGATO_ISA

#include "cpu/kernels/odd_columns.h"

#include "cpu/kernels/sums.h"

namespace legato::cpu::LEGATO_ISA {
namespace {

template <class T>
LEGATO_INLINE void finish_row(const OddColumns<T>& odd, int64_t row, Vector<T> y) {
  Sums<T, 1, 1> sums(0, odd.count, y);
  if (odd.accumulate) sums.add(odd.c.at(row, 0));
  if (odd.ending != nullptr) {
    const Ending<T> ending = odd.ending->from(row, 0, odd.c.row_stride);
    sums.end(ending, ending.residual);
  }
  sums.write(odd.c.at(row, 0));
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

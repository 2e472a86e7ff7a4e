#include "cpu/kernels/channels_last/pixel_tile.h"

namespace legato::cpu::LEGATO_ISA::channels_last {
namespace {

template <int kRows, int kVectors>
[[gnu::flatten]] void pixel_tile(const FilterPanel& panel, const Grid::Cell* const* corners, int64_t pixel,
                                 Trickle& ahead) {
  Sums<float, kRows, kVectors> sums(panel.step, panel.last_lanes);
  float* const output = panel.output + pixel * panel.step;
  const float* const residual =
      panel.is_last && panel.ending.residual != nullptr ? panel.ending.residual + pixel * panel.step : nullptr;
  // The first steps go down the columns that the next tile ends with. All at once, they would hold up the loads.
  constexpr int64_t kBytes = kVectors * sizeof(V);
  constexpr int64_t kLinesOfAStep = kBytes > 2 * kCacheLine ? 2 : 1;
  constexpr int64_t kColumns = divide_up(kBytes, kLinesOfAStep * kCacheLine);
  const int64_t columns = residual != nullptr && residual != output ? 2 * kColumns : kColumns;
  const auto down = [&](int64_t column) {
    const auto* const first =
        reinterpret_cast<const char*>((column < kColumns ? output : residual) + kRows * panel.step);
    return Prefetch{first + column % kColumns * kLinesOfAStep * kCacheLine, panel.step * int64_t{sizeof(float)},
                    kCacheLine};
  };

  // There is one innermost loop, and no other beside it. The compiler would spill the sums between two.
  const float* weights = panel.weights;
  const int64_t step = panel.channel_step;
  for (int64_t tap = 0, column = 0; tap < panel.tap_count; ++tap) {
    const float* rows[kRows];
    LEGATO_UNROLL
    for (int r = 0; r < kRows; ++r) rows[r] = corners[r][panel.taps[tap]];
    int64_t at = panel.channels.first * step;
    for (int64_t left = panel.channels.count; left > 0;) {
      const int64_t count = std::min(left, column < columns ? kRows : ahead.steps_in_run());
      Prefetch fetched = column < columns ? down(column++) : ahead.take(count);
      left -= count;
      for (const int64_t end = at + count * step; at != end; at += step, weights += kVectors * kWidth) {
        __builtin_prefetch(fetched.next, 0, 2);
        if constexpr (kLinesOfAStep == 2) __builtin_prefetch(fetched.next + fetched.second, 0, 2);
        fetched.next += fetched.step;
        sums.add_product([&](int r) { return rows[r][at]; }, weights);
      }
    }
  }

  if (panel.accumulates) sums.add(output);
  if (panel.is_last) sums.end(panel.ending, residual);
  sums.write(output);
}

}  // namespace

PixelTile pixel_tile_for(int64_t pixels, int64_t vectors) {
  return tile_for(pixels, vectors, []<int kRows, int kVectors> { return &pixel_tile<kRows, kVectors>; });
}

}  // namespace legato::cpu::LEGATO_ISA::channels_last

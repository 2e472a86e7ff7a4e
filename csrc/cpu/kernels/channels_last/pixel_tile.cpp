#include "cpu/kernels/channels_last/pixel_tile.h"

namespace legato::cpu::LEGATO_ISA::channels_last {
namespace {

// Every other cache line of a row.
template <int kFirst, int kLength>
LEGATO_INLINE void fetch(const float* row) {
  constexpr int kLine = kCacheLine / sizeof(float);
  LEGATO_UNROLL
  for (int at = kFirst * kLine; at < kLength; at += 2 * kLine) __builtin_prefetch(row + at, 0, 2);
}

template <int kRows, int kVectors>
[[gnu::flatten]] void pixel_tile(const FilterPanel& panel, const Grid::Cell* const* corners, int64_t pixel,
                                 Trickle& ahead) {
  Sums<float, kRows, kVectors> sums(panel.step, panel.last_lanes);
  float* const output = panel.output + pixel * panel.step;
  const float* const residual =
      panel.is_last && panel.ending.residual != nullptr ? panel.ending.residual + pixel * panel.step : nullptr;
  const float* weights = panel.weights;
  const int64_t step = panel.channel_step;
  const float* rows[kRows];
  const auto begin_tap = [&](int64_t tap) {
    LEGATO_UNROLL
    for (int r = 0; r < kRows; ++r) rows[r] = corners[r][panel.taps[tap]];
  };
  const int64_t first = panel.channels.first * step;
  const int64_t end = first + panel.channels.count * step;
  int64_t at = first;
  const auto multiply = [&] {
    sums.add_product([&](int r) { return rows[r][at]; }, weights);
    at += step;
    weights += kVectors * kWidth;
  };

  // The first steps ask for the rows that the next tile ends with. All at once, they would hold up the loads.
  begin_tap(0);
  const float* fetched = output + kRows * panel.step;
  const int64_t wanted = residual != nullptr && residual != output ? 2 * kRows : kRows;
  for (int64_t row = 0, count = std::min(wanted, panel.channels.count / 2); row < count;) {
    fetch<0, kVectors * kWidth>(fetched);
    multiply();
    fetch<1, kVectors * kWidth>(fetched);
    multiply();
    fetched = ++row == kRows ? residual + kRows * panel.step : fetched + panel.step;
  }
  Trickle own = ahead;
  for (int64_t tap = 1;; at = first, begin_tap(tap++)) {
    while (at != end) {
      own.advance();
      multiply();
    }
    if (tap == panel.tap_count) break;
  }
  ahead = own;

  if (panel.accumulates) sums.add(output);
  if (panel.is_last) sums.end(panel.ending, residual);
  sums.write(output);
}

template <int kRows, int kVectors>
constexpr PixelTile pixel_tile_if_it_fits() {
  if constexpr (kRows <= rows_for(kVectors)) return pixel_tile<kRows, kVectors>;
  return nullptr;
}

}  // namespace

PixelTile pixel_tile_for(int64_t pixels, int64_t vectors) {
  return [&]<int... kIndex>(std::integer_sequence<int, kIndex...>) {
    static constexpr PixelTile kTiles[] = {pixel_tile_if_it_fits<kIndex % kMaxRows + 1, kIndex / kMaxRows + 1>()...};
    return kTiles[(vectors - 1) * kMaxRows + pixels - 1];
  }(std::make_integer_sequence<int, kMaxRows * kMaxVectors>{});
}

}  // namespace legato::cpu::LEGATO_ISA::channels_last

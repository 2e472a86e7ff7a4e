// The inner loop of a direct convolution: a few pixels by a panel of filters, held in registers.
#pragma once

#include "cpu/kernels/channels_last/layer.h"
#include "cpu/kernels/register_tile.h"

namespace legato::cpu::LEGATO_ISA::channels_last {

// Spreads the fetching of an area over the steps of some tiles.
class Trickle {
 public:
  // It fetches nothing new.
  explicit Trickle(const void* cached) : run_(static_cast<const char*>(cached)) {}
  Trickle(const Area& area, int64_t steps)
      : run_(area.data),
        stride_(area.stride),
        step_(std::min<int64_t>(kCacheLine, divide_up(area.runs * area.bytes, steps))) {
    if (area.stride != area.bytes) length_ = divide_up(area.bytes, step_);
  }

  LEGATO_INLINE int64_t steps_in_run() const { return length_ - done_; }
  // For up to that many.
  LEGATO_INLINE Prefetch take(int64_t steps) {
    const Prefetch prefetch{run_ + done_ * step_, step_};
    if ((done_ += steps) == length_) done_ = 0, run_ += stride_;
    return prefetch;
  }

 private:
  const char* run_;
  int64_t stride_ = 0;
  int64_t step_ = 0;
  int64_t length_ = INT64_MAX;  // of a run, in steps
  int64_t done_ = 0;
};

// A panel of packed weights, with a row for each tap and, within that, each channel.
struct FilterPanel {
  const float* weights;
  const int64_t* taps;  // where each lies in the grid, from the window's corner
  int64_t tap_count;
  Range channels;
  int64_t channel_step;
  float* output;  // of the panel's first filter, at the first pixel of all
  int64_t step;
  int64_t last_lanes;  // how much of the last vector has filters
  bool accumulates;    // it adds to the output rather than overwriting it
  bool is_last;        // so the ending applies
  Ending<float> ending;
};

// For the pixels from `pixel` on, whose windows have those corners. Most rows of the panel are a step of `ahead`.
using PixelTile = void (*)(const FilterPanel& panel, const Grid::Cell* const* corners, int64_t pixel, Trickle& ahead);

// That many pixels must fit, by `rows_for`.
PixelTile pixel_tile_for(int64_t pixels, int64_t vectors);

}  // namespace legato::cpu::LEGATO_ISA::channels_last

// The inner loop of a direct convolution: a few pixels by a panel of filters, held in registers.
#pragma once

#include "cpu/kernels/channels_last/layer.h"
#include "cpu/kernels/register_tile.h"

namespace legato::cpu::LEGATO_ISA::channels_last {

// Asks for an area a little at a time, and so cheaply that each step of an inner loop can.
class Trickle {
 public:
  explicit Trickle(const void* idle) : next_(static_cast<const char*>(idle)), end_(next_ + 1) {}
  Trickle(const Area& area, int64_t steps)
      : next_(area.data),
        end_(next_ + area.bytes),
        step_(std::min<int64_t>(kCacheLine, divide_up(area.runs * area.bytes, steps))),
        bytes_(area.bytes),
        stride_(area.stride) {}

  LEGATO_INLINE void advance() {
    __builtin_prefetch(next_, 0, 2);
    next_ += step_;
    if (next_ >= end_) [[unlikely]] {
      end_ += stride_;
      next_ = end_ - bytes_;
    }
  }

 private:
  const char* next_;
  const char* end_;  // of its run
  int64_t step_ = 0;
  int64_t bytes_ = 0;
  int64_t stride_ = 0;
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

// For the pixels from `pixel` on, whose windows have those corners. It advances `ahead` for most rows of the panel.
using PixelTile = void (*)(const FilterPanel& panel, const Grid::Cell* const* corners, int64_t pixel, Trickle& ahead);

// That many pixels must fit, by `rows_for`.
PixelTile pixel_tile_for(int64_t pixels, int64_t vectors);

}  // namespace legato::cpu::LEGATO_ISA::channels_last

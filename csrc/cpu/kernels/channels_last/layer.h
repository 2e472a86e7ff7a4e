// What the kernels for images with their channels last share.
#pragma once

#include "cpu/kernels/sums.h"

namespace legato::cpu::LEGATO_ISA::channels_last {

using V = Vector<float>;
inline constexpr int64_t kWidth = kLanes<float>;

// A node's operands. The output's rows are counted through all images, as *lines*, and so are its pixels.
struct Layer {
  Layer(const FixedNode& node, char* const* bases, const Outcome& outcome);

  // One group of a convolution, as a layer of its own.
  Layer group(int64_t index) const;

  // The part of the epilogue that the ending leaves out, for so many pixels and filters from `first` on.
  LEGATO_INLINE void activate(float* first, int64_t count, int64_t columns) const {
    if (activation == nullptr) return;
    if (columns == step) return outcome.note(activation(first, first, nullptr, nullptr, count * columns));
    for (; count > 0; --count, first += step) outcome.note(activation(first, first, nullptr, nullptr, columns));
  }

  // Whether threads should share the filters rather than the pixels. Those that share the pixels each pack all weights,
  // and those that share the filters each read all pixels. Layers that agree find their input in their own caches.
  bool shares_filters() const { return pixels < 2 * filters; }

  const Window& window;
  const FixedView& input;
  const float* image;
  float* output;
  int64_t filters;
  int64_t height;
  int64_t width;
  int64_t lines;
  int64_t pixels;
  int64_t step;  // from one pixel of the output to the next
  bool is_padded;
  int64_t channels = 1;  // that one result is computed from
  int64_t groups;
  const Outcome& outcome;

  // Of a convolution.
  const float* weights = nullptr;
  Ending<float> ending;
  MapKernel activation = nullptr;
};

// The address of each pixel of the padded input, row after row, so that no kernel has to mind an edge. All padding is
// one pixel. It lives in ScratchLevel::kKernel.
class Grid {
 public:
  using Cell = const float*;

  // The window stops at so many places in each image. A grid that `stacks` points into a copy of the input, which has
  // a padded row of each channel in turn. All that lies under a column of a window is then `pitch()` apart.
  Grid(const Layer& layer, const Window& window, int64_t height, int64_t width, float padding, bool stacks = false);

  // Makes it hold what those lines need, and nothing else.
  void cover(Range lines);
  // Likewise for the lines that those places lie in, and gives the corner of each.
  const Cell* const* corners(Range places);

  int64_t pitch() const { return pitch_; }
  // The first cell under the first window of a line.
  const Cell* corner(int64_t line) const { return cells_ + (row_of(line) - first_row_) * pitch_; }

 private:
  int64_t row_of(int64_t line) const { return line / height_ * rows_ + line % height_ * window_.stride[0]; }
  void fill(Cell* cells, int64_t image, int64_t y, const float* padding) const;
  void stack(Cell* cells, int64_t image, int64_t y, float* copy) const;
  Range columns_within(int64_t y) const;

  const Layer& layer_;
  Window window_;
  int64_t height_;
  int64_t width_;
  float padding_;
  bool stacks_;
  int64_t reach_;  // the rows under one window
  int64_t rows_;   // of one image
  int64_t pitch_;

  Range lines_{};
  int64_t first_row_ = 0;
  Cell* cells_ = nullptr;
  const Cell** corners_ = nullptr;
};

// Turns `depth` weights each of some filters, which lie `stride` apart. Weight k of all becomes a row of whole vectors,
// at `panel + places[k]`.
void pack_filters(float* panel, const int32_t* places, const float* weights, int64_t stride, int64_t filters,
                  int64_t depth);

// Each is false if it gives up. Winograd's way also if it is not right for these numbers.
bool convolve_depthwise(const Layer& layer);
// These take one group.
bool convolve_directly(const Layer& layer, Range filters);
bool convolve_by_winograd(const Layer& layer);
bool winograd_pays(const Layer& layer);

}  // namespace legato::cpu::LEGATO_ISA::channels_last

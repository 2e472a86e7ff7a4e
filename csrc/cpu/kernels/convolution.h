// A dense convolution of one image and one group of channels.
#pragma once

#include "cpu/kernels/planes.h"
#include "cpu/kernels/register_tile.h"

namespace legato::cpu::LEGATO_ISA {

template <class T>
struct Convolution {
  const Window& window;
  const Epilogue<T>& epilogue;
  const FixedLayout& input;  // only its last two sizes count
  const T* image;
  const T* weights;
  T* output;
  int64_t channels;
  int64_t filters;
  int64_t first_filter;  // among all groups'
  int64_t height;        // of the output
  int64_t width;
  bool is_paired = false;  // each of the weights is two bfloat16, and the image holds only numbers of that type
};

// All channels of an image as planes, in ScratchLevel::kKernel, followed by the taps' offsets.
template <class T>
struct PaddedImage {
  PaddedImage(const Convolution<T>& convolution, const Planes<T>& planes)
      : channel_size(planes.size()), pitch(planes.pitch()) {
    const int64_t room = convolution.channels * channel_size;
    const int64_t area = convolution.input.sizes[2] * convolution.input.sizes[3];
    channels = static_cast<T*>(scratch(ScratchLevel::kKernel, room * sizeof(T) + planes.taps() * sizeof(int64_t)));
    offsets = reinterpret_cast<int64_t*>(channels + room);
    planes.locate_taps(offsets);
    parallel_for(convolution.channels, 6 * room, [&](int64_t first, int64_t last) {
      for (int64_t channel = first; channel < last; ++channel) {
        planes.clear(channels + channel * channel_size, 0);
        planes.fill(channels + channel * channel_size, convolution.image + channel * area, 0);
      }
      return true;
    });
  }

  int64_t channel_size;
  int64_t pitch;
  T* channels;
  int64_t* offsets;
};

// The vectors to move so that a panel's pixels, which lie in a few rows of a plane, become adjacent. Each vector
// overwrites what the one before it spilled.
template <class T>
struct Moves {
  Moves(Range pixels, int64_t width, int64_t pitch) {
    for (int64_t done = 0, y = pixels.first / width, x = pixels.first % width; done < pixels.count; ++count) {
      from[count] = y * pitch + x;
      to[count] = done;
      const int64_t moved = std::min(kLanes<T>, width - x);
      done += moved;
      x += moved;
      if (x == width) x = 0, ++y;
    }
  }

  int64_t count = 0;
  int64_t from[kMaxVectors * kLanes<T>];
  int64_t to[kMaxVectors * kLanes<T>];
};

// Winograd's F(2x2, 3x3), with 16 multiplications for 36. False if it does not pay here, if the weights are
// masked, or if the result is not finite: it would turn an infinity into NaN, and spread that.
bool convolve_by_winograd(const Convolution<float>& convolution);

// False if it gives up.
template <class T>
bool convolve_directly(const Convolution<T>& c);

// By whichever of those two suits it.
template <class T>
bool convolve(const Convolution<T>& c);

// How many of the node's images to convolve as one. It depends on the sizes alone.
int64_t images_in_a_mosaic(const FixedNode& node);

// `c` is for the first image. The steps lead from each image and its output to the next. Uses ScratchLevel::kProduct.
template <class T>
bool convolve_as_mosaic(const Convolution<T>& c, int64_t images, int64_t image_step, int64_t output_step);

template <class T>
bool dense_convolution(const FixedNode& node, char* const* bases);

}  // namespace legato::cpu::LEGATO_ISA

// Moving the channels of a block of images behind its pixels.
#pragma once

#include "tensor/graph.h"

namespace legato::tensor {

// A dense block that lay as [image, channel, pixel] comes to lie as [image, pixel, channel].
struct Turn {
  // What an axis of a view runs along. It goes by the hints.
  enum class Part : uint8_t { kNone, kPixels, kChannels, kImages };

  Part part_of(const View& view, int axis) const {
    const int64_t stride = std::abs(view.strides[axis].hint());
    if (stride == 0 || view.sizes[axis].hint() == 1) return Part::kNone;
    if (stride < pixels.hint()) return Part::kPixels;
    return stride < channels.hint() * pixels.hint() ? Part::kChannels : Part::kImages;
  }

  // The same elements afterwards. There is no such view if an axis runs from one channel's pixels into the next's, or
  // from one image's channels into the next's.
  std::optional<View> of(View view) const {
    const Size image = channels * pixels;
    const Size channel = view.offset % image / pixels;
    const Size pixel = view.offset % pixels;
    Span among_channels{channel, channel};
    Span among_pixels{pixel, pixel};
    view.offset = view.offset / image * image + pixel * channels + channel;
    for (int axis = 0; axis < view.rank(); ++axis) {
      Size& stride = view.strides[axis];
      const Part part = part_of(view, axis);
      if (part == Part::kNone && view.sizes[axis] != 1 && stride != 0) return std::nullopt;
      if (part == Part::kNone) continue;
      const Size unit = part == Part::kImages ? image : part == Part::kChannels ? pixels : 1;
      if (stride.hint() % unit.hint() != 0 || stride % unit != 0) return std::nullopt;
      if (part == Part::kImages) continue;
      const Size step = stride / unit;
      Span& span = part == Part::kChannels ? among_channels : among_pixels;
      (step < 0 ? span.low : span.high) += step * (view.sizes[axis] - 1);
      stride = part == Part::kChannels ? step : step * channels;
    }
    const auto is_within = [](const Span& span, Size count) { return span.low >= 0 && span.high < count; };
    if (!is_within(among_channels, channels) || !is_within(among_pixels, pixels)) return std::nullopt;
    return view;
  }

  Size channels;
  Size pixels;
};

// Of [image, channel, height, width], with pixels that lie `step` apart.
inline Layout with_channels_last(const Layout& images, Size step) {
  const Dims& sizes = images.sizes;
  return {images.dtype, sizes, {sizes[2] * sizes[3] * step, 1, sizes[3] * step, step}};
}

}  // namespace legato::tensor

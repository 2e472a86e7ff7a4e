// A batch of small images would read all weights once for each, and leave most of each vector idle. So several are laid
// side by side as one wide image, with zeros between them that serve as their padding.
#include "cpu/kernels/convolution.h"

namespace legato::cpu::LEGATO_ISA {
namespace {

constexpr int64_t kMostPixels = 200;  // of one output
constexpr int64_t kPixelsTogether = 512;

// Each row overwrites what the one before it spilled, and the last spills zeros.
template <class T>
LEGATO_INLINE void lay_rows(T* to, int64_t period, const T* from, int64_t step, int64_t rows, int64_t width) {
  const int64_t whole = width / kLanes<T> * kLanes<T>;
  const Vector<T> zeros(T(0));
  for (; rows > 0; --rows, to += period, from += step) {
    for (int64_t at = 0; at < whole; at += kLanes<T>) store(to + at, load(from + at));
    store(to + whole, load_first(from + whole, width - whole, zeros));
    for (int64_t at = whole + kLanes<T>; at < period; at += kLanes<T>) store(to + at, zeros);
  }
}

// `from` has room for a vector past its end.
template <class T>
LEGATO_INLINE void take_rows(T* to, const T* from, int64_t step, int64_t rows, int64_t width) {
  for (T* const end = to + rows * width; to < end; to += width, from += step) {
    for (int64_t at = 0; at < width; at += kLanes<T>) {
      if (to + at + kLanes<T> <= end) {
        store(to + at, load(from + at));
      } else {
        store_first(to + at, end - to - at, load(from + at));
      }
    }
  }
}

}  // namespace

int64_t images_in_a_mosaic(const FixedNode& node) {
  const FixedDims& weight = node.inputs[1].sizes;
  const FixedDims& output = node.output.sizes;
  const int64_t filters = output[1] / (node.inputs[0].sizes[1] / weight[1]);
  const int64_t pixels = output[2] * output[3];
  const int64_t most_pixels = weight[2] * weight[3] == 1 ? kMostPixels / 4 : kMostPixels;
  if (pixels > most_pixels || std::min(weight[1], filters) < 16) return 1;
  return divide_up(output[0], divide_up(output[0], kPixelsTogether / pixels));
}

template <class T>
bool convolve_as_mosaic(const Convolution<T>& c, int64_t images, int64_t image_step, int64_t output_step) {
  const bool is_pointwise =
      c.window.size == Window::Pair{1, 1} && c.window.stride == c.window.size && !is_padded(c.window);
  // Without a window, all pixels of an image can count as one row.
  const auto flat = [&](int64_t height, int64_t width) {
    return is_pointwise ? std::pair(int64_t{1}, height * width) : std::pair(height, width);
  };
  const auto [rows, columns] = flat(c.input.sizes[2], c.input.sizes[3]);
  const auto [height, width] = flat(c.height, c.width);
  const int64_t stride = c.window.stride[1];
  const int64_t reach = (width - 1) * stride + (c.window.size[1] - 1) * c.window.dilation[1] + 1 - c.window.before[1];
  const int64_t out_period = std::max(width, divide_up(std::max(columns + c.window.before[1], reach), stride));
  const int64_t period = out_period * stride;
  const int64_t out_length = (images - 1) * out_period + width;

  const int64_t inputs = round_up(c.channels * rows * images * period, kLanes<T>) + 2 * kLanes<T>;
  T* const mosaic =
      static_cast<T*>(scratch(ScratchLevel::kProduct, (inputs + c.filters * height * out_length) * sizeof(T)));
  T* const sums = mosaic + inputs;
  for (int64_t row = 0; row < c.channels * rows; ++row)
    lay_rows(mosaic + row * images * period, period, c.image + row * columns, image_step, images, columns);
  FixedLayout layout = c.input;
  layout.sizes[2] = rows;
  layout.sizes[3] = images * period;
  const Epilogue<T> nothing;
  if (!convolve<T>({c.window, nothing, layout, mosaic, c.weights, sums, c.channels, c.filters, 0, height, out_length,
                    c.is_paired}))
    return false;
  for (int64_t filter = 0; filter < c.filters; ++filter) {
    for (int64_t image = 0; image < images; ++image) {
      T* const out = c.output + image * output_step + filter * height * width;
      take_rows(out, sums + filter * height * out_length + image * out_period, out_length, height, width);
      c.epilogue.apply(out, out, height * width, c.first_filter + filter);
    }
  }
  return true;
}

template bool convolve_as_mosaic(const Convolution<float>&, int64_t, int64_t, int64_t);
template bool convolve_as_mosaic(const Convolution<double>&, int64_t, int64_t, int64_t);

}  // namespace legato::cpu::LEGATO_ISA

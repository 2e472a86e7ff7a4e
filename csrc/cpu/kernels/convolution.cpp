// Dense and grouped convolutions as products: the weights times a matrix with a row for each channel and tap, and a
// column for each pixel of the output.
#include "cpu/kernels/convolution.h"

#include "cpu/kernels/words.h"

namespace legato::cpu::LEGATO_ISA {
namespace {

template <class T>
class ImagePanels final : public Panels<T> {
 public:
  // With no padded image, the matrix is the image itself.
  ImagePanels(const Convolution<T>& convolution, const PaddedImage<T>* padded)
      : c_(convolution),
        padded_(padded),
        pixels_(c_.height * c_.width),
        has_ending_(!c_.is_paired && pixels_ > 1 && c_.epilogue.describe(ending_, c_.output, c_.first_filter) &&
                    !(is_padded(c_.window) && ending_.activation == Op::kRectify)) {}

  void pack(T* panel, int64_t width, Range rows, Range columns) const override {
    if constexpr (std::is_same_v<T, float>) {
      if (c_.is_paired) return pack_pairs(panel, width, rows, columns);
    }
    pack_elements(panel, width, rows, columns);
  }

  Area source(Range rows, Range columns) const override {
    const int64_t each = c_.is_paired ? 2 : 1;
    const Matrix<const T> image{c_.image, pixels_, 1};
    return padded_ == nullptr ? image.from(each * rows.first, columns.first).area(each * rows.count, columns.count)
                              : Area{};
  }

  std::array<Area, 2> targets(Range rows, Range columns) const override {
    const Matrix<const T> residual{c_.epilogue.residual_at(c_.output + rows.first * pixels_ + columns.first), pixels_,
                                   1};
    return {residual.data != nullptr ? residual.area(rows.count, columns.count) : Area{}};
  }

  Matrix<const T> plain() const override {
    return padded_ == nullptr && !c_.is_paired ? Matrix<const T>{c_.image, pixels_, 1} : Matrix<const T>{};
  }

  const Ending<T>* ending() const override { return has_ending_ ? &ending_ : nullptr; }
  void finish(Matrix<T> /*sums*/, Range rows, Range columns) const override {
    if (has_ending_ && padded_ == nullptr) return;
    for (int64_t row = rows.first; row < rows.first + rows.count; ++row) {
      T* const sums = c_.output + row * pixels_ + columns.first;
      if (columns.first == 0) corners_.note(!__builtin_isnan(sums[0]));
      if (columns.first + columns.count == pixels_) corners_.note(!__builtin_isnan(sums[columns.count - 1]));
      if (!has_ending_) c_.epilogue.apply(sums, sums, columns.count, c_.first_filter + row);
    }
  }

  bool has_nan_in_a_corner() const { return corners_.gave_up(); }

 private:
  void pack_pairs(T* panel, int64_t width, Range words, Range columns) const {
    constexpr int64_t kPiece = 32;
    T rows[(2 * kPiece + 1) * kWidestPanel<T>];
    for (int64_t done = 0; done < words.count; done += kPiece) {
      const int64_t count = std::min(kPiece, words.count - done);
      pack_elements(rows, width, {2 * (words.first + done), 2 * count}, columns);
      for (const T* row = rows; row < rows + 2 * count * width; row += 2 * width, panel += width) {
        for (int64_t at = 0; at < width; at += kLanes<T>)
          store(panel + at, Paired::word_of(load(row + at), load(row + width + at)));
      }
    }
  }

  void pack_elements(T* panel, int64_t width, Range rows, Range columns) const {
    if (padded_ == nullptr) {
      const Matrix<const T> image{c_.image, pixels_, 1};
      return pack_matrix(panel, width, image.from(rows.first, columns.first), rows.count, columns.count);
    }
    const Moves<T> moves(columns, c_.width, padded_->pitch);
    const int64_t zeros = columns.count < width ? columns.count : 0;
    if (moves.count <= kMaxVectors) return pack<kMaxVectors>(panel, width, rows, moves, zeros);
    if (moves.count <= kMaxVectors + 1) return pack<kMaxVectors + 1>(panel, width, rows, moves, zeros);
    pack<0>(panel, width, rows, moves, zeros);
  }

  // The first `kHeld` moves stay in registers; if there are fewer, the last one is repeated.
  template <int kHeld>
  void pack(T* panel, int64_t width, Range rows, const Moves<T>& moves, int64_t zeros) const {
    int64_t from[kHeld + 1];
    int64_t to[kHeld + 1];
    LEGATO_UNROLL
    for (int64_t i = 0; i < kHeld; ++i) {
      from[i] = moves.from[std::min(i, moves.count - 1)];
      to[i] = moves.to[std::min(i, moves.count - 1)];
    }
    const PaddedImage<T> padded = *padded_;
    const int64_t taps = c_.window.size[0] * c_.window.size[1];
    const T* channel = padded.channels + rows.first / taps * padded.channel_size;
    for (int64_t row = 0, tap = rows.first % taps; row < rows.count; ++row, panel += width) {
      const T* const first = channel + padded.offsets[tap];
      LEGATO_UNROLL
      for (int i = 0; i < kHeld; ++i) store(panel + to[i], load(first + from[i]));
      for (int64_t i = 0; kHeld == 0 && i < moves.count; ++i) store(panel + moves.to[i], load(first + moves.from[i]));
      if (zeros != 0) store(panel + zeros, Vector<T>(T(0)));
      if (++tap == taps) tap = 0, channel += padded.channel_size;
    }
  }

  const Convolution<T>& c_;
  const PaddedImage<T>* padded_;
  int64_t pixels_;
  Ending<T> ending_;
  bool has_ending_;  // not one that would hide NaN in the corners of a padded image
  Outcome corners_;
};

}  // namespace

template <class T>
bool convolve(const Convolution<T>& c) {
  if constexpr (std::is_same_v<T, float>) {
    if (!c.is_paired && convolve_by_winograd(c)) return true;
  }
  return convolve_directly(c);
}

template <class T>
bool convolve_directly(const Convolution<T>& c) {
  const int64_t taps = c.window.size[0] * c.window.size[1];
  const int64_t pixels = c.height * c.width;
  const int64_t depth = c.channels * taps / (c.is_paired ? 2 : 1);
  const Product<T> product{c.filters, pixels, depth, {c.weights, depth, 1}, c.output, pixels, c.is_paired};
  if (taps > 1 || c.window.stride != Window::Pair{1, 1} || pixels != c.input.sizes[2] * c.input.sizes[3]) {
    const PaddedImage<T> padded(c, Planes<T>(c.window, c.input, c.height, c.width));
    const ImagePanels<T> panels(c, &padded);
    return multiply(product, panels) && !(is_padded(c.window) && panels.has_nan_in_a_corner());
  }
  const ImagePanels<T> panels(c, nullptr);
  if (pixels > 1 || c.is_paired) return multiply(product, panels);
  if (!multiply<T>(product, {c.image, 1, 1})) return false;
  panels.finish({}, {0, c.filters}, {0, 1});
  return true;
}

template <class T>
bool dense_convolution(const FixedNode& node, char* const* bases) {
  const FixedView& x = node.inputs[0];
  const FixedView& weight = node.inputs[1];
  const FixedView& y = node.output;
  const Epilogue<T> epilogue(node, bases);
  const int64_t channels = weight.sizes[1];
  const int64_t groups = x.sizes[1] / channels;
  const int64_t filters = y.sizes[1] / groups;
  const int64_t depth = weight.count() / y.sizes[1];
  const int64_t together = images_in_a_mosaic(node);
  const auto run = [&](int64_t begin, int64_t end) {
    bool done = true;
    for (int64_t task = begin; task < end; ++task) {
      const int64_t image = task / groups * together;
      const int64_t images = std::min(together, x.sizes[0] - image);
      const int64_t part = image * groups + task % groups;
      const int64_t first_filter = task % groups * filters;
      const Convolution<T> c{node.attributes.window,
                             epilogue,
                             x,
                             address<T>(x, bases) + part * channels * x.sizes[2] * x.sizes[3],
                             reinterpret_cast<const T*>(bases[weight.buffer] +
                                                        (weight.offset + first_filter * depth) * size_of(weight.dtype)),
                             address<T>(y, bases) + part * filters * y.sizes[2] * y.sizes[3],
                             channels,
                             filters,
                             first_filter,
                             y.sizes[2],
                             y.sizes[3],
                             is_half(weight.dtype)};
      done &= images == 1 ? convolve(c) : convolve_as_mosaic(c, images, x.count() / x.sizes[0], y.count() / y.sizes[0]);
    }
    return done && !epilogue.gave_up();
  };
  const int64_t tasks = divide_up(x.sizes[0], together) * groups;
  const int64_t work = y.count() * depth / 2;
  return tasks < 4 * threads_for(work) ? run(0, tasks) : parallel_for(tasks, work, run);
}

template bool convolve(const Convolution<float>&);
template bool convolve(const Convolution<double>&);
template bool convolve_directly(const Convolution<float>&);
template bool dense_convolution<float>(const FixedNode&, char* const*);
template bool dense_convolution<double>(const FixedNode&, char* const*);

}  // namespace legato::cpu::LEGATO_ISA

// What the kernels with a sliding window share: a padded copy of the input, and a convolution's last steps.
#pragma once

#include "cpu/kernels/product.h"

namespace legato::cpu::LEGATO_ISA {

// A padded channel, split into one plane for each remainder of its coordinates by the window's strides. Whatever the
// strides, the elements that one tap of the window meets along a row of the output are then adjacent.
template <class T>
class Planes {
 public:
  Planes(const Window& window, const FixedLayout& input, int64_t out_height, int64_t out_width)
      : window_(window),
        height_(input.sizes[2]),
        width_(input.sizes[3]),
        phases_{std::min(window.stride[0], reach(0) + 1), std::min(window.stride[1], reach(1) + 1)},
        rows_(out_height + reach(0) / window.stride[0]),
        pitch_(out_width + reach(1) / window.stride[1]) {}

  // Between two rows of a plane.
  int64_t pitch() const { return pitch_; }
  int64_t taps() const { return window_.size[0] * window_.size[1]; }
  // The elements that one channel takes, with room for a vector to spill.
  int64_t size() const { return round_up(phases_[0] * phases_[1] * rows_ * pitch_, kLanes<T>) + kLanes<T>; }

  // Where each tap finds its element for the first output.
  void locate_taps(int64_t* offsets) const {
    for (int64_t y = 0; y <= reach(0); y += window_.dilation[0]) {
      for (int64_t x = 0; x <= reach(1); x += window_.dilation[1]) {
        const int64_t plane = y % window_.stride[0] * phases_[1] + x % window_.stride[1];
        *offsets++ = (plane * rows_ + y / window_.stride[0]) * pitch_ + x / window_.stride[1];
      }
    }
  }

  void clear(T* planes, T padding) const {
    for (int64_t at = 0, end = size(); at < end; at += kLanes<T>) store(planes + at, Vector<T>(padding));
  }

  // Copies a channel into planes that were cleared once. Rows go in ascending order, and spill only padding.
  void fill(T* planes, const T* channel, T padding) const {
    // Short rows are read by masked loads, which the processor's own prefetching may not follow.
    for (int64_t at = 0, area = height_ * width_; width_ <= 2 * kLanes<T> && at < area; at += kCacheLine / sizeof(T))
      __builtin_prefetch(channel + 2 * area + at);
    if (window_.stride[1] == 1) return fill<1>(planes, channel, Vector<T>(padding));
    if (window_.stride[1] == 2) return fill<2>(planes, channel, Vector<T>(padding));
    fill<0>(planes, channel, Vector<T>(padding));
  }

 private:
  int64_t reach(int axis) const { return (window_.size[axis] - 1) * window_.dilation[axis]; }

  // The first and the number of a plane's `count` rows or columns that are not padding.
  LEGATO_INLINE std::pair<int64_t, int64_t> inside(int axis, int64_t phase, int64_t size, int64_t count) const {
    const auto reaching = [&](int64_t edge) {
      const auto distance = static_cast<uint64_t>(std::max<int64_t>(edge - phase, 0));
      const auto stride = static_cast<uint64_t>(window_.stride[axis]);
      return static_cast<int64_t>(stride <= 2 ? (distance + stride - 1) >> (stride - 1)
                                              : (distance + stride - 1) / stride);
    };
    const int64_t first = reaching(window_.before[axis]);
    return {first, std::min(count, reaching(window_.before[axis] + size)) - first};
  }

  // `kStride` is the horizontal one, or zero for any.
  template <int kStride>
  void fill(T* planes, const T* channel, Vector<T> padding) const {
    const int64_t step = window_.stride[0] * width_;
    for (int64_t y = 0; y < phases_[0]; ++y) {
      const auto [first_row, rows] = inside(0, y, height_, rows_);
      for (int64_t x = 0; x < phases_[1]; ++x, planes += rows_ * pitch_) {
        const auto [first_column, columns] = inside(1, x, width_, pitch_);
        const T* from = channel + first_row * step + (y - window_.before[0]) * width_ +
                        first_column * window_.stride[1] + x - window_.before[1];
        if (columns > 0)
          copy_rows<kStride>(planes + first_row * pitch_ + first_column, from, step, rows, columns, padding);
      }
    }
  }

  template <int kStride>
  LEGATO_INLINE void copy_rows(T* to, const T* from, int64_t step, int64_t rows, int64_t count,
                               Vector<T> padding) const {
    constexpr int64_t kWidth = kLanes<T>;
    const int64_t pitch = pitch_;
    const int64_t last = (count - 1) / kWidth * kWidth;     // where a row's last vector starts
    const int64_t left = (count - last - 1) * kStride + 1;  // and how many elements it may read
    const int64_t low = std::min(left, kWidth);
    const int64_t high = left - low;
    for (; rows > 0; --rows, to += pitch, from += step) {
      if constexpr (kStride == 1) {
        for (int64_t at = 0; at < last; at += kWidth) store(to + at, load(from + at));
        store(to + last, load_first(from + last, low, padding));
      } else if constexpr (kStride == 2) {
        for (int64_t at = 0; at < last; at += kWidth)
          store(to + at, alternate<0>(load(from + 2 * at), load(from + 2 * at + kWidth)));
        const T* const end = from + 2 * last;
        store(to + last, alternate<0>(load_first(end, low, padding), load_first(end + kWidth, high, padding)));
      } else {
        for (int64_t at = 0; at < count; ++at) to[at] = from[at * window_.stride[1]];
      }
    }
  }

  Window window_;
  int64_t height_;
  int64_t width_;
  Window::Pair phases_;
  int64_t rows_;
  int64_t pitch_;
};

// An infinite weight times a zero of the padding is NaN, where a framework may skip that tap. Any tap that meets the
// padding does so for a channel's first or last sum, so a kernel gives up if one of those is NaN.
LEGATO_INLINE bool is_padded(const Window& window) {
  return window.before[0] + window.before[1] + window.after[0] + window.after[1] > 0;
}

// What a convolution does to its sums: bias, scale and shift, residual, activation.
template <class T>
class Epilogue {
 public:
  // It leaves the sums as they are.
  Epilogue() = default;
  Epilogue(const FixedNode& node, char* const* bases)
      : output_(address<T>(node.output, bases)),
        bias_(address<T>(node.inputs[2], bases)),
        scale_(address<T>(node.inputs[3], bases)),
        shift_(address<T>(node.inputs[4], bases)),
        residual_(address<T>(node.inputs[5], bases)),
        rounds_once_(node.attributes.combiner == Op::kFma),
        activation_(node.attributes.activation),
        other_(activation_kernel<T>(activation_)),
        low_(static_cast<T>(node.attributes.low)),
        high_(static_cast<T>(node.attributes.high)) {}

  // Turns `count` sums of one channel into the output's elements at `out`. The sums may lie there already.
  [[gnu::flatten]] void apply(T* out, const T* sums, int64_t count, int64_t channel) const {
    using V = Vector<T>;
    const V low(low_);
    const V high(high_);
    switch (activation_) {
      case Op::kClamp:
        return apply(out, sums, count, channel, [&](V y) { return clamp(y, low, high); });
      case Op::kRectify:
        return apply(out, sums, count, channel, [](V y) { return larger(y, V(T(0))); });
      case Op::kHardswish:
        return apply(out, sums, count, channel, [](V y) { return hardswish(y); });
      default:
        if (out != sums || bias_ != nullptr || scale_ != nullptr || residual_ != nullptr)
          apply(out, sums, count, channel, [](V y) { return y; });
        if (other_ != nullptr) outcome_.note(other_(out, out, nullptr, nullptr, count));
    }
  }

  // The same as an ending, for the product that begins at `out` and that channel. False if it is none.
  bool describe(Ending<T>& ending, const T* out, int64_t channel) const {
    if (activation_ != Op::kCopy && !Ending<T>::takes(activation_)) return false;
    ending = Ending<T>{bias_, scale_, shift_, true, residual_at(out), activation_, low_, high_, rounds_once_}.from(
        channel, 0, 0);
    return true;
  }

  // Laid out as the output is, from that element of it on; or null.
  const T* residual_at(const T* out) const { return residual_ != nullptr ? residual_ + (out - output_) : nullptr; }

  bool gave_up() const { return outcome_.gave_up(); }

 private:
  template <class Activate>
  LEGATO_INLINE void apply(T* out, const T* sums, int64_t count, int64_t channel, const Activate& activate) const {
    using V = Vector<T>;
    const V bias(bias_ != nullptr ? bias_[channel] : T(0));
    const V scale(scale_ != nullptr ? scale_[channel] : T(1));
    const V shift(shift_ != nullptr ? shift_[channel] : T(0));
    const T* const residual = residual_at(out);
    const bool rounds_once = rounds_once_ || (kFusesProducts && scale_ == nullptr);
    const auto result = [&](auto step) {
      const V sum = step.get(sums) + bias;
      const V y = rounds_once ? fused_multiply_add(sum, scale, shift) : sum * scale + shift;
      return activate(residual != nullptr ? y + step.get(residual) : y);
    };
    if (count < kLanes<T>) return for_vectors<T>(count, [&](auto step) { step.put(out, result(step)); });
    // The last vector overlaps the one before it, and is computed while that still holds sums.
    const V last = result(Whole<T>{count - kLanes<T>});
    for (int64_t at = 0; at < count - kLanes<T>; at += kLanes<T>) store(out + at, result(Whole<T>{at}));
    store(out + count - kLanes<T>, last);
  }

  const T* output_ = nullptr;
  const T* bias_ = nullptr;
  const T* scale_ = nullptr;
  const T* shift_ = nullptr;
  const T* residual_ = nullptr;
  bool rounds_once_ = false;  // in the scale and shift
  Op activation_ = Op::kCopy;
  MapKernel other_ = nullptr;  // for an activation that is too long to inline
  T low_ = 0;
  T high_ = 0;
  Outcome outcome_;
};

}  // namespace legato::cpu::LEGATO_ISA

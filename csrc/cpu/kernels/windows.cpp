// Depthwise convolutions and pooling. Input, weights and output are row-major.
#include "cpu/kernels/channels_last/windows.h"
#include "cpu/kernels/convolution.h"

namespace legato::cpu::LEGATO_ISA {
namespace {

constexpr int64_t kSmallBytes = 16 << 10;  // they stay in the first-level cache
constexpr int kTogether = 8;               // vectors in flight, to cover the arithmetic's latency

// For any window. For each vector of the output it starts from `padding`, and folds the taps in with
// `fold(total, elements, weight)`.
template <class T, class Fold>
class TapByTap {
  using V = Vector<T>;

 public:
  static int64_t words(const FixedNode& node) { return 2 * vectors_of(node.output); }

  TapByTap(const FixedNode& node, const Planes<T>& planes, int64_t* room)
      : taps_(planes.taps()), vectors_(vectors_of(node.output)), from_(room), to_(room + vectors_) {
    const int64_t height = node.output.sizes[2];
    const int64_t width = node.output.sizes[3];
    for (int64_t i = 0, row = 0, column = 0; i < vectors_; ++i) {
      from_[i] = row < height ? row * planes.pitch() + column : 0;
      to_[i] = row < height ? row * width + column : height * width;
      if ((column += kLanes<T>) >= width) column = 0, ++row;
    }
  }

  LEGATO_INLINE void run(T* totals, const T* copy, const int64_t* offsets, const T* weights, T padding) const {
    for (int64_t first = 0; first < vectors_; first += kTogether) {
      V total[kTogether];
      int64_t source[kTogether];
      LEGATO_UNROLL
      for (int i = 0; i < kTogether; ++i) total[i] = V(padding), source[i] = from_[first + i];
      for (int64_t tap = 0; tap < taps_; ++tap) {
        const V weight(weights != nullptr ? weights[tap] : T(1));
        const T* const elements = copy + offsets[tap];
        LEGATO_UNROLL
        for (int i = 0; i < kTogether; ++i) total[i] = Fold{}(total[i], load(elements + source[i]), weight);
      }
      LEGATO_UNROLL
      for (int i = 0; i < kTogether; ++i) store(totals + to_[first + i], total[i]);
    }
  }

 private:
  static int64_t vectors_of(const FixedView& y) {
    return round_up(y.sizes[2] * divide_up(y.sizes[3], kLanes<T>), kTogether);
  }

  int64_t taps_;
  int64_t vectors_;
  int64_t* from_;
  int64_t* to_;
};

// For a convolution whose window moves down row by row, over an output of kRows or more. A vector that is loaded then
// serves up to kHeight rows, which counts since most vectors straddle two cache lines.
template <class T, int kHeight>
class RowByRow {
  using V = Vector<T>;

 public:
  static constexpr int kRows = 7;  // most networks end in images of that height

  static int64_t words(const FixedNode& /*node*/) { return 0; }

  RowByRow(const FixedNode& node, const Planes<T>& planes, int64_t* /*room*/)
      : across_(node.attributes.window.size[1]),
        height_(node.output.sizes[2]),
        width_(node.output.sizes[3]),
        pitch_(planes.pitch()) {}

  // The last rows and columns overlap those before them.
  LEGATO_INLINE void run(T* totals, const T* copy, const int64_t* offsets, const T* weights, T /*padding*/) const {
    const int64_t lanes = std::min(width_, kLanes<T>);
    for (int64_t y = 0; y < height_; y += kRows) {
      for (int64_t x = 0; x < width_; x += lanes) {
        const int64_t row = std::min(y, height_ - kRows);
        const int64_t column = std::min(x, width_ - lanes);
        V total[kRows];
        LEGATO_UNROLL
        for (V& one : total) one = V(T(0));
        for (int64_t tap = 0; tap < across_; ++tap)
          add_column(total, copy + offsets[tap] + row * pitch_ + column, weights + tap);
        LEGATO_UNROLL
        for (int i = 0; i < kRows; ++i) store(totals + (row + i) * width_ + column, total[i]);
      }
    }
  }

 private:
  LEGATO_INLINE void add_column(V (&total)[kRows], const T* from, const T* weights) const {
    V factors[kHeight];
    LEGATO_UNROLL
    for (int k = 0; k < kHeight; ++k) factors[k] = V(weights[k * across_]);
    LEGATO_UNROLL
    for (int row = 0; row < kRows + kHeight - 1; ++row, from += pitch_) {
      const V elements = load(from);
      LEGATO_UNROLL
      for (int k = 0; k < kHeight; ++k) {
        if (row - k >= 0 && row - k < kRows) total[row - k] = xsimd::fma(elements, factors[k], total[row - k]);
      }
    }
  }

  int64_t across_;
  int64_t height_;
  int64_t width_;
  int64_t pitch_;
};

// For a window that looks at one channel at a time. It calls `finish(out, totals, count, channel)` for each.
template <class T, class Way, class Finish>
bool slide(const FixedNode& node, char* const* bases, T padding, const T* weights, const Finish& finish) {
  const FixedView& x = node.inputs[0];
  const FixedView& y = node.output;
  const Planes<T> planes(node.attributes.window, x, y.sizes[2], y.sizes[3]);
  const int64_t taps = planes.taps();
  const int64_t pixels = y.sizes[2] * y.sizes[3];
  const int64_t room = planes.size() + round_up(pixels, kLanes<T>) + 2 * kLanes<T>;
  // Small channels go through each step together. A load that closely follows the stores of its parts would stall.
  const int64_t together = std::clamp<int64_t>(kSmallBytes / (room * int64_t{sizeof(T)}), 1, 8);

  return parallel_for(y.sizes[0] * y.sizes[1], y.count() * (taps + 8), [&](int64_t begin, int64_t end) {
    T* const copies = static_cast<T*>(
        scratch(ScratchLevel::kKernel, together * room * sizeof(T) + (taps + Way::words(node)) * sizeof(int64_t)));
    T* const totals = copies + planes.size();
    auto* const offsets = reinterpret_cast<int64_t*>(copies + together * room);
    const Way way(node, planes, offsets + taps);
    planes.locate_taps(offsets);
    for (int64_t i = 0; i < together; ++i) planes.clear(copies + i * room, padding);

    bool done = true;
    for (int64_t task = begin, count = 0; task < end; task += count) {
      const int64_t channel = task % y.sizes[1];
      count = std::min({together, end - task, y.sizes[1] - channel});
      for (int64_t i = 0; i < count; ++i)
        planes.fill(copies + i * room, address<T>(x, bases) + (task + i) * x.sizes[2] * x.sizes[3], padding);
      for (int64_t i = 0; i < count; ++i)
        way.run(totals + i * room, copies + i * room, offsets,
                weights != nullptr ? weights + (channel + i) * taps : nullptr, padding);
      for (int64_t i = 0; i < count; ++i)
        done &= finish(address<T>(y, bases) + (task + i) * pixels, totals + i * room, pixels, channel + i);
    }
    return done;
  });
}

template <class T>
bool convolution(const FixedNode& node, char* const* bases) {
  using V = Vector<T>;
  if (node.attributes.channels_last) return channels_last::convolve(node, bases);
  const FixedView& weight = node.inputs[1];
  if (weight.sizes[1] != 1 || weight.sizes[0] != node.inputs[0].sizes[1]) return dense_convolution<T>(node, bases);
  const Epilogue<T> epilogue(node, bases);
  const Window& window = node.attributes.window;
  const auto finish = [&](T* out, const T* sums, int64_t count, int64_t channel) {
    epilogue.apply(out, sums, count, channel);
    if (epilogue.gave_up()) return false;
    return !is_padded(window) || !(__builtin_isnan(sums[0]) || __builtin_isnan(sums[count - 1]));
  };
  const T* const weights = address<T>(weight, bases);
  if constexpr (std::is_same_v<T, float>) {
    if (window.stride[0] == 1 && window.dilation[0] == 1 && node.output.sizes[2] >= RowByRow<T, 3>::kRows) {
      if (window.size[0] == 3) return slide<T, RowByRow<T, 3>>(node, bases, 0, weights, finish);
      if (window.size[0] == 5) return slide<T, RowByRow<T, 5>>(node, bases, 0, weights, finish);
      if (window.size[0] == 7) return slide<T, RowByRow<T, 7>>(node, bases, 0, weights, finish);
    }
  }
  using Weigh = decltype([](V total, V x, V factor) { return xsimd::fma(x, factor, total); });
  return slide<T, TapByTap<T, Weigh>>(node, bases, 0, weights, finish);
}

template <class T>
bool pool(const FixedNode& node, char* const* bases) {
  using V = Vector<T>;
  if (node.attributes.channels_last) return channels_last::pool(node, bases);
  const V divisor(static_cast<T>(node.attributes.scale));
  const auto finish = [&](T* out, const T* totals, int64_t count, int64_t /*channel*/) {
    for_vectors<T>(count, [&](auto step) { step.put(out, step.get(totals) / divisor); });
    return is_finite(totals, count);
  };
  using Add = decltype([](V total, V x, V) { return total + x; });
  using Compare = decltype([](V total, V x, V) { return maximum(x, total); });
  if (node.attributes.combiner != Op::kMax) return slide<T, TapByTap<T, Add>>(node, bases, 0, nullptr, finish);
  return slide<T, TapByTap<T, Compare>>(node, bases, -kInfinity<T>, nullptr, finish);
}

// The pool that this is the gradient of has given up unless each window's largest element is finite.
template <class T>
bool arg_pool(const FixedNode& node, char* const* bases) {
  using V = Vector<T>;
  const Window& window = node.attributes.window;
  const FixedView& x = node.inputs[0];
  const FixedView& y = node.output;
  const Planes<T> planes(window, x, y.sizes[2], y.sizes[3]);
  const int64_t taps = planes.taps();
  return parallel_for(y.sizes[0] * y.sizes[1], y.count() * (taps + 20), [&](int64_t begin, int64_t end) {
    T* const copy =
        static_cast<T*>(scratch(ScratchLevel::kKernel, planes.size() * sizeof(T) + 2 * taps * sizeof(int64_t)));
    auto* const offsets = reinterpret_cast<int64_t*>(copy + planes.size());
    int64_t* const places = offsets + taps;  // in the channel, for the first window
    planes.locate_taps(offsets);
    planes.clear(copy, -kInfinity<T>);
    for (int64_t tap = 0; tap < taps; ++tap) {
      places[tap] = (tap / window.size[1] * window.dilation[0] - window.before[0]) * x.sizes[3] +
                    tap % window.size[1] * window.dilation[1] - window.before[1];
    }
    const int64_t width = y.sizes[3];
    const int64_t step = window.stride[1];
    int64_t* out = address<int64_t>(y, bases) + begin * y.sizes[2] * width;
    for (int64_t task = begin; task < end; ++task) {
      planes.fill(copy, address<T>(x, bases) + task * x.sizes[2] * x.sizes[3], -kInfinity<T>);
      for (int64_t row = 0; row < y.sizes[2]; ++row) {
        for (int64_t column = 0; column < width; column += kLanes<T>) {
          V best(-kInfinity<T>);
          V winner(T(0));
          for (int64_t tap = 0; tap < taps; ++tap) {
            const V elements = load(copy + offsets[tap] + row * planes.pitch() + column);
            winner = xsimd::select(elements > best, V(static_cast<T>(tap)), winner);
            best = larger(elements, best);
          }
          T winners[kLanes<T>];
          store(winners, winner);
          const int64_t corner = row * window.stride[0] * x.sizes[3] + column * step;
          for (int64_t lane = 0, count = std::min(kLanes<T>, width - column); lane < count; ++lane)
            *out++ = corner + lane * step + places[static_cast<int32_t>(winners[lane])];
        }
      }
    }
    return true;
  });
}

}  // namespace

// A convolution "in bfloat16" has only its weights of that type.
NodeKernel window_kernel(Op op, DType dtype) {
  if (op == Op::kConvolution && dtype == DType::kBFloat16 && multiplies_pairs()) return convolution<float>;
  return for_float(dtype, [&]<class T>(T) -> NodeKernel {
    return op == Op::kPool ? pool<T> : op == Op::kArgPool ? arg_pool<T> : convolution<T>;
  });
}

}  // namespace legato::cpu::LEGATO_ISA

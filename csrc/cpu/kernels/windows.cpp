// Depthwise convolutions and pooling. Input, weights and output are row-major.
#include "cpu/kernels/convolution.h"

namespace legato::cpu::LEGATO_ISA {
namespace {

// For a window that looks at one channel at a time. For each vector of the output it starts from `padding`, folds the
// taps in with `fold(total, elements, weight)`, and then calls `finish(out, totals, count, channel)` for the channel.
template <class T, class Fold, class Finish>
bool slide(const FixedNode& node, char* const* bases, T padding, const T* weights, const Fold& fold,
           const Finish& finish) {
  using V = Vector<T>;
  constexpr int kTogether = 8;  // vectors in flight, to cover the arithmetic's latency
  const FixedView& x = node.inputs[0];
  const FixedView& y = node.output;
  const Planes<T> planes(node.attributes.window, x, y.sizes[2], y.sizes[3]);
  const int64_t taps = planes.taps();
  const int64_t width = y.sizes[3];
  const int64_t pixels = y.sizes[2] * width;
  const int64_t vectors = round_up(y.sizes[2] * divide_up(width, kLanes<T>), kTogether);
  const int64_t room = planes.size() + round_up(pixels, kLanes<T>) + 2 * kLanes<T>;

  return parallel_for(y.sizes[0] * y.sizes[1], y.count() * (taps + 8), [&](int64_t begin, int64_t end) {
    T* const copy =
        static_cast<T*>(scratch(ScratchLevel::kKernel, room * sizeof(T) + (taps + 2 * vectors) * sizeof(int64_t)));
    T* const totals = copy + planes.size();
    auto* const offsets = reinterpret_cast<int64_t*>(copy + room);
    int64_t* const from = offsets + taps;
    int64_t* const to = from + vectors;
    planes.locate_taps(offsets);
    planes.clear(copy, padding);
    for (int64_t i = 0, row = 0, column = 0; i < vectors; ++i) {
      from[i] = row < y.sizes[2] ? row * planes.pitch() + column : 0;
      to[i] = row < y.sizes[2] ? row * width + column : pixels;
      if ((column += kLanes<T>) >= width) column = 0, ++row;
    }

    bool done = true;
    for (int64_t task = begin; task < end; ++task) {
      const int64_t channel = task % y.sizes[1];
      planes.fill(copy, address<T>(x, bases) + task * x.sizes[2] * x.sizes[3], padding);
      for (int64_t first = 0; first < vectors; first += kTogether) {
        V total[kTogether];
        int64_t source[kTogether];
        LEGATO_UNROLL
        for (int i = 0; i < kTogether; ++i) total[i] = V(padding), source[i] = from[first + i];
        for (int64_t tap = 0; tap < taps; ++tap) {
          const V weight(weights != nullptr ? weights[channel * taps + tap] : T(1));
          const T* const elements = copy + offsets[tap];
          LEGATO_UNROLL
          for (int i = 0; i < kTogether; ++i) total[i] = fold(total[i], load(elements + source[i]), weight);
        }
        LEGATO_UNROLL
        for (int i = 0; i < kTogether; ++i) store(totals + to[first + i], total[i]);
      }
      done &= finish(address<T>(y, bases) + task * pixels, totals, pixels, channel);
    }
    return done;
  });
}

template <class T>
bool convolution(const FixedNode& node, char* const* bases) {
  using V = Vector<T>;
  const FixedView& weight = node.inputs[1];
  if (weight.sizes[1] != 1 || weight.sizes[0] != node.inputs[0].sizes[1]) return dense_convolution<T>(node, bases);
  const Epilogue<T> epilogue(node, bases);
  return slide<T>(
      node, bases, 0, address<T>(weight, bases), [](V total, V x, V factor) { return xsimd::fma(x, factor, total); },
      [&](T* out, const T* sums, int64_t count, int64_t channel) {
        epilogue.apply(out, sums, count, channel);
        if (epilogue.gave_up()) return false;
        return !is_padded(node.attributes.window) || !(__builtin_isnan(sums[0]) || __builtin_isnan(sums[count - 1]));
      });
}

template <class T>
bool pool(const FixedNode& node, char* const* bases) {
  using V = Vector<T>;
  const V divisor(static_cast<T>(node.attributes.scale));
  const auto finish = [&](T* out, const T* totals, int64_t count, int64_t /*channel*/) {
    for_vectors<T>(count, [&](auto step) { step.put(out, step.get(totals) / divisor); });
    return is_finite(totals, count);
  };
  if (node.attributes.combiner != Op::kMax)
    return slide<T>(node, bases, 0, nullptr, [](V total, V x, V) { return total + x; }, finish);
  return slide<T>(node, bases, -kInfinity<T>, nullptr, [](V total, V x, V) { return maximum(x, total); }, finish);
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

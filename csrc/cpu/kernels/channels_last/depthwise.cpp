// Windows that look at one channel at a time: depthwise convolutions and pools. There is a vector of channels or more.
//
// A few neighbouring pixels of a line are computed together. The last such run overlaps the one before it, and so does
// the last vector of channels.
#include "cpu/kernels/channels_last/layer.h"
#include "cpu/kernels/channels_last/windows.h"
#include "cpu/kernels/register_tile.h"

namespace legato::cpu::LEGATO_ISA::channels_last {
namespace {

using Cell = Grid::Cell;

// Some channels of one line of the output.
struct Line {
  const Cell* corner;
  int64_t pitch;
  float* output;  // of the line's first channel of all
  Range channels;
};

// Calls `body(cells, out, channel)` for each run of `kRun` pixels in a line and each vector of channels.
template <int kRun, class Body>
LEGATO_INLINE void for_runs(const Layer& layer, const Line& line, const Body& body) {
  const int64_t last = line.channels.first + line.channels.count - kWidth;
  for (int64_t done = 0; done < layer.width; done += kRun) {
    const int64_t x = std::min(done, layer.width - kRun);
    const Cell* const cells = line.corner + x * layer.window.stride[1];
    float* const out = line.output + x * layer.step;
    for (int64_t at = line.channels.first; at < last + kWidth; at += kWidth) {
      const int64_t channel = std::min(at, last);
      body(cells, out + channel, channel);
    }
  }
}

// For any window. `fold(total, elements, tap)` takes them in.
template <int kRun, class Fold>
LEGATO_INLINE void fold_taps(Sums<float, kRun, 1>& sums, const Window& window, const Cell* cells, int64_t pitch,
                             int64_t channel, const Fold& fold) {
  for (int64_t y = 0, tap = 0; y < window.size[0]; ++y, cells += window.dilation[0] * pitch) {
    for (int64_t x = 0; x < window.size[1]; ++x, ++tap) {
      const Cell* const own = cells + x * window.dilation[1];
      sums.change([&](V total, int i, int) { return fold(total, load(own[i * window.stride[1]] + channel), tap); });
    }
  }
}

// For a window of adjacent columns. A vector that is loaded serves all pixels of the run that lie over it.
template <int kRun, int kAcross, int kStride>
LEGATO_INLINE void add_row(Sums<float, kRun, 1>& sums, const Cell* cells, int64_t channel, const float* weights,
                           int64_t next) {
  V factors[kAcross];
  LEGATO_UNROLL
  for (int k = 0; k < kAcross; ++k) factors[k] = load(weights + k * next);
  _Pragma("GCC unroll 32") for (int x = 0; x < (kRun - 1) * kStride + kAcross; ++x) {
    V elements = load(cells[x] + channel);
    sums.change([&](V total, int i, int) {
      const int k = x - i * kStride;
      return k >= 0 && k < kAcross ? xsimd::fma(elements, factors[k], total) : total;
    });
  }
}

// The weights have a row for each tap. Without `kAcross`, the window is any.
template <int kRun, int kAcross = 0, int kStride = 0>
[[gnu::flatten]] void convolve_line(const Layer& layer, const Line& line, const float* weights) {
  const Window& window = layer.window;
  const int64_t next = round_up(line.channels.count, kWidth);
  const int64_t pitch = line.pitch;
  for_runs<kRun>(layer, line, [&](const Cell* cells, float* out, int64_t channel) {
    Sums<float, kRun, 1> sums(layer.step, kWidth);
    const float* own = weights + (channel - line.channels.first);
    if constexpr (kAcross == 0) {
      fold_taps(sums, window, cells, pitch, channel,
                [&](V total, V x, int64_t tap) { return xsimd::fma(x, load(own + tap * next), total); });
    } else {
      for (int64_t y = window.size[0]; y > 0; --y, cells += window.dilation[0] * pitch, own += kAcross * next)
        add_row<kRun, kAcross, kStride>(sums, cells, channel, own, next);
    }
    const float* const residual = layer.ending.residual;
    sums.end(layer.ending.from(0, channel, 0), residual != nullptr ? residual + (out - layer.output) : nullptr);
    sums.write(out);
  });
}

using ConvolveLine = decltype(&convolve_line<1>);

template <int kRun>
ConvolveLine way_for(const Window& window) {
  constexpr ConvolveLine kWays[][2] = {{convolve_line<kRun, 3, 1>, convolve_line<kRun, 3, 2>},
                                       {convolve_line<kRun, 5, 1>, convolve_line<kRun, 5, 2>},
                                       {convolve_line<kRun, 7, 1>, convolve_line<kRun, 7, 2>}};
  const int64_t across = window.size[1];
  const bool is_usual = (across == 3 || across == 5 || across == 7) && window.stride[1] <= 2 && window.dilation[1] == 1;
  return is_usual ? kWays[across / 2 - 1][window.stride[1] - 1] : convolve_line<kRun>;
}

// False where a result is not finite.
template <int kRun, bool kFindsLargest>
[[gnu::flatten]] bool pool_line(const Layer& layer, const Line& line, float divisor) {
  V unusual(0.0F);
  for_runs<kRun>(layer, line, [&](const Cell* cells, float* out, int64_t channel) {
    Sums<float, kRun, 1> sums(layer.step, kWidth, V(kFindsLargest ? -kInfinity<float> : 0.0F));
    fold_taps(sums, layer.window, cells, line.pitch, channel,
              [](V total, V x, int64_t) { return kFindsLargest ? maximum(x, total) : total + x; });
    sums.change([&](V total, int, int) {
      unusual |= total * 0.0F;
      return kFindsLargest ? total : total / divisor;
    });
    sums.write(out);
  });
  return !xsimd::any(xsimd::isnan(unusual));
}

// Calls `body(line)` for each of those lines.
template <class Body>
bool for_lines(const Layer& layer, Range lines, Range channels, float padding, const Body& body) {
  const int64_t together = divide_up(1024, layer.width);
  Grid grid(layer, layer.window, layer.height, layer.width, padding);
  bool done = true;
  for (int64_t line = lines.first, end = line + lines.count; line < end; ++line) {
    if ((line - lines.first) % together == 0) grid.cover({line, std::min(together, end - line)});
    done &= body(Line{grid.corner(line), grid.pitch(), layer.output + line * layer.width * layer.step, channels});
  }
  return done;
}

// Calls `body(lines, channels)` for each thread's share.
template <class Body>
bool share(const Layer& layer, const Body& body) {
  const int64_t work = layer.pixels * layer.filters * (layer.window.size[0] * layer.window.size[1] / 2 + 3);
  const int64_t vectors = layer.filters / kWidth;
  const bool by_channel = layer.shares_filters();
  return parallel_for(by_channel ? vectors : layer.lines, work, [&](int64_t begin, int64_t end) {
    if (!by_channel) return body(Range{begin, end - begin}, Range{0, layer.filters});
    return body(Range{0, layer.lines},
                Range{begin * kWidth, (end == vectors ? layer.filters : end * kWidth) - begin * kWidth});
  });
}

}  // namespace

bool convolve_depthwise(const Layer& layer) {
  const int64_t taps = layer.window.size[0] * layer.window.size[1];
  const int64_t width = layer.width;
  const ConvolveLine way = width < 4                                               ? convolve_line<1>
                           : width < 7                                             ? way_for<4>(layer.window)
                           : width == 7 || round_up(width, 7) < round_up(width, 8) ? way_for<7>(layer.window)
                                                                                   : way_for<8>(layer.window);
  return share(layer, [&](Range lines, Range channels) {
    const int64_t row = round_up(channels.count, kWidth);
    auto* const weights = static_cast<float*>(scratch(ScratchLevel::kPanels, (row + 1) * taps * sizeof(float)));
    auto* const places = reinterpret_cast<int32_t*>(weights + taps * row);
    for (int64_t tap = 0; tap < taps; ++tap) places[tap] = static_cast<int32_t>(tap * row);
    pack_filters(weights, places, layer.weights + channels.first * taps, taps, channels.count, taps);
    if (layer.is_padded && !is_finite(weights, taps * row)) return false;
    return for_lines(layer, lines, channels, 0, [&](const Line& line) {
      way(layer, line, weights);
      layer.activate(line.output + channels.first, width, channels.count);
      return true;
    });
  });
}

bool pool(const FixedNode& node, char* const* bases) {
  const Outcome outcome;
  const Layer layer(node, bases, outcome);
  const bool finds_largest = node.attributes.combiner == Op::kMax;
  const auto way = layer.width < 7 ? (finds_largest ? pool_line<1, true> : pool_line<1, false>)
                                   : (finds_largest ? pool_line<7, true> : pool_line<7, false>);
  const auto divisor = static_cast<float>(node.attributes.scale);
  return share(layer, [&](Range lines, Range channels) {
    return for_lines(layer, lines, channels, finds_largest ? -kInfinity<float> : 0,
                     [&](const Line& line) { return way(layer, line, divisor); });
  });
}

}  // namespace legato::cpu::LEGATO_ISA::channels_last

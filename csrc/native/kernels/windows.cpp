// Convolutions and pooling. Input, weights and output are row-major.
#include "native/kernels/planes.h"
#include "native/kernels/register_tile.h"

namespace legato::native::LEGATO_ISA {
namespace {

// A convolution of one image and group as a product: the weights times a matrix with a row for each channel and tap
// and a column for each output pixel.
template <class T>
class ImagePanels final : public Panels<T> {
 public:
  const Epilogue<T>* epilogue;
  T* output;  // of the group's first channel
  int64_t first_channel;
  int64_t pixels;
  int64_t width;  // of the output

  const T* source;  // the channels as planes, or with no `offsets` the input itself
  int64_t channel_size;
  int64_t pitch = 0;
  int64_t taps = 1;
  const int64_t* offsets = nullptr;

  void pack(T* panel, int64_t panel_width, Range rows, Range columns) const override {
    if (offsets == nullptr) {
      return pack_matrix<T>(panel, panel_width, {source + rows.first * pixels + columns.first, pixels, 1}, rows.count,
                            columns.count);
    }
    // The pixels lie in a few rows of the image. Each vector that is moved overwrites what the last one spilled.
    int64_t from[kMaxVectors * kLanes<T>];
    int64_t to[kMaxVectors * kLanes<T>];
    int64_t moves = 0;
    for (int64_t done = 0, y = columns.first / width, x = columns.first % width; done < columns.count; ++moves) {
      from[moves] = y * pitch + x;
      to[moves] = done;
      const int64_t count = std::min(kLanes<T>, width - x);
      done += count;
      x += count;
      if (x == width) x = 0, ++y;
    }
    const T* channel = source + rows.first / taps * channel_size;
    for (int64_t row = 0, tap = rows.first % taps; row < rows.count; ++row, panel += panel_width) {
      const T* const first = channel + offsets[tap];
      for (int64_t i = 0; i < moves; ++i) store(panel + to[i], load(first + from[i]));
      if (columns.count < panel_width) store(panel + columns.count, Vector<T>(T(0)));
      if (++tap == taps) tap = 0, channel += channel_size;
    }
  }

  void finish(Range rows, Range columns) const override {
    for (int64_t row = rows.first; row < rows.first + rows.count; ++row) {
      T* const sums = output + row * pixels + columns.first;
      epilogue->apply(sums, sums, columns.count, first_channel + row);
    }
  }
};

template <class T>
bool dense_convolution(const Node& node, char* const* bases) {
  const View& x = node.inputs[0];
  const View& weight = node.inputs[1];
  const View& y = node.output;
  const Window& window = node.attributes.window;
  const Planes<T> planes(window, x, y.sizes[2], y.sizes[3]);
  const Epilogue<T> epilogue(node, bases);
  const int64_t channels = weight.sizes[1];
  const int64_t groups = x.sizes[1] / channels;
  const int64_t filters = y.sizes[1] / groups;
  const int64_t depth = channels * planes.taps();
  const int64_t area = x.sizes[2] * x.sizes[3];
  const int64_t pixels = y.sizes[2] * y.sizes[3];
  const bool pointwise = planes.taps() == 1 && window.stride == Window::Pair{1, 1} && pixels == area;

  const auto run = [&](int64_t begin, int64_t end) {
    const int64_t room = pointwise ? 0 : channels * planes.size();
    T* const copy = static_cast<T*>(scratch(ScratchLevel::kKernel, room * sizeof(T) + planes.taps() * sizeof(int64_t)));
    auto* const offsets = reinterpret_cast<int64_t*>(copy + room);
    planes.locate_taps(offsets);
    bool done = true;
    for (int64_t task = begin; task < end; ++task) {
      const T* const image = address<T>(x, bases) + task * channels * area;
      ImagePanels<T> panels;
      panels.epilogue = &epilogue;
      panels.output = address<T>(y, bases) + task * filters * pixels;
      panels.first_channel = task % groups * filters;
      panels.pixels = pixels;
      panels.width = y.sizes[3];
      panels.source = pointwise ? image : copy;
      panels.channel_size = planes.size();
      if (!pointwise) {
        panels.pitch = planes.pitch();
        panels.taps = planes.taps();
        panels.offsets = offsets;
        parallel_for(channels, 6 * room, [&](int64_t first, int64_t last) {
          for (int64_t channel = first; channel < last; ++channel) {
            planes.clear(copy + channel * planes.size(), 0);
            planes.fill(copy + channel * planes.size(), image + channel * area, 0);
          }
          return true;
        });
      }
      const Matrix<const T> weights{address<T>(weight, bases) + panels.first_channel * depth, depth, 1};
      const Product<T> product{filters, pixels, depth, weights, panels.output, pixels};
      if (pointwise && pixels == 1) {
        done &= multiply<T>(product, {image, 1, 1}, nullptr);
        panels.finish({0, filters}, {0, 1});
      } else {
        done &= multiply(product, panels);
      }
    }
    return done;
  };
  const int64_t tasks = x.sizes[0] * groups;
  const int64_t work = y.count() * depth / 2;
  return tasks < 4 * threads_for(work) ? run(0, tasks) : parallel_for(tasks, work, run);
}

// For a window that looks at one channel at a time. For each vector of the output it starts from `padding`, folds the
// taps in with `fold(total, elements, weight)`, and then calls `finish(out, totals, count, channel)` for the channel.
template <class T, class Fold, class Finish>
bool slide(const Node& node, char* const* bases, T padding, const T* weights, const Fold& fold, const Finish& finish) {
  using V = Vector<T>;
  constexpr int kTogether = 8;  // vectors in flight, to cover the arithmetic's latency
  const View& x = node.inputs[0];
  const View& y = node.output;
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
bool convolution(const Node& node, char* const* bases) {
  using V = Vector<T>;
  const View& weight = node.inputs[1];
  if (weight.sizes[1] != 1 || weight.sizes[0] != node.inputs[0].sizes[1]) return dense_convolution<T>(node, bases);
  const Epilogue<T> epilogue(node, bases);
  return slide<T>(
      node, bases, 0, address<T>(weight, bases), [](V total, V x, V factor) { return xsimd::fma(x, factor, total); },
      [&](T* out, const T* sums, int64_t count, int64_t channel) {
        epilogue.apply(out, sums, count, channel);
        return true;
      });
}

template <class T>
bool pool(const Node& node, char* const* bases) {
  using V = Vector<T>;
  const Window& window = node.attributes.window;
  const V divisor(node.op == Op::kMax ? T(1) : static_cast<T>(window.size[0] * window.size[1]));
  const auto finish = [&](T* out, const T* totals, int64_t count, int64_t /*channel*/) {
    V unusual(T(0));  // turns NaN at the first total that is not finite
    for_vectors<T>(count, [&](auto step) {
      unusual += step.get(totals) * T(0);
      step.put(out, step.get(totals) / divisor);
    });
    return !xsimd::any(xsimd::isnan(unusual));
  };
  if (node.op != Op::kMax) return slide<T>(node, bases, 0, nullptr, [](V total, V x, V) { return total + x; }, finish);
  return slide<T>(node, bases, -kInfinity<T>, nullptr, [](V total, V x, V) { return maximum(x, total); }, finish);
}

}  // namespace

NodeKernel window_kernel(Kind kind, DType dtype) {
  return for_float(dtype, [&]<class T>(T) -> NodeKernel { return kind == Kind::kPool ? pool<T> : convolution<T>; });
}

}  // namespace legato::native::LEGATO_ISA

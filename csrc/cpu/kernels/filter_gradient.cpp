// The gradient of a convolution's weight. All operands are row-major. The order of each sum depends on the sizes alone.
#include "cpu/kernels/convolution.h"

namespace legato::cpu::LEGATO_ISA {
namespace {

// A product of the result's gradient, with a row for each filter, and a matrix with a row for each pixel of the result
// and a column for each tap and channel. With the channels last, a panel's row is a few runs of the padded image.
template <class T>
class Share final : public Panels<T> {
 public:
  // The share of some channels of one group.
  Share(const FixedNode& node, char* const* bases, int64_t group, Range channels)
      : window_(node.attributes.window),
        x_(node.inputs[0]),
        given_(node.inputs[1]),
        bases_(bases),
        first_channel_(group * node.output.sizes[1] + channels.first),
        channels_(channels.count),
        filters_(given_.sizes[1] / (x_.sizes[1] / node.output.sizes[1])),
        first_filter_(group * filters_),
        taps_(window_.size[0] * window_.size[1]),
        pixels_(given_.sizes[2] * given_.sizes[3]),
        pitch_((x_.sizes[3] + window_.before[1] + window_.after[1]) * channels_),
        image_size_((x_.sizes[2] + window_.before[0] + window_.after[0]) * pitch_),
        together_(std::clamp<int64_t>(kPixelsTogether / pixels_, 1, x_.sizes[0])) {}

  // `out` has a row of `stride` elements for each filter.
  void compute(T* out, int64_t stride) {
    const int64_t columns = taps_ * channels_;
    const int64_t count = filters_ * columns;
    const int64_t area = x_.sizes[2] * x_.sizes[3];
    const int64_t room = together_ * (image_size_ + filters_ * pixels_) + area * channels_ + count + 4 * kLanes<T>;
    auto* const totals = static_cast<double*>(
        scratch(ScratchLevel::kKernel, (count + together_ * pixels_) * sizeof(double) + room * sizeof(T)));
    corners_ = reinterpret_cast<int64_t*>(totals + count);
    images_ = reinterpret_cast<T*>(corners_ + together_ * pixels_);
    T* const turned = images_ + together_ * image_size_ + kLanes<T>;
    T* const rows = turned + area * channels_;
    T* const term = rows + together_ * filters_ * pixels_;
    const bool is_one_term = together_ == x_.sizes[0];
    if (!is_one_term) std::memset(totals, 0, count * sizeof(double));
    std::memset(images_, 0, (together_ * image_size_ + kLanes<T>)*sizeof(T));
    locate_pixels();
    for (int64_t first = 0; first < x_.sizes[0]; first += together_) {
      const int64_t images = std::min(together_, x_.sizes[0] - first);
      for (int64_t image = 0; image < images; ++image) pad_image(first + image, turned, images_ + image * image_size_);
      const Matrix<const T> gradients = rows_of({first, images}, rows);
      if (is_one_term && taps_ == 1) {
        multiply<T>({filters_, columns, images * pixels_, gradients, out, stride}, *this);
        return;
      }
      multiply<T>({filters_, columns, images * pixels_, gradients, term, columns}, *this);
      if (!is_one_term) for_vectors<double>(count, [&](auto step) { add_widened(step, totals, term); });
    }
    for (int64_t i = 0; !is_one_term && i < count; ++i) term[i] = static_cast<T>(totals[i]);
    for (int64_t filter = 0; filter < filters_; ++filter) put_taps_last(out + filter * stride, term + filter * columns);
  }

  void pack(T* panel, int64_t width, Range rows, Range columns) const override {
    int64_t from[kMaxVectors * kLanes<T>];
    int64_t to[kMaxVectors * kLanes<T>];
    int64_t moves = 0;
    // Without dilation, the taps of one row of the window are one run.
    const int64_t run = window_.dilation[1] == 1 ? window_.size[1] * channels_ : channels_;
    for (int64_t done = 0; done < columns.count; ++moves) {
      const int64_t column = columns.first + done;
      const int64_t tap = column / channels_;
      from[moves] = tap / window_.size[1] * window_.dilation[0] * pitch_ +
                    tap % window_.size[1] * window_.dilation[1] * channels_ + column % channels_;
      to[moves] = done;
      done += std::min(kLanes<T>, run - column % run);
    }
    const T* const images = images_;
    const int64_t* const corners = corners_ + rows.first;
    for (int64_t row = 0; row < rows.count; ++row, panel += width) {
      const T* const corner = images + corners[row];
      for (int64_t i = 0; i < moves; ++i) store(panel + to[i], load(corner + from[i]));
      if (columns.count < width) store(panel + columns.count, Vector<T>(T(0)));
    }
  }
  void finish(Matrix<T> /*sums*/, Range /*rows*/, Range /*columns*/) const override {}

 private:
  static constexpr int64_t kPixelsTogether = 1024;

  // `term` has room for a whole vector at its end.
  LEGATO_INLINE static void add_widened(auto step, double* totals, const T* term) {
    step.put(totals, step.get(totals) + Vector<double>::load_unaligned(term + step.at));
  }

  // Each channel's taps overwrite what those before them spilled. `from` has room for a vector past its end.
  void put_taps_last(T* to, const T* from) const {
    if (taps_ == 1 || taps_ > kLanes<T>) return copy_matrix<T>(to, taps_, {from, 1, channels_}, channels_, taps_);
    for (int64_t first = 0; first < channels_; first += kLanes<T>) {
      Vector<T> square[kLanes<T>];
      LEGATO_UNROLL
      for (int64_t tap = 0; tap < kLanes<T>; ++tap)
        square[tap] = load(from + std::min(tap, taps_ - 1) * channels_ + first);
      transpose<T>(square);
      LEGATO_UNROLL
      for (int64_t i = 0; i < kLanes<T>; ++i) {
        const int64_t left = (channels_ - first - i) * taps_;
        if (left >= kLanes<T>) {
          store(to + (first + i) * taps_, square[i]);
        } else if (left > 0) {
          store_first(to + (first + i) * taps_, taps_, square[i]);
        }
      }
    }
  }

  void locate_pixels() {
    int64_t* corner = corners_;
    for (int64_t image = 0; image < together_; ++image) {
      for (int64_t y = 0; y < given_.sizes[2]; ++y) {
        for (int64_t x = 0; x < given_.sizes[3]; ++x)
          *corner++ = image * image_size_ + y * window_.stride[0] * pitch_ + x * window_.stride[1] * channels_;
      }
    }
  }

  void pad_image(int64_t image, T* turned, T* padded) const {
    const int64_t area = x_.sizes[2] * x_.sizes[3];
    const int64_t length = x_.sizes[3] * channels_;
    const T* const planes = address<T>(x_, bases_) + (image * x_.sizes[1] + first_channel_) * area;
    copy_matrix<T>(turned, channels_, {planes, 1, area}, area, channels_);
    padded += window_.before[0] * pitch_ + window_.before[1] * channels_;
    for (int64_t y = 0; y < x_.sizes[2]; ++y) std::memcpy(padded + y * pitch_, turned + y * length, length * sizeof(T));
  }

  // The gradients of these images, side by side.
  Matrix<const T> rows_of(Range images, T* rows) const {
    const T* const first = address<T>(given_, bases_) + (images.first * given_.sizes[1] + first_filter_) * pixels_;
    if (images.count == 1) return {first, pixels_, 1};
    for (int64_t image = 0; image < images.count; ++image) {
      for (int64_t filter = 0; filter < filters_; ++filter) {
        const T* const from = first + (image * given_.sizes[1] + filter) * pixels_;
        T* const to = rows + (filter * images.count + image) * pixels_;
        for_vectors<T>(pixels_, [&](auto step) { step.put(to, step.get(from)); });
      }
    }
    return {rows, images.count * pixels_, 1};
  }

  const Window& window_;
  const FixedView& x_;
  const FixedView& given_;
  char* const* bases_;
  int64_t first_channel_;
  int64_t channels_;
  int64_t filters_;
  int64_t first_filter_;
  int64_t taps_;
  int64_t pixels_;
  int64_t pitch_;       // between two rows of a padded image
  int64_t image_size_;  // padded
  int64_t together_;    // images in one product
  T* images_ = nullptr;
  int64_t* corners_ = nullptr;  // for each pixel of those, where its window starts
};

// With one channel for each filter, each weight's gradient is a dot product.
template <class T>
bool depthwise_gradient(const FixedNode& node, char* const* bases) {
  const FixedView& x = node.inputs[0];
  const FixedView& given = node.inputs[1];
  const Planes<T> planes(node.attributes.window, x, given.sizes[2], given.sizes[3]);
  const int64_t taps = planes.taps();
  const int64_t width = given.sizes[3];
  return parallel_for(given.sizes[1], given.count() * (taps + 8), [&](int64_t begin, int64_t end) {
    T* const copy =
        static_cast<T*>(scratch(ScratchLevel::kKernel, planes.size() * sizeof(T) + 2 * taps * sizeof(double)));
    auto* const offsets = reinterpret_cast<int64_t*>(copy + planes.size());
    auto* const totals = reinterpret_cast<double*>(offsets + taps);
    planes.locate_taps(offsets);
    planes.clear(copy, 0);
    for (int64_t filter = begin; filter < end; ++filter) {
      const int64_t channel = filter / (given.sizes[1] / x.sizes[1]);
      std::memset(totals, 0, taps * sizeof(double));
      for (int64_t image = 0; image < x.sizes[0]; ++image) {
        planes.fill(copy, address<T>(x, bases) + (image * x.sizes[1] + channel) * x.sizes[2] * x.sizes[3], 0);
        const T* const plane = address<T>(given, bases) + (image * given.sizes[1] + filter) * given.sizes[2] * width;
        for (int64_t tap = 0; tap < taps; ++tap) {
          Vector<T> sum(T(0));
          for (int64_t row = 0; row < given.sizes[2]; ++row) {
            const T* const elements = copy + offsets[tap] + row * planes.pitch();
            for_vectors<T>(width, [&](auto step) { sum += step.get(elements, 0) * step.get(plane + row * width, 0); });
          }
          totals[tap] += xsimd::reduce_add(sum);
        }
      }
      for (int64_t tap = 0; tap < taps; ++tap)
        address<T>(node.output, bases)[filter * taps + tap] = static_cast<T>(totals[tap]);
    }
    return true;
  });
}

template <class T>
bool filter_gradient(const FixedNode& node, char* const* bases) {
  const FixedDims& sizes = node.output.sizes;
  const int64_t groups = node.inputs[0].sizes[1] / sizes[1];
  if (sizes[1] == 1 && sizes[0] <= 4 * groups) return depthwise_gradient<T>(node, bases);
  const int64_t taps = sizes[2] * sizes[3];
  const int64_t most_channels = taps == 1 ? 256 : sizes[1] > 64 ? 64 : 32;
  const int64_t blocks = divide_up(sizes[1], most_channels);
  const int64_t work = node.inputs[1].count() * sizes[1] * taps / 2;
  const auto run = [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const int64_t group = task / blocks;
      const int64_t first = task % blocks * most_channels;
      T* const out = address<T>(node.output, bases) + (group * (sizes[0] / groups) * sizes[1] + first) * taps;
      Share<T>(node, bases, group, {first, std::min(most_channels, sizes[1] - first)}).compute(out, sizes[1] * taps);
    }
    return true;
  };
  return groups * blocks < threads_for(work) ? run(0, groups * blocks) : parallel_for(groups * blocks, work, run);
}

}  // namespace

NodeKernel filter_gradient_kernel(DType dtype) {
  return for_float(dtype, []<class T>(T) -> NodeKernel { return filter_gradient<T>; });
}

}  // namespace legato::cpu::LEGATO_ISA

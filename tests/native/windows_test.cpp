// Convolutions and pooling against their definitions, at sizes around every block's edge.
#include "support.h"

namespace legato::cpu {
namespace {

LEGATO_FOR_EACH_ISA(Windows);

// Draws the same numbers on each run, each from `low` to `high`.
class Picker {
 public:
  int64_t operator()(int64_t low, int64_t high) {
    return std::uniform_int_distribution<int64_t>(low, high)(generator_);
  }

 private:
  std::mt19937 generator_{0};  // NOLINT(bugprone-random-generator-seed)
};

enum class Channels : uint8_t { kFirst, kLast };

// Gives a session its images and takes its result, with the channels where a test wants them. The test's own vectors
// have them first.
class Images {
 public:
  Images(Session& session, Channels channels) : s_(session), are_last_(channels == Channels::kLast) {}

  Tensor input(std::vector<float>& values, const FixedDims& n) {
    if (!are_last_) return s_.input(values, n);
    std::vector<float>& turned = inputs_.emplace_back(transposed(values, n[1], n[2] * n[3]));
    return permuted(s_.input(turned, {n[0], n[2], n[3], n[1]}), {0, 3, 1, 2});
  }

  std::vector<float> run(const Tensor& y, int threads = 1) {
    const Tensor result =
        are_last_ ? s_.builder.convert(permuted(y, {0, 2, 3, 1}), y.layout.dtype, Order::kRowMajor) : y;
    std::vector<float> got = s_.run<float>(result, threads);
    if (!are_last_) return got;
    EXPECT_NE(s_.plan->listing().find("channels_last"), std::string::npos) << s_.plan->listing();
    const FixedDims n = layout_of(y).sizes;
    return transposed(got, n[2] * n[3], n[1]);
  }

 private:
  static std::vector<float> transposed(const std::vector<float>& matrices, int64_t rows, int64_t columns) {
    std::vector<float> result(matrices.size());
    for (int64_t i = 0, size = rows * columns; i < std::ssize(result); ++i)
      result[i / size * size + i % columns * rows + i % size / columns] = matrices[i];
    return result;
  }

  Tensor permuted(const Tensor& tensor, std::initializer_list<int> axes) const {
    Dims sizes;
    Dims strides;
    for (const int axis : axes) {
      sizes.push_back(tensor.layout.sizes[axis]);
      strides.push_back(tensor.layout.strides[axis]);
    }
    return s_.builder.view(tensor, sizes, strides, 0);
  }

  Session& s_;
  bool are_last_;
  std::vector<std::vector<float>> inputs_;
};

// Folds `visit(total, element, tap)` over the window at one place of a channel, passing over the padding.
template <class Visit>
double fold(const float* channel, const FixedDims& sizes, const Window& w, int64_t y, int64_t x, double total,
            const Visit& visit) {
  for (int64_t tap = 0; tap < w.size[0] * w.size[1]; ++tap) {
    const int64_t row = y * w.stride[0] + tap / w.size[1] * w.dilation[0] - w.before[0];
    const int64_t column = x * w.stride[1] + tap % w.size[1] * w.dilation[1] - w.before[1];
    if (row >= 0 && row < sizes[2] && column >= 0 && column < sizes[3])
      total = visit(total, channel[row * sizes[3] + column], tap);
  }
  return total;
}

// With a bias, a scale and a shift, a residual and a clamp, all of which must end up inside the one kernel.
std::vector<float> convolve(const Kernels& kernels, const FixedDims& sizes, int64_t filters, int64_t groups,
                            const Window& w, int threads = 1, Channels place = Channels::kFirst) {
  const int64_t channels = sizes[1] / groups;
  const int64_t taps = w.size[0] * w.size[1];
  std::vector<float> x = random_values<float>(sizes.product(), 1);
  std::vector<float> weight = random_values<float>(filters * channels * taps, 2);
  std::vector<float> bias = random_values<float>(filters, 3);
  std::vector<float> scale = random_values<float>(filters, 4);
  Session s(kernels);
  Images images(s, place);
  const Tensor image = images.input(x, sizes);
  const Tensor weights = s.input(weight, {filters, channels, w.size[0], w.size[1]});
  Tensor y = s.builder.convolution(image, weights, s.input(bias, {filters}), w);
  const FixedDims out = layout_of(y).sizes;
  std::vector<float> residual = random_values<float>(out.product(), 5);
  const Tensor by_channel = s.input(scale, {filters, 1, 1});
  y = s.map(Op::kAffine, {y, by_channel, by_channel});
  y = s.map(Op::kAdd, {y, images.input(residual, out)});
  y = s.map(Op::kClamp, {y, s.builder.constant(DType::kFloat32, -2.0), s.builder.constant(DType::kFloat32, 30.0)});
  const std::vector<float> got = images.run(y, threads);
  if (filters > 1) {
    EXPECT_EQ(s.plan->listing().find("= clamp("), std::string::npos) << s.plan->listing();
  }

  std::vector<double> want(out.product());
  for (int64_t i = 0; i < std::ssize(want); ++i) {
    const int64_t filter = i / (out[2] * out[3]) % filters;
    const int64_t first = i / (out[2] * out[3] * filters) * sizes[1] + filter / (filters / groups) * channels;
    double sum = bias[filter];
    for (int64_t c = 0; c < channels; ++c) {
      sum = fold(&x[(first + c) * sizes[2] * sizes[3]], sizes, w, i / out[3] % out[2], i % out[3], sum,
                 [&](double total, double element, int64_t tap) {
                   return total + element * weight[(filter * channels + c) * taps + tap];
                 });
    }
    want[i] = std::clamp(sum * scale[filter] + scale[filter] + residual[i], -2.0, 30.0);
  }
  EXPECT_TRUE(are_near(got, want, 1e-4)) << print(constant_dims(sizes)) << " to " << print(constant_dims(out)) << " in "
                                         << groups << " groups";
  return got;
}

void check_filter_gradient(const Kernels& kernels, const FixedDims& sizes, int64_t filters, int64_t groups,
                           const Window& w) {
  const int64_t channels = sizes[1] / groups;
  const int64_t taps = w.size[0] * w.size[1];
  FixedDims out{sizes[0], filters};
  for (int axis = 0; axis < 2; ++axis) {
    const int64_t room = sizes[2 + axis] + w.before[axis] + w.after[axis] - (w.size[axis] - 1) * w.dilation[axis];
    out.push_back((room - 1) / w.stride[axis] + 1);
  }
  std::vector<float> x = random_values<float>(sizes.product(), 1);
  std::vector<float> given = random_values<float>(out.product(), 2);
  Session s(kernels);
  const Tensor image = s.input(x, sizes);
  const Tensor gradient =
      s.builder.apply(Op::kFilterGradient, row_major(DType::kFloat32, {filters, channels, w.size[0], w.size[1]}),
                      {image, s.input(given, out)}, {.window = w});
  std::vector<double> want(filters * channels * taps);
  for (int64_t i = 0; i < out.product(); ++i) {
    const int64_t filter = i / (out[2] * out[3]) % filters;
    const int64_t first = i / (out[2] * out[3] * filters) * sizes[1] + filter / (filters / groups) * channels;
    for (int64_t c = 0; c < channels; ++c) {
      fold(&x[(first + c) * sizes[2] * sizes[3]], sizes, w, i / out[3] % out[2], i % out[3], 0,
           [&](double, double element, int64_t tap) {
             return want[(filter * channels + c) * taps + tap] += element * given[i];
           });
    }
  }
  EXPECT_TRUE(are_near(s.run<float>(gradient), want, 2e-4)) << print(constant_dims(sizes));
}

TEST_P(Windows, RandomConvolutions) {
  Picker pick;
  for (int i = 0; i < 600; ++i) {
    Window w;
    FixedDims sizes{pick(1, 2), 0, 0, 0};
    for (int axis = 0; axis < 2 && i % 5 != 0; ++axis) {
      w.size[axis] = pick(1, 4), w.stride[axis] = pick(1, 3), w.dilation[axis] = pick(1, 2);
      w.before[axis] = pick(0, 3), w.after[axis] = pick(0, 3);
    }
    for (int axis = 0; axis < 2; ++axis)
      sizes[2 + axis] = (w.size[axis] - 1) * w.dilation[axis] + pick(1, i % 3 == 0 ? 2 : 37);
    const int64_t groups = pick(1, 3);
    const bool depthwise = i % 4 == 0;
    sizes[1] = groups * (depthwise ? 1 : pick(1, 5));
    const int64_t filters = groups * (depthwise ? 1 : pick(1, 9));
    convolve(kernels(), sizes, filters, groups, w);
    check_filter_gradient(kernels(), sizes, filters, groups, w);
  }
}

// The result and the weight's gradient, for enough channels that the images are laid side by side.
TEST_P(Windows, BatchesOfSmallImages) {
  Picker pick;
  for (int i = 0; i < 90; ++i) {
    Window w = i % 3 == 0 ? Window{{3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}} : Window{};
    const int64_t groups = pick(1, 2);
    FixedDims sizes{pick(2, i % 10 == 0 ? 40 : 7), groups * pick(16, 40), 0, 0};
    for (int axis = 0; axis < 2; ++axis) {
      if (i % 3 == 1) {
        w.size[axis] = pick(1, 5);
        w.stride[axis] = pick(1, 3);
        w.dilation[axis] = pick(1, 2);
        w.before[axis] = pick(0, 3);
        w.after[axis] = pick(0, 3);
      }
      sizes[2 + axis] = (w.size[axis] - 1) * w.dilation[axis] + pick(1, 6);
    }
    const int64_t filters = groups * pick(i % 2 == 0 ? 32 : 16, 40);
    EXPECT_EQ(convolve(kernels(), sizes, filters, groups, w), convolve(kernels(), sizes, filters, groups, w, 3));
    check_filter_gradient(kernels(), sizes, filters, groups, w);
  }
}

TEST_P(Windows, LargeConvolutionsDoNotDependOnTheThreads) {
  const Window same{{3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}};
  for (const auto& [channels, side, filters, groups] : {std::array<int64_t, 4>{160, 7, 40, 1},
                                                        {32, 30, 34, 1},
                                                        {70, 14, 66, 1},
                                                        {200, 13, 35, 1},
                                                        {33, 19, 32, 1},
                                                        {96, 40, 96, 96}}) {
    const FixedDims sizes{1, channels, side, side + 1};
    EXPECT_EQ(convolve(kernels(), sizes, filters, groups, same), convolve(kernels(), sizes, filters, groups, same, 3));
  }
}

// Each count of pixels beyond the last whole vector, with the image in one block of the depth and in several.
TEST_P(Windows, PointwiseConvolutionsEndInTheirTiles) {
  for (const int64_t channels : {130, 1100}) {
    for (int64_t odd = 0; odd <= 6; ++odd) {
      const FixedDims sizes{1, channels, 1, (channels > 1000 ? 192 : 32) + odd};
      EXPECT_EQ(convolve(kernels(), sizes, 13, 1, {}), convolve(kernels(), sizes, 13, 1, {}, 3));
    }
  }
}

TEST_P(Windows, RandomConvolutionsWithTheChannelsLast) {
  Picker pick;
  for (int i = 0; i < 300; ++i) {
    Window w = i % 5 == 1 ? Window{{3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}} : Window{};
    FixedDims sizes{pick(1, 2), 0, 0, 0};
    for (int axis = 0; axis < 2 && i % 5 > 1; ++axis) {
      w.size[axis] = pick(1, 7), w.stride[axis] = pick(1, 3), w.dilation[axis] = pick(3, 6) / 3;
      w.before[axis] = pick(0, 3), w.after[axis] = pick(0, 3);
    }
    const int64_t long_axis = pick(0, 1);
    for (int axis = 0; axis < 2; ++axis)
      sizes[2 + axis] = (w.size[axis] - 1) * w.dilation[axis] + (axis == long_axis ? pick(4, 20) : pick(1, 9));
    const bool depthwise = i % 3 == 0;
    const int64_t groups = depthwise ? pick(16, 50) : pick(1, 4) / 4 + 1;
    sizes[1] = groups * (depthwise ? 1 : pick(1, i % 4 == 0 ? 4 : 40));
    convolve(kernels(), sizes, groups * (depthwise ? 1 : pick(16, 70)), groups, w, 1, Channels::kLast);
  }
}

// In several bands, blocks of filters and chunks of channels.
TEST_P(Windows, LargeConvolutionsWithTheChannelsLastDoNotDependOnTheThreads) {
  for (const auto& [channels, side, filters, groups, size] : {std::array<int64_t, 5>{900, 7, 100, 1, 1},
                                                              {24, 40, 150, 1, 1},
                                                              {400, 9, 600, 1, 1},
                                                              {3, 50, 40, 1, 7},
                                                              {160, 5, 70, 1, 3},
                                                              {270, 13, 35, 1, 3},
                                                              {33, 30, 70, 1, 3},
                                                              {120, 14, 60, 3, 3},
                                                              {90, 40, 90, 90, 3}}) {
    const Window same{{size, size}, {1, 1}, {1, 1}, {size / 2, size / 2}, {size / 2, size / 2}};
    const FixedDims sizes{1, channels, side, side + 1};
    EXPECT_EQ(convolve(kernels(), sizes, filters, groups, same, 1, Channels::kLast),
              convolve(kernels(), sizes, filters, groups, same, 3, Channels::kLast));
  }
}

TEST_P(Windows, DepthwiseWindowsShareTheirRows) {
  for (const int64_t size : {3, 5, 7}) {
    for (const auto& [height, width] : {std::array<int64_t, 2>{7, 1}, {7, 7}, {9, 3}, {15, 17}, {20, 45}}) {
      for (const int64_t stride : {1, 2})
        convolve(kernels(), {2, 11, height, width}, 11, 11,
                 {{size, size}, {1, stride}, {1, 1}, {size / 2, size / 2}, {size / 2, size / 2}});
    }
  }
}

// The large pixels lie under taps of zero for the first rows of the output, in all filters or in a few.
TEST_P(Windows, AMaskedPixelDoesNotReachTheResult) {
  constexpr int64_t kFilters = 64;
  constexpr int64_t kSide = 26;
  constexpr int64_t kSeen = 11;  // rows
  for (const int64_t channels : {32, 41, 150}) {
    for (const auto& [first, last] : {std::array<int64_t, 2>{0, 63}, {7, 7}, {63, 63}, {20, 50}}) {
      std::vector<float> weight = random_values<float>(kFilters * channels * 9, 1);
      for (int64_t filter = first; filter <= last; ++filter)
        std::fill_n(weight.begin() + (filter + 1) * channels * 9 - 3, 3, 0.0F);
      const auto run = [&](float hidden, int threads, Channels place) {
        std::vector<float> x = random_values<float>(channels * kSide * kSide, 2);
        std::fill(x.end() - (kSide - kSeen) * kSide, x.end(), hidden);
        Session s(kernels());
        Images images(s, place);
        const Tensor image = images.input(x, {1, channels, kSide, kSide});
        return images.run(s.builder.convolution(image, s.input(weight, {kFilters, channels, 3, 3}), {},
                                                {{}, {1, 1}, {1, 1}, {1, 1}, {1, 1}}),
                          threads);
      };
      for (const Channels place : {Channels::kFirst, Channels::kLast}) {
        const std::vector<float> quiet = run(0, 1, place);
        const std::vector<float> loud = run(-1e9, 3, place);
        for (int64_t at = first * kSide * kSide; at <= last * kSide * kSide; at += kSide * kSide)
          EXPECT_TRUE(std::equal(&quiet[at], &quiet[at + kSeen * kSide], &loud[at])) << channels << ", " << first;
      }
    }
  }
}

TEST_P(Windows, MaxPoolingIgnoresThePaddingAndGivesUpOnNan) {
  const FixedDims sizes{2, 19, 11, 35};
  const Window w{{3, 3}, {2, 2}, {1, 1}, {1, 1}, {1, 1}};
  for (const Channels place : {Channels::kFirst, Channels::kLast}) {
    std::vector<float> x = random_values<float>(sizes.product(), 1);
    for (float& element : x) element -= 2;
    const auto pool = [&] {
      Session s(kernels());
      Images images(s, place);
      return images.run(s.builder.pool(Op::kMax, images.input(x, sizes), w, 1));
    };
    std::vector<double> want(size_t{38} * 6 * 18);
    for (int64_t i = 0; i < std::ssize(want); ++i) {
      want[i] = fold(&x[i / 108 * 11 * 35], sizes, w, i / 18 % 6, i % 18, -9,
                     [](double total, double element, int64_t) { return std::max(total, element); });
    }
    EXPECT_TRUE(are_near(pool(), want, 0));
    x[100] = NAN;
    EXPECT_TRUE(pool().empty());
  }
}

}  // namespace
}  // namespace legato::cpu

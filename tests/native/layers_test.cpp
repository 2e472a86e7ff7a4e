// Products, convolutions and pooling against their definitions, at sizes around every block's edge.
#include "support.h"

namespace legato::cpu {
namespace {

LEGATO_FOR_EACH_ISA(Layers);

struct ProductCase {
  int64_t rows;
  int64_t columns;
  int64_t depth;
  bool a_transposed;
  bool b_transposed;
};

template <class T>
double entry_of(const ProductCase& c, const std::vector<T>& a, const std::vector<T>& b, const std::vector<T>& bias,
                int64_t index) {
  const int64_t row = index / c.columns;
  const int64_t column = index % c.columns;
  double sum = bias[column];
  for (int64_t k = 0; k < c.depth; ++k) {
    sum += double{a[c.a_transposed ? k * c.rows + row : row * c.depth + k]} *
           b[c.b_transposed ? column * c.depth + k : k * c.columns + column];
  }
  return sum;
}

template <class T>
std::vector<T> multiply(const Kernels& kernels, const ProductCase& c, int threads) {
  std::vector<T> a = random_values<T>(c.rows * c.depth, 1);
  std::vector<T> b = random_values<T>(c.depth * c.columns, 2);
  std::vector<T> bias = random_values<T>(c.columns, 3);
  Session s(kernels);
  const Tensor left = c.a_transposed ? s.transposed(s.input(a, {c.depth, c.rows})) : s.input(a, {c.rows, c.depth});
  const Tensor right =
      c.b_transposed ? s.transposed(s.input(b, {c.columns, c.depth})) : s.input(b, {c.depth, c.columns});
  const std::vector<T> got = s.run<T>(s.builder.matmul(left, right, s.input(bias, {c.columns})), threads);

  std::vector<double> want(c.rows * c.columns);
  for (int64_t i = 0; i < std::ssize(want); ++i) want[i] = entry_of(c, a, b, bias, i);
  EXPECT_TRUE(are_near(got, want, 1000 * std::numeric_limits<T>::epsilon()))
      << c.rows << " by " << c.columns << " by " << c.depth << ", transposed: " << c.a_transposed << c.b_transposed;
  return got;
}

TEST_P(Layers, SmallProductsInEveryLayout) {
  for (const int64_t rows : {1, 2, 3, 4, 5, 7, 13, 16, 49}) {
    for (const int64_t columns : {1, 3, 8, 17, 24, 50, 70}) {
      for (const int64_t depth : {1, 5, 16, 33}) {
        for (int layout = 0; layout < 4; ++layout) {
          multiply<float>(kernels(), {rows, columns, depth, layout % 2 == 1, layout >= 2}, 1);
          multiply<double>(kernels(), {rows, columns, depth, layout % 2 == 1, layout >= 2}, 1);
        }
      }
    }
  }
}

// Small whole numbers have exact products and sums, so the only error is the one rounding at the end.
void multiply_halves(const Kernels& kernels, DType dtype, const ProductCase& c, int threads) {
  const auto whole = [](int64_t count, unsigned seed) {
    std::vector<float> values = random_values<float>(count, seed);
    for (float& value : values) value = std::round(value * 5);
    return values;
  };
  std::vector<float> a = whole(c.rows * c.depth, 1);
  std::vector<float> b = whole(c.depth * c.columns, 2);
  std::vector<float> bias = whole(c.columns, 3);
  Session s(kernels);
  const auto halves = [&](std::vector<float>& values, const FixedDims& sizes) {
    return s.builder.convert(s.input(values, sizes), dtype, Order::kRowMajor);
  };
  const Tensor left = c.a_transposed ? s.transposed(halves(a, {c.depth, c.rows})) : halves(a, {c.rows, c.depth});
  const Tensor right = c.b_transposed ? s.transposed(halves(b, {c.columns, c.depth})) : halves(b, {c.depth, c.columns});
  const Tensor product = s.builder.matmul(left, right, halves(bias, {c.columns}));
  const std::vector<float> got = s.run<float>(s.builder.convert(product, DType::kFloat32, Order::kRowMajor), threads);

  std::vector<float> sums(c.rows * c.columns);
  for (int64_t i = 0; i < std::ssize(sums); ++i) sums[i] = static_cast<float>(entry_of(c, a, b, bias, i));
  std::vector<uint16_t> rounded(sums.size());
  kernels.convert(DType::kFloat32, dtype)(rounded.data(), sums.data(), nullptr, nullptr, std::ssize(sums));
  kernels.convert(dtype, DType::kFloat32)(sums.data(), rounded.data(), nullptr, nullptr, std::ssize(sums));
  EXPECT_TRUE(got == sums) << dtype_name(dtype) << ": " << c.rows << " by " << c.columns << " by " << c.depth
                           << ", transposed: " << c.a_transposed << c.b_transposed;
}

TEST_P(Layers, ProductsOfHalvesRoundOnce) {
  for (const DType dtype : {DType::kBFloat16, DType::kFloat16}) {
    for (int layout = 0; layout < 4; ++layout) {
      for (const int64_t rows : {1, 2, 3, 4, 5, 17, 70}) {
        for (const int64_t columns : {1, 3, 17, 50, 101}) {
          for (const int64_t depth : {1, 2, 33, 90})
            multiply_halves(kernels(), dtype, {rows, columns, depth, layout % 2 == 1, layout >= 2}, 1);
        }
      }
    }
    for (const auto& [rows, columns, depth] : {std::array<int64_t, 3>{1, 4200, 300}, {130, 140, 2200}, {600, 70, 64}}) {
      for (const bool transposed : {false, true})
        multiply_halves(kernels(), dtype, {rows, columns, depth, false, transposed}, 3);
    }
  }
}

TEST_P(Layers, LargeProductsDoNotDependOnTheThreads) {
  for (const auto& [rows, columns, depth] : {std::array<int64_t, 3>{1, 4200, 300},
                                             {4, 301, 700},
                                             {16, 130, 3300},
                                             {60, 200, 1100},
                                             {210, 430, 70},
                                             {53, 581, 530},
                                             {197, 200, 900}}) {
    for (const bool transposed : {false, true}) {
      const ProductCase c{rows, columns, depth, false, transposed};
      EXPECT_EQ(multiply<float>(kernels(), c, 1), multiply<float>(kernels(), c, 3));
    }
  }
}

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
                            const Window& w, int threads = 1) {
  const int64_t channels = sizes[1] / groups;
  const int64_t taps = w.size[0] * w.size[1];
  std::vector<float> x = random_values<float>(sizes.product(), 1);
  std::vector<float> weight = random_values<float>(filters * channels * taps, 2);
  std::vector<float> bias = random_values<float>(filters, 3);
  std::vector<float> scale = random_values<float>(filters, 4);
  Session s(kernels);
  const Tensor image = s.input(x, sizes);
  const Tensor weights = s.input(weight, {filters, channels, w.size[0], w.size[1]});
  Tensor y = s.builder.convolution(image, weights, s.input(bias, {filters}), w);
  const FixedDims out = layout_of(y).sizes;
  std::vector<float> residual = random_values<float>(out.product(), 5);
  const Tensor by_channel = s.input(scale, {filters, 1, 1});
  y = s.map(Op::kAffine, {y, by_channel, by_channel});
  y = s.map(Op::kAdd, {y, s.input(residual, out)});
  y = s.map(Op::kClamp, {y, s.builder.constant(DType::kFloat32, -2.0), s.builder.constant(DType::kFloat32, 30.0)});
  const std::vector<float> got = s.run<float>(y, threads);
  if (filters > 1) {
    EXPECT_EQ(s.plan->steps(), 1U) << s.plan->listing();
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

TEST_P(Layers, RandomConvolutions) {
  std::mt19937 generator(0);  // NOLINT(bugprone-random-generator-seed)
  const auto pick = [&](int64_t low, int64_t high) {
    return std::uniform_int_distribution<int64_t>(low, high)(generator);
  };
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
TEST_P(Layers, BatchesOfSmallImages) {
  std::mt19937 generator(0);  // NOLINT(bugprone-random-generator-seed)
  const auto pick = [&](int64_t low, int64_t high) {
    return std::uniform_int_distribution<int64_t>(low, high)(generator);
  };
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

TEST_P(Layers, LargeConvolutionsDoNotDependOnTheThreads) {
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
TEST_P(Layers, PointwiseConvolutionsEndInTheirTiles) {
  for (const int64_t channels : {130, 1100}) {
    for (int64_t odd = 0; odd <= 6; ++odd) {
      const FixedDims sizes{1, channels, 1, (channels > 1000 ? 192 : 32) + odd};
      EXPECT_EQ(convolve(kernels(), sizes, 13, 1, {}), convolve(kernels(), sizes, 13, 1, {}, 3));
    }
  }
}

TEST_P(Layers, DepthwiseWindowsShareTheirRows) {
  for (const int64_t size : {3, 5, 7}) {
    for (const auto& [height, width] : {std::array<int64_t, 2>{7, 1}, {7, 7}, {9, 3}, {15, 17}, {20, 45}}) {
      for (const int64_t stride : {1, 2})
        convolve(kernels(), {2, 11, height, width}, 11, 11,
                 {{size, size}, {1, stride}, {1, 1}, {size / 2, size / 2}, {size / 2, size / 2}});
    }
  }
}

// The large pixels lie under taps of zero for the first rows of the output, in all filters or in a few.
TEST_P(Layers, AMaskedPixelDoesNotReachTheResult) {
  constexpr int64_t kFilters = 64;
  constexpr int64_t kSide = 26;
  constexpr int64_t kSeen = 11;  // rows
  for (const int64_t channels : {32, 41, 150}) {
    for (const auto& [first, last] : {std::array<int64_t, 2>{0, 63}, {7, 7}, {63, 63}, {20, 50}}) {
      std::vector<float> weight = random_values<float>(kFilters * channels * 9, 1);
      for (int64_t filter = first; filter <= last; ++filter)
        std::fill_n(weight.begin() + (filter + 1) * channels * 9 - 3, 3, 0.0F);
      const auto run = [&](float hidden, int threads) {
        std::vector<float> x = random_values<float>(channels * kSide * kSide, 2);
        std::fill(x.end() - (kSide - kSeen) * kSide, x.end(), hidden);
        Session s(kernels());
        const Tensor y =
            s.builder.convolution(s.input(x, {1, channels, kSide, kSide}), s.input(weight, {kFilters, channels, 3, 3}),
                                  {}, {{}, {1, 1}, {1, 1}, {1, 1}, {1, 1}});
        return s.run<float>(y, threads);
      };
      const std::vector<float> quiet = run(0, 1);
      const std::vector<float> loud = run(-1e9, 3);
      for (int64_t at = first * kSide * kSide; at <= last * kSide * kSide; at += kSide * kSide)
        EXPECT_TRUE(std::equal(&quiet[at], &quiet[at + kSeen * kSide], &loud[at])) << channels << ", " << first;
    }
  }
}

TEST_P(Layers, AMultiplyAddRoundsAsItsNameSays) {
  std::vector<float> x = random_values<float>(101, 1);
  for (const Op op : {Op::kAffine, Op::kFma}) {
    Session s(kernels());
    const Tensor a = s.input(x, {101});
    const std::vector<float> got = s.run<float>(s.map(op, {a, a, s.map(Op::kNeg, {s.map(Op::kMul, {a, a})})}));
    for (size_t i = 0; i < x.size(); ++i) EXPECT_EQ(got[i], op == Op::kFma ? std::fma(x[i], x[i], -(x[i] * x[i])) : 0);
  }
}

TEST_P(Layers, AProductTakesItsBiasResidualAndActivation) {
  for (const auto& [rows, columns, depth] :
       {std::array<int64_t, 3>{1, 1, 5000}, {9, 1, 30}, {1, 70, 20}, {3, 37, 20}, {20, 300, 20}, {200, 45, 20}}) {
    for (const bool transposed : {false, true}) {
      std::vector<float> a = random_values<float>(rows * depth, 1);
      std::vector<float> b = random_values<float>(depth * columns, 2);
      std::vector<float> bias = random_values<float>(columns, 3);
      std::vector<float> residual = random_values<float>(rows * columns, 4);
      Session s(kernels());
      const Tensor right = transposed ? s.transposed(s.input(b, {columns, depth})) : s.input(b, {depth, columns});
      Tensor y = s.builder.matmul(s.input(a, {rows, depth}), right, {});
      y = s.map(Op::kAdd, {y, s.input(bias, {columns})});
      y = s.map(Op::kTanh, {s.map(Op::kAdd, {s.input(residual, {rows, columns}), y})});
      std::vector<double> want(rows * columns);
      for (int64_t i = 0; i < std::ssize(want); ++i) {
        double sum = double{bias[i % columns]} + residual[i];
        for (int64_t k = 0; k < depth; ++k)
          sum +=
              double{a[i / columns * depth + k]} * b[transposed ? i % columns * depth + k : k * columns + i % columns];
        want[i] = std::tanh(sum);
      }
      EXPECT_TRUE(are_near(s.run<float>(y), want, 1e-5)) << rows << " by " << columns;
      EXPECT_EQ(s.plan->steps(), 1U) << s.plan->listing();
    }
  }
}

// Keeping the scores as a result too makes the same program run step by step.
TEST_P(Layers, WrittenOutAttentionIsOneKernel) {
  for (const int64_t queries : {1, 7, 101}) {
    std::vector<float> q = random_values<float>(3 * queries * 20, 1);
    std::vector<float> k = random_values<float>(int64_t{3} * 20 * 37, 2);
    std::vector<float> v = random_values<float>(int64_t{3} * 37 * 9, 3);
    std::vector<float> mask = random_values<float>(queries * 37, 4);
    std::vector<float> kept(3 * queries * 37);
    const auto attend = [&](bool keep) {
      Session s(kernels());
      const auto number = [&](double value) { return s.builder.constant(DType::kFloat32, value); };
      const Tensor added = s.input(mask, {queries, 37});
      const Tensor scores = s.builder.matmul(s.input(q, {3, queries, 20}), s.input(k, {3, 20, 37}), {});
      if (keep) s.builder.assign(s.input(kept, layout_of(scores).sizes), scores);
      Tensor y = s.map(Op::kDiv, {scores, number(3)});
      y = s.map(Op::kAdd, {s.map(Op::kWhere, {s.map(Op::kLess, {added, number(0)}), number(-1e4), y}), added});
      y = s.builder.matmul(s.builder.softmax(y, false, -HUGE_VAL), s.input(v, {3, 37, 9}), {});
      const std::vector<float> got = s.run<float>(y);
      EXPECT_EQ(s.plan->listing().find("attention") == std::string::npos, keep) << s.plan->listing();
      return got;
    };
    const std::vector<float> want = attend(true);
    EXPECT_TRUE(are_near(attend(false), {want.begin(), want.end()}, 1e-6));
  }
}

TEST_P(Layers, ScansAndPlacesOfExtremesAlongEachAxis) {
  for (const FixedDims& sizes : {FixedDims{3, 41, 1}, FixedDims{2, 9, 600}}) {
    std::vector<double> x = random_values<double>(sizes.product(), 1);
    std::vector<double> sums = x;
    std::vector<int64_t> places(sizes[0] * sizes[2]);
    for (int64_t i = 0; i < std::ssize(x); ++i) {
      const int64_t row = i / sizes[2] % sizes[1];
      int64_t& place = places[i / sizes[2] / sizes[1] * sizes[2] + i % sizes[2]];
      if (row > 0) sums[i] += sums[i - sizes[2]];
      if (x[i] > x[i - (row - place) * sizes[2]]) place = row;
    }
    Session scan(kernels());
    EXPECT_EQ(scan.run<double>(scan.builder.scan(Op::kAdd, scan.input(x, sizes))), sums);
    Session find(kernels());
    EXPECT_EQ(find.run<int64_t>(find.builder.arg_reduce(Op::kMax, find.input(x, sizes))), places);
  }
}

TEST_P(Layers, MaxPoolingIgnoresThePaddingAndGivesUpOnNan) {
  const FixedDims sizes{2, 3, 11, 35};
  const Window w{{3, 3}, {2, 2}, {1, 1}, {1, 1}, {1, 1}};
  std::vector<float> x = random_values<float>(sizes.product(), 1);
  for (float& element : x) element -= 2;
  const auto pool = [&] {
    Session s(kernels());
    return s.run<float>(s.builder.pool(Op::kMax, s.input(x, sizes), w, 1));
  };
  std::vector<double> want(size_t{6} * 6 * 18);
  for (int64_t i = 0; i < std::ssize(want); ++i) {
    want[i] = fold(&x[i / 108 * 11 * 35], sizes, w, i / 18 % 6, i % 18, -9,
                   [](double total, double element, int64_t) { return std::max(total, element); });
  }
  EXPECT_TRUE(are_near(pool(), want, 0));
  x[100] = NAN;
  EXPECT_TRUE(pool().empty());
}

}  // namespace
}  // namespace legato::cpu

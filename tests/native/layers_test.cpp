// Products and other layers against their definitions, at sizes around every block's edge.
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

}  // namespace
}  // namespace legato::cpu

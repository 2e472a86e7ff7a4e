// The vector functions against the C library: their error, their special values and the flags that they raise.
#include <cmath>
#include <numbers>
#include <numeric>

#include "cpu/float_flags.h"
#include "support.h"

namespace legato::cpu {
namespace {

LEGATO_FOR_EACH_ISA(Math);

// Where a long double has 113 bits it is computed in software, which an emulator makes slower still.
constexpr int64_t kSamples = std::numeric_limits<long double>::digits > 64 ? 5'001 : 200'001;

struct Function {
  Op op;
  long double (*exact)(long double);
  double low;
  double high;
  double most_ulps;
};

long double sigmoid(long double x) { return 1 / (1 + expl(-x)); }

constexpr Function kFunctions[] = {
    {Op::kExp, expl, -87, 88, 1.5},     {Op::kExpm1, expm1l, -20, 20, 2.5}, {Op::kLog, logl, 0, 1e30, 1},
    {Op::kLog2, log2l, 0, 1e30, 2},     {Op::kLog10, log10l, 0, 1e30, 2},   {Op::kLog1p, log1pl, -1, 1e6, 1.5},
    {Op::kSin, sinl, -1e5, 1e5, 2.5},   {Op::kCos, cosl, -1e5, 1e5, 2.5},   {Op::kAtan, atanl, -1e3, 1e3, 3},
    {Op::kTanh, tanhl, -25, 25, 3},     {Op::kErf, erfl, -7, 7, 3},         {Op::kSigmoid, sigmoid, -80, 80, 3},
    {Op::kSqrt, sqrtl, 0, 1e30, 0.501}, {Op::kTan, tanl, -1e5, 1e5, 4},     {Op::kAsin, asinl, -1, 1, 3},
    {Op::kAcos, acosl, -1, 1, 3},
};

template <class T>
std::vector<T> apply(const Kernels& kernels, Op op, const std::vector<T>& x) {
  std::vector<T> y(x.size());
  kernels.map(op, kDTypeOf<T>, 0)(y.data(), x.data(), nullptr, nullptr, std::ssize(x));
  return y;
}

template <class T>
double ulps(T got, long double want) {
  const T rounded = std::abs(static_cast<T>(want));
  return static_cast<double>(std::abs(got - want) /
                             (std::nextafter(rounded, std::numeric_limits<T>::infinity()) - rounded));
}

// Half of the arguments are spread evenly over the range, and half evenly over its orders of magnitude.
template <class T>
double largest_error(const Kernels& kernels, const Function& function) {
  std::vector<T> x = random_values<T>(kSamples, 1);
  std::mt19937 generator(2);  // NOLINT(bugprone-random-generator-seed)
  std::uniform_real_distribution<double> exponent(-std::log2(function.high) - 20, 0);
  for (size_t i = 0; i < x.size(); ++i) {
    const double even = function.low + (x[i] + 1.0) / 2 * (function.high - function.low);
    x[i] = static_cast<T>(i % 2 == 0 ? even : even * std::exp2(exponent(generator)));
  }
  const std::vector<T> y = apply(kernels, function.op, x);
  double largest = 0;
  for (size_t i = 0; i < x.size(); ++i) largest = std::max(largest, ulps(y[i], function.exact(x[i])));
  return largest;
}

void expect_errors(const Kernels& kernels, const char* name, double single, double twice, double most_ulps) {
  std::printf("%-8s %-8s float32 %.2f ulp, float64 %.2f ulp\n", kernels.name, name, single, twice);
  EXPECT_LE(std::max(single, twice), most_ulps) << name;
}

TEST_P(Math, ErrorsAreWithinTheirBounds) {
  for (const Function& function : kFunctions) {
    expect_errors(kernels(), info(function.op).name, largest_error<float>(kernels(), function),
                  largest_error<double>(kernels(), function), function.most_ulps);
  }
}

template <class T>
void check_special_values(const Kernels& kernels, Op op, long double (*exact)(long double)) {
  using Limits = std::numeric_limits<T>;
  for (const T magnitude :
       {T(0), Limits::denorm_min(), Limits::min() / 4, Limits::min(), T(0.5), T(1), T(2), T(88.5), T(95), T(200),
        T(709.5), T(720), T(1e30), Limits::max(), Limits::infinity(), Limits::quiet_NaN()}) {
    for (const T x : {magnitude, -magnitude}) {
      SCOPED_TRACE(testing::Message() << info(op).name << "(" << x << ") in " << sizeof(T) << " bytes");
      set_float_errors(0);
      const volatile T got = apply<T>(kernels, op, {x})[0];
      const unsigned raised = float_errors();
      const auto want = static_cast<T>(exact(x));
      if (std::isnan(want)) {
        EXPECT_TRUE(std::isnan(got));
      } else if (want == 0 || std::isinf(want)) {
        EXPECT_TRUE(got == want && std::signbit(got) == std::signbit(want)) << got;
      } else {
        EXPECT_LE(ulps<T>(got, exact(x)), 3) << got;
      }
      const bool is_error = (std::isnan(want) && !std::isnan(x)) || (std::isinf(want) && std::isfinite(x));
      if (is_error || std::abs(x) <= 2) {
        EXPECT_EQ(raised != 0, is_error);
      }
    }
  }
}

// As in the frameworks, the error is that of 1 + erf, and so relative to the argument. Far out the result is exact.
TEST_P(Math, GeluIsWithinTwoRoundingsOfItsArgument) {
  std::vector<float> x = random_values<float>(kSamples, 1);
  for (size_t i = 0; i < x.size(); ++i) x[i] *= i % 2 == 0 ? 8.0F : 0.01F;
  const std::vector<float> y = apply(kernels(), Op::kGelu, x);
  for (size_t i = 0; i < x.size(); ++i) {
    const double want = x[i] * std::erfc(-x[i] * M_SQRT1_2) / 2;
    ASSERT_NEAR(y[i], want, std::abs(x[i]) * std::numeric_limits<float>::epsilon()) << x[i];
  }
  const std::vector<float> far = apply<float>(kernels(), Op::kGelu, {-6, -1e30F, -0.0F, 6, 1e30F});
  EXPECT_EQ(far, std::vector<float>({0, 0, 0, 6, 1e30F}));
  EXPECT_TRUE(std::signbit(far[0]) && std::signbit(far[1]) && std::signbit(far[2]));
}

TEST_P(Math, SpecialValuesAndFlagsAreTheCLibrarys) {
  std::vector<Function> functions = {
      {Op::kFloor, floorl}, {Op::kCeil, ceill}, {Op::kTrunc, truncl}, {Op::kRint, rintl}};
  std::ranges::copy_if(kFunctions, std::back_inserter(functions),
                       [](const Function& f) { return f.op != Op::kSigmoid; });
  for (const Function& function : functions) {
    check_special_values<float>(kernels(), function.op, function.exact);
    check_special_values<double>(kernels(), function.op, function.exact);
  }
}

template <class T>
std::vector<T> power(const Kernels& kernels, const std::vector<T>& x, const std::vector<T>& y) {
  std::vector<T> z(x.size());
  kernels.map(Op::kPow, kDTypeOf<T>, 0)(z.data(), x.data(), y.data(), nullptr, std::ssize(x));
  return z;
}

// The bases are spread over their orders of magnitude, every other one near 1, and so are the results.
template <class T>
double largest_error_of_powers(const Kernels& kernels) {
  const double most = std::numeric_limits<T>::max_exponent - 3;
  std::vector<T> x = random_values<T>(kSamples, 1);
  std::vector<T> y = random_values<T>(kSamples, 2);
  for (size_t i = 0; i < x.size(); ++i) {
    x[i] = static_cast<T>(std::exp2(x[i] * (i % 2 == 0 ? most : 1)));
    if (x[i] != 1) y[i] = static_cast<T>(y[i] * most / std::log2(x[i]));
  }
  const std::vector<T> z = power(kernels, x, y);
  double largest = 0;
  for (size_t i = 0; i < x.size(); ++i) largest = std::max(largest, ulps(z[i], powl(x[i], y[i])));
  return largest;
}

TEST_P(Math, ErrorsOfPowersAreWithinTheirBound) {
  expect_errors(kernels(), "pow", largest_error_of_powers<float>(kernels()), largest_error_of_powers<double>(kernels()),
                1.5);
}

template <class T>
void check_exact_powers(const Kernels& kernels) {
  using Limits = std::numeric_limits<T>;
  std::vector<T> values{0, 1, 2, 3, 4, 0.25, 1024, Limits::denorm_min(), Limits::infinity(), Limits::quiet_NaN()};
  for (const T value : std::vector(values)) values.push_back(-value);
  for (const T x : values) {
    for (const T y : values) {
      const T got = power<T>(kernels, {x}, {y})[0];
      const long double exact = powl(x, y);
      const auto want = static_cast<T>(exact);
      if (std::isnormal(want) && want != exact) continue;
      EXPECT_TRUE(std::isnan(want) ? std::isnan(got) : got == want && std::signbit(got) == std::signbit(want))
          << x << " to the " << y << " is not " << got;
    }
  }
}

TEST_P(Math, PowersThatAreExactOrSpecialAreTheCLibrarys) {
  check_exact_powers<float>(kernels());
  check_exact_powers<double>(kernels());
}

// Every half goes to float32 and back, and what lies halfway between two goes to the even one.
TEST_P(Math, HalvesAreRoundedToEven) {
  for (const auto& [dtype, infinity] : {std::pair{DType::kFloat16, 0x7c00}, {DType::kBFloat16, 0x7f80}}) {
    std::vector<uint16_t> halves(infinity + 1);
    std::iota(halves.begin(), halves.end(), 0);
    std::vector<float> wide(halves.size());
    std::vector<uint16_t> back(halves.size());
    kernels().convert(dtype, DType::kFloat32)(wide.data(), halves.data(), nullptr, nullptr, std::ssize(wide));
    kernels().convert(DType::kFloat32, dtype)(back.data(), wide.data(), nullptr, nullptr, std::ssize(wide));
    EXPECT_EQ(back, halves);
    EXPECT_EQ(wide[1], dtype == DType::kFloat16 ? 0x1p-24F : 0x1p-133F);
    EXPECT_TRUE(std::isinf(wide.back()));
    for (int i = 0; i + 1 < infinity; ++i) wide[i] += (wide[i + 1] - wide[i]) / 2, halves[i] += i % 2;
    kernels().convert(DType::kFloat32, dtype)(back.data(), wide.data(), nullptr, nullptr, std::ssize(wide));
    EXPECT_EQ(back, halves);
  }
}

template <class T>
double largest_error_near_zeros(const Kernels& kernels) {
  std::vector<T> x;
  for (int i = 1; i < 20'000; ++i) x.push_back(static_cast<T>(i * std::numbers::pi_v<long double> / 2));
  const std::vector<T> sines = apply(kernels, Op::kSin, x);
  const std::vector<T> cosines = apply(kernels, Op::kCos, x);
  double largest = 0;
  for (size_t i = 0; i < x.size(); ++i)
    largest = std::max({largest, ulps(sines[i], sinl(x[i])), ulps(cosines[i], cosl(x[i]))});
  return largest;
}

TEST_P(Math, ErrorsOfSineAndCosineNearTheirZeros) {
  expect_errors(kernels(), "zeros", largest_error_near_zeros<float>(kernels()),
                largest_error_near_zeros<double>(kernels()), 2.5);
}

TEST_P(Math, AnElementDoesNotDependOnItsNeighbours) {
  for (const Function& function : kFunctions) {
    std::vector<float> x = random_values<float>(64, 3);
    for (size_t i = 0; i < x.size(); ++i) x[i] = std::abs(x[i]) * static_cast<float>(1 + i % 5 * i);
    const std::vector<float> together = apply(kernels(), function.op, x);
    for (size_t i = 0; i < x.size(); ++i) {
      if (std::isnan(together[i]) && x[i] > function.high) continue;
      EXPECT_EQ(apply<float>(kernels(), function.op, {x[i]})[0], together[i]) << info(function.op).name << " " << x[i];
    }
  }
}

}  // namespace
}  // namespace legato::cpu

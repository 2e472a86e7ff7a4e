// Sizes as symbols: their arithmetic, the conditions that questions leave, and plans that serve other sizes.
#include "support.h"

namespace legato::cpu {
namespace {

bool holds_for(const Symbols& symbols, std::initializer_list<int64_t> values) {
  return symbols.bind(values).has_value();
}

TEST(Sizes, EqualPolynomialsNeedNoCondition) {
  Symbols symbols;
  const Size n = symbols.add_symbol(5);
  const Size m = symbols.add_symbol(7);
  EXPECT_TRUE((n + 1) * (n - 1) == n * n - 1);
  EXPECT_TRUE(2 * (n + m) - m == m + n + n);
  EXPECT_TRUE((n * 384 / 32).identity() == (12 * n).identity());
  EXPECT_TRUE((n * m % 1).is_constant());
  EXPECT_EQ(symbols.print_conditions(), "");
  EXPECT_EQ(print((n + 1) * m * 384 / ((n + 1) * 32)), "12*s1");
  EXPECT_EQ(symbols.print_conditions(), "32*s0+32 != 0\n");
}

TEST(Sizes, EachAnswerBecomesACondition) {
  Symbols symbols;
  const Size n = symbols.add_symbol(6);
  EXPECT_TRUE(n > 2 && n <= 100 && n != 10 && n % 2 == 0);
  for (const int64_t value : {4, 6, 100}) EXPECT_TRUE(holds_for(symbols, {value})) << value;
  for (const int64_t value : {2, 5, 10, 102}) EXPECT_FALSE(holds_for(symbols, {value})) << value;
  EXPECT_FALSE(are_equal_now(n, 8));
  EXPECT_TRUE(holds_for(symbols, {8}));
  EXPECT_EQ(n.pin(), 6);
  EXPECT_FALSE(holds_for(symbols, {8}));
}

TEST(Sizes, RandomArithmeticAgreesWithNumbersAtOtherValues) {
  std::mt19937 generator(0);  // NOLINT(bugprone-random-generator-seed): so that a failure repeats
  const auto pick = [&](int64_t count) { return static_cast<int64_t>(generator() % count); };
  int compared = 0;
  for (int trial = 0; trial < 3000; ++trial) {
    Symbols symbols;
    const std::array<int64_t, 2> other{pick(19) - 9, pick(19) - 9};
    std::vector<std::pair<Size, Size>> pool{{symbols.add_symbol(pick(19) - 9), other[0]},
                                            {symbols.add_symbol(pick(19) - 9), other[1]}};
    try {
      for (int step = 0; step < 8; ++step) {
        const int64_t number = pick(9) - 4;
        const auto [a, plain_a] = pool[pick(std::ssize(pool))];
        const auto [b, plain_b] = pick(3) == 0 ? std::pair<Size, Size>(number, number) : pool[pick(std::ssize(pool))];
        const auto apply = [choice = pick(6)](Size x, Size y) {
          return choice == 0   ? x + y
                 : choice == 1 ? x - y
                 : choice == 2 ? x * y
                 : choice == 3 ? x / y
                 : choice == 4 ? x % y
                               : std::max(x, y);
        };
        pool.emplace_back(apply(a, b), apply(plain_a, plain_b));
      }
    } catch (const Unsupported&) {
      continue;
    }
    const std::optional<Bindings> bindings = symbols.bind(other);
    if (!bindings) continue;
    ++compared;
    for (const auto& [size, plain] : pool) ASSERT_EQ((*bindings)(size), plain.hint()) << print(size);
  }
  EXPECT_GT(compared, 500);
}

TEST(Sizes, AnOverflowOrADivisionByZeroFailsTheBinding) {
  Symbols symbols;
  const Size n = symbols.add_symbol(3);
  EXPECT_TRUE(100 / n * n * n * n > 0);
  EXPECT_FALSE(holds_for(symbols, {0}));
  EXPECT_FALSE(holds_for(symbols, {int64_t{1} << 40}));
  EXPECT_THROW(Size(Size::kLimit) + 1, Unsupported);
}

LEGATO_FOR_EACH_ISA(Binding);

// Appends a row to x, writes to a part of x, and then multiplies, normalizes and sums.
Tensor build(Session& s, std::vector<float>& x, Size rows) {
  Builder& b = s.builder;
  const Tensor input = s.input(x.data(), {rows, 24});
  const Tensor longer = b.empty(row_major(DType::kFloat32, {rows + 1, 24}));
  b.assign(b.view(longer, {rows, 24}, {24, 1}, 0), input);
  b.assign(b.view(longer, {24}, {1}, rows * 24), b.size_as_tensor(DType::kFloat32, rows));
  b.assign(b.view(input, {rows / 2}, {24}, 24), b.constant(DType::kFloat32, 0.5));
  const Tensor scores = b.softmax(b.matmul(longer, s.transposed(input), {}), false, -100);
  return b.reduce(Op::kAdd, s.map(Op::kTanh, {b.matmul(scores, input, {})}), 2, Order::kRowMajor);
}

TEST_P(Binding, APlanForOneSizeGivesAtOthersWhatTheirOwnPlansGive) {
  std::vector<float> x(300 * 24);
  Session general(kernels());
  const Tensor result = build(general, x, general.symbols.add_symbol(9));
  general.run<double>(result);
  for (const int64_t rows : {4, 9, 16, 24, 33, 300, 5}) {
    std::vector<float> own = random_values<float>(std::ssize(x), rows);
    x = own;
    general.other_sizes = general.symbols.bind({&rows, 1});
    ASSERT_TRUE(general.other_sizes) << rows << "\n" << general.symbols.print_conditions();
    Session special(kernels());
    const std::vector<double> want = special.run<double>(build(special, own, rows));
    EXPECT_EQ(std::ssize(want), rows + 1);
    EXPECT_EQ(general.run<double>(result), want) << rows;
    EXPECT_EQ(x, own) << rows;
  }
  EXPECT_FALSE(holds_for(general.symbols, {1}));
}

}  // namespace
}  // namespace legato::cpu

// Fusion, writes and threads: a plan must do what its operations would do one by one.
#include <sys/mman.h>
#include <unistd.h>

#include <numeric>

#include "cpu/arena_planner.h"
#include "cpu/float_flags.h"
#include "support.h"

namespace legato::cpu {
namespace {

LEGATO_FOR_EACH_ISA(Plans);

// Builds a random program of views, arithmetic, reductions and writes, and runs each operation at once on plain
// vectors.
class RandomProgram {
 public:
  RandomProgram(const Kernels& kernels, unsigned seed, int steps) : session_(kernels), generator_(seed) {
    const int64_t side = std::array<int64_t, 5>{2, 3, 8, 19, 70}[seed % 5];
    for (std::vector<double>& input : inputs_) {
      input = random_values<double>(side * side * 2, generator_());
      for (double& element : input) element = std::round(element * 8);  // so that sums are exact in any order
      tensors_.push_back(session_.input(input, {2, side, side}));
      memory_[tensors_.back().storage] = input;
    }
    traps_input_ = session_.input(traps_, {std::ssize(traps_), 1, 1});
    for (int i = 0; i < steps; ++i) step();
  }

  // Gives the plan's listing.
  std::string check(int threads, int64_t most_held_bytes) {
    Tensor result = reduce(Op::kAdd, tensors_.back(), 7);
    for (int i = 0; i < 4; ++i) result = map(Op::kAdd, result, reduce(Op::kAdd, any(), 7));
    result = map(Op::kAdd, result, any());
    session_.most_held_bytes = most_held_bytes;
    const std::array<std::vector<double>, 2> before = inputs_;
    for (int64_t trap = 0; trap < traps_set_; ++trap) {
      traps_[trap] = HUGE_VAL;
      EXPECT_TRUE(session_.run<double>(result, threads).empty());
      EXPECT_TRUE(inputs_ == before) << session_.plan->listing();
      traps_[trap] = 0;
    }
    const std::vector<double> got = session_.run<double>(result, threads);
    EXPECT_EQ(got, memory_[result.storage]) << session_.plan->listing();
    for (int i = 0; i < 2; ++i) EXPECT_EQ(inputs_[i], memory_[tensors_[i].storage]) << session_.plan->listing();
    return session_.plan->listing();
  }

 private:
  int64_t pick(int64_t count) { return std::uniform_int_distribution<int64_t>(0, count - 1)(generator_); }
  Tensor any() { return tensors_[pick(2) == 0 ? tensors_.size() - 1 : pick(std::ssize(tensors_))]; }

  double& at(const Tensor& tensor, const FixedDims& sizes, int64_t index) {
    int64_t offset = tensor.offset.hint();
    for (int axis = 2; axis >= 0; index /= sizes[axis--]) {
      if (tensor.layout.sizes[axis].hint() > 1) offset += index % sizes[axis] * tensor.layout.strides[axis].hint();
    }
    return memory_[tensor.storage][offset];
  }

  // A random window of the tensor with at most these sizes, perhaps reversed.
  Tensor part(const Tensor& tensor, const FixedDims& most) {
    FixedLayout layout = layout_of(tensor);
    int64_t offset = 0;
    for (int axis = 0; axis < 3; ++axis) {
      const int64_t size = std::min(layout.sizes[axis], most[axis]);
      offset += pick(layout.sizes[axis] - size + 1) * layout.strides[axis];
      layout.sizes[axis] = size;
      if (pick(12) != 0) continue;
      offset += (size - 1) * layout.strides[axis];
      layout.strides[axis] *= -1;
    }
    if (pick(6) == 0 && layout.sizes[1] == layout.sizes[2]) std::swap(layout.strides[1], layout.strides[2]);
    return session_.builder.view(tensor, constant_dims(layout.sizes), constant_dims(layout.strides), offset);
  }

  Tensor map(Op op, const Tensor& a, const Tensor& b) {
    const Tensor result = session_.builder.map(op, std::array{a, b}, static_cast<Order>(pick(3)));
    const FixedDims sizes = layout_of(result).sizes;
    memory_[result.storage].resize(sizes.product());
    for (int64_t i = 0; i < sizes.product(); ++i) {
      const double x = at(a, sizes, i);
      const double y = at(b, sizes, i);
      at(result, sizes, i) = op == Op::kAdd ? x + y : op == Op::kSub ? x - y : std::max(x, y);
    }
    return result;
  }

  Tensor reduce(Op op, const Tensor& x, unsigned axes) {
    const Tensor result = session_.builder.reduce(op, x, axes, static_cast<Order>(pick(3)));
    memory_[result.storage].assign(layout_of(result).count(), op == Op::kAdd ? 0 : -HUGE_VAL);
    for (int64_t i = 0; i < layout_of(x).count(); ++i) {
      double& total = at(result, layout_of(x).sizes, i);
      total = op == Op::kAdd ? total + at(x, layout_of(x).sizes, i) : std::max(total, at(x, layout_of(x).sizes, i));
    }
    return result;
  }

  void assign(const Tensor& to, const Tensor& from) {
    session_.builder.assign(to, from);
    const FixedDims sizes = layout_of(to).sizes;
    std::vector<double> values(sizes.product());
    for (int64_t i = 0; i < sizes.product(); ++i) values[i] = at(from, sizes, i);
    for (int64_t i = 0; i < sizes.product(); ++i) at(to, sizes, i) = values[i];
  }

  void fill_where_less(const Tensor& to, const Tensor& other) {
    const auto value = static_cast<double>(pick(9));
    const Tensor mask = session_.map(Op::kLess, {to, other});
    session_.builder.fill_where(to, mask, session_.builder.constant(DType::kFloat64, value));
    const FixedDims sizes = layout_of(to).sizes;
    std::vector<bool> chosen(sizes.product());
    for (int64_t i = 0; i < sizes.product(); ++i) chosen[i] = at(to, sizes, i) < at(other, sizes, i);
    for (int64_t i = 0; i < sizes.product(); ++i) at(to, sizes, i) = chosen[i] ? value : at(to, sizes, i);
  }

  // A copy, by a kernel that gives up if the next of the traps is infinite.
  Tensor through_trap(const Tensor& x) {
    const Tensor trap = session_.builder.view(traps_input_, {1, 1, 1}, {1, 1, 1}, traps_set_++);
    const Tensor result = session_.map(Op::kBounded, {session_.map(Op::kAdd, {x, trap})});
    const FixedDims sizes = layout_of(x).sizes;
    memory_[result.storage].resize(sizes.product());
    for (int64_t i = 0; i < sizes.product(); ++i) at(result, sizes, i) = at(x, sizes, i);
    return result;
  }

  void step() {
    Tensor a = any();
    Tensor b = any();
    FixedDims sizes = layout_of(a).sizes;
    for (int axis = 0; axis < 3; ++axis) {
      if (layout_of(b).sizes[axis] > 1) sizes[axis] = std::min(sizes[axis], layout_of(b).sizes[axis]);
      if (sizes[axis] > 1 && pick(10) == 0) --sizes[axis];
    }
    a = part(a, sizes);
    b = part(b, sizes);
    const int64_t choice = pick(13);
    if (choice == 10) return fill_where_less(a, b);
    if (choice == 11) return assign(a, through_trap(a));
    if (choice == 12) return tensors_.push_back(through_trap(a));
    if (choice < 3) return assign(a, choice == 0 ? map(Op::kAdd, a, b) : b);
    if (choice == 3) return tensors_.push_back(reduce(Op::kMax, a, pick(8)));
    tensors_.push_back(map(std::array{Op::kAdd, Op::kSub, Op::kMax}[pick(3)], a, b));
  }

  Session session_;
  std::mt19937 generator_;
  std::array<std::vector<double>, 2> inputs_;
  std::vector<double> traps_ = std::vector<double>(32);
  Tensor traps_input_;
  int64_t traps_set_ = 0;
  std::vector<Tensor> tensors_;
  std::map<int32_t, std::vector<double>> memory_;  // by storage
};

TEST_P(Plans, RandomProgramsDoWhatTheirOperationsDo) {
  for (unsigned seed = 0; seed < 1500 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    RandomProgram(kernels(), seed, 25).check(1 + static_cast<int>(seed % 2), kMostExtraBytes);
  }
}

TEST_P(Plans, WithNoRoomToSaveInputsTheirLoopsRunDryFirst) {
  int dry_runs = 0;
  int refusals = 0;
  for (unsigned seed = 0; seed < 1500 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    try {
      dry_runs += RandomProgram(kernels(), seed, 6).check(1, 0).find("dry ") != std::string::npos ? 1 : 0;
    } catch (const Unsupported&) {
      ++refusals;
    }
  }
  EXPECT_GT(dry_runs, 50);
  EXPECT_GT(refusals, 50);
}

// Three pages, of which the middle one faults if anything is written to it, even what it holds already.
template <class T>
void check_middle_page_is_left_alone(const Kernels& kernels, bool is_masked, int64_t repeats) {
  const int64_t page = sysconf(_SC_PAGESIZE);
  const int64_t count = page / int64_t{sizeof(T)};
  T* const x = static_cast<T*>(mmap(nullptr, 3 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  ASSERT_EQ(mprotect(x + count, page, PROT_READ), 0);
  std::vector<uint8_t> chosen(3 * count, 1);
  std::fill_n(chosen.begin() + count, count, 0);
  std::vector<double> trap{HUGE_VAL};

  Session s(kernels);
  const Tensor input = s.input(x, Dims{3 * count});
  const Tensor mask = s.input(chosen, {3 * count});
  const Tensor one = s.builder.constant(input.layout.dtype, int64_t{1});
  for (int64_t i = 0; i < repeats; ++i) {
    if (is_masked) {
      s.builder.fill_where(input, mask, one);
    } else {
      s.builder.assign(s.builder.view(input, {2, count - i}, {2 * count, 1}, i), one);
    }
  }
  const Tensor total =
      s.builder.reduce(Op::kAdd, s.builder.convert(input, DType::kFloat64, Order::kRowMajor), 1, Order::kRowMajor);
  const Tensor result = s.map(Op::kBounded, {s.map(Op::kAdd, {total, s.input(trap, {1})})});
  EXPECT_TRUE(s.run<double>(result).empty());
  EXPECT_EQ(std::count(x, x + 3 * count, T{0}), 3 * count);
  trap[0] = 0;
  EXPECT_EQ(s.run<double>(result), std::vector<double>{2.0 * static_cast<double>(count)});
  munmap(x, 3 * page);
}

TEST_P(Plans, NeitherAWriteNorItsUndoingTouchesOtherElements) {
  for (const bool is_masked : {false, true}) {
    for (const int64_t repeats : {1, 9}) {
      check_middle_page_is_left_alone<uint8_t>(kernels(), is_masked, repeats);
      check_middle_page_is_left_alone<float>(kernels(), is_masked, repeats);
      check_middle_page_is_left_alone<double>(kernels(), is_masked, repeats);
    }
  }
}

TEST_P(Plans, AWriteWaitsForTheKernelsThatMayGiveUp) {
  std::vector<float> x(1 << 16, 1);
  std::vector<float> y{HUGE_VALF};
  Session s(kernels());
  const Tensor input = s.input(x, {1 << 16});
  s.builder.assign(input, s.map(Op::kNeg, {input}));
  const Tensor result = s.map(Op::kBounded, {s.input(y, {1})});
  EXPECT_TRUE(s.run<float>(result).empty());
  EXPECT_EQ(x.back(), 1);
  y[0] = 2;
  EXPECT_EQ(s.run<float>(result), y);
  EXPECT_EQ(x.back(), -1);
  EXPECT_EQ(s.bound->temporary_bytes(), 0);
}

TEST_P(Plans, AChainIsOneLoopWithNoTemporary) {
  std::vector<float> x = random_values<float>(1000, 1);
  Session s(kernels());
  Tensor y = s.input(x, {10, 100});
  for (int i = 0; i < 500; ++i) y = s.map(Op::kAdd, {y, s.builder.constant(DType::kFloat32, 0.25)});
  const std::vector<float> got = s.run<float>(y);
  for (int i = 0; i < 500; ++i) std::ranges::for_each(x, [](float& element) { element += 0.25F; });
  EXPECT_EQ(got, x);
  EXPECT_EQ(s.plan->steps(), 1U);
  EXPECT_EQ(s.bound->temporary_bytes(), 0);
}

TEST_P(Plans, AFloatErrorOnAnyThreadUndoesTheWrites) {
  for (const int64_t place : {0, 777'777}) {
    std::vector<float> x(1 << 20, 3);
    x[place] = 1;
    const std::vector<float> before = x;
    Session s(kernels());
    const Tensor input = s.input(x, {1 << 20});
    const Tensor one = s.builder.constant(DType::kFloat32, 1.0);
    s.builder.assign(input, s.map(Op::kSub, {input, one}));
    EXPECT_TRUE(s.run<float>(s.map(Op::kDiv, {one, input}), 4, kDivideByZero).empty());
    EXPECT_EQ(x, before);
  }
}

TEST_P(Plans, ALongSumDoesNotDriftNorDependOnTheThreads) {
  std::vector<float> x(1 << 22, 0.1F);
  const auto sum = [&](int threads) {
    Session s(kernels());
    return s.run<double>(s.builder.reduce(Op::kAdd, s.input(x, {1 << 22}), 1, Order::kRowMajor), threads).at(0);
  };
  EXPECT_NEAR(sum(1) / (1 << 22), 0.1F, 2e-8);
  EXPECT_EQ(sum(1), sum(3));
}

// Whole numbers, so that sums are exact in any order.
template <class T>
void check_reductions(const Kernels& kernels, Op op, int64_t rows, int64_t columns) {
  std::vector<T> x = random_values<T>(rows * columns, rows + columns);
  for (T& element : x) element = std::round(element * 1000);
  for (const int axis : {0, 1}) {
    std::vector<T> want(axis == 0 ? columns : rows, op == Op::kAdd ? 0 : op == Op::kMax ? -1e9 : 1e9);
    for (int64_t i = 0; i < rows * columns; ++i) {
      T& total = want[axis == 0 ? i % columns : i / columns];
      total = op == Op::kAdd ? total + x[i] : op == Op::kMax ? std::max(total, x[i]) : std::min(total, x[i]);
    }
    Session s(kernels);
    const Tensor input = s.input(x, {rows, columns});
    const Tensor result = s.builder.reduce(op, input, 1U << axis, Order::kRowMajor);
    EXPECT_EQ(s.run<T>(s.builder.convert(result, input.layout.dtype, Order::kRowMajor)), want)
        << info(op).name << " of " << rows << " by " << columns << " along " << axis;
  }
}

TEST_P(Plans, ReductionsOfRowsAndColumnsAroundTheWidthOfAVector) {
  for (const Op op : {Op::kAdd, Op::kMax, Op::kMin}) {
    for (const int64_t rows : {3, 16, 37}) {
      for (const int64_t columns : {2, 7, 16, 17, 70}) {
        check_reductions<float>(kernels(), op, rows, columns);
        check_reductions<double>(kernels(), op, rows, columns);
      }
    }
  }
}

TEST_P(Plans, WhatDoesNotFitIsRefused) {
  std::vector<float> x(6);
  Session s(kernels());
  const Tensor input = s.input(x, {2, 3});
  EXPECT_THROW(s.map(Op::kAdd, {input, s.transposed(input)}), Unsupported);
  EXPECT_THROW(s.map(Op::kXor, {input, input}), Unsupported);
  EXPECT_THROW(s.builder.view(input, {2, 3}, {3, 1}, 1), Unsupported);
  EXPECT_THROW(s.builder.assign(s.builder.view(input, {2, 3}, {0, 1}, 0), input), Unsupported);
  EXPECT_THROW(s.builder.matmul(input, input, std::nullopt), Unsupported);
  EXPECT_THROW(s.builder.constant(DType::kFloat32, 1e300), Unsupported);
}

TEST(Arenas, RangesInUseLieApartAndGapsAreReused) {
  std::mt19937 generator(1);  // NOLINT(bugprone-random-generator-seed): so that a failure repeats
  ArenaPlanner arena;
  std::map<int64_t, int64_t> used;
  for (int i = 0; i < 20'000; ++i) {
    if (used.size() > generator() % 400) {
      const auto range = std::next(used.begin(), static_cast<int64_t>(generator() % used.size()));
      arena.give_back(range->first, range->second);
      used.erase(range);
      continue;
    }
    const auto bytes = static_cast<int64_t>(1 + generator() % 1000);
    const auto [range, is_new] = used.emplace(arena.take(bytes), bytes);
    ASSERT_TRUE(is_new && range->first + bytes <= arena.size());
    ASSERT_TRUE(range == used.begin() || std::prev(range)->first + std::prev(range)->second <= range->first);
    ASSERT_TRUE(std::next(range) == used.end() || range->first + bytes <= std::next(range)->first);
  }
  EXPECT_LT(arena.size(), 400 * 1024);
  for (const auto& [start, bytes] : used) arena.give_back(start, bytes);
  EXPECT_EQ(arena.take(arena.size()), 0);
}

TEST(Layouts, ReshapingKeepsToTheRunsOfEvenSteps) {
  const Layout columns{DType::kFloat32, {4, 6}, {12, 2}};
  EXPECT_EQ(reshaped(columns, {24})->strides, Dims{2});
  const Layout part{DType::kFloat32, {4, 6}, {10, 1}};
  EXPECT_EQ(reshaped(part, {2, 2, 3, 2})->strides, (Dims{20, 10, 2, 1}));
  EXPECT_FALSE(reshaped(part, {3, 8}));
  EXPECT_FALSE(reshaped(part, {5, 5}));
}

TEST(Layouts, OperandsThatDisagreeOnTheOrderOfAxes) {
  const std::array<Layout, 2> operands{{{DType::kFloat32, {3, 4}, {1, 3}}, {DType::kFloat32, {3, 4}, {4, 1}}}};
  EXPECT_EQ(result_strides(Order::kFirstOperand, {3, 4}, operands), (Dims{1, 3}));
  EXPECT_EQ(result_strides(Order::kUnanimous, {3, 4}, operands), (Dims{4, 1}));
  EXPECT_EQ(result_strides(Order::kUnanimous, {3, 4}, std::span(operands).first(1)), (Dims{1, 3}));
}

}  // namespace
}  // namespace legato::cpu

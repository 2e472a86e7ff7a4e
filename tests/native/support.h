// Runs a builder's program on vectors, once for each instruction set that the CPU has.
#pragma once

#include <gtest/gtest.h>

#include <random>

#include "cpu/run.h"
#include "cpu/threads.h"
#include "tensor/passes.h"

namespace legato::cpu {

template <class T>
constexpr DType kDTypeOf = std::is_same_v<T, float>     ? DType::kFloat32
                           : std::is_same_v<T, double>  ? DType::kFloat64
                           : std::is_same_v<T, int64_t> ? DType::kInt64
                           : std::is_same_v<T, int32_t> ? DType::kInt32
                                                        : DType::kBool;

template <class T>
std::vector<T> random_values(int64_t count, unsigned seed) {
  std::mt19937 generator(seed);
  std::uniform_real_distribution<T> distribution(-1, 1);
  std::vector<T> values(count);
  for (T& value : values) value = distribution(generator);
  return values;
}

inline Dims constant_dims(const FixedDims& dims) { return constant_layout({DType::kOther, dims}).sizes; }
inline FixedLayout layout_of(const Tensor& tensor) { return hints_of(tensor.layout); }

class Session {
 public:
  explicit Session(const Kernels& kernels) : target(kernels), builder(target), kernels_(kernels) {}

  template <class T>
  Tensor input(std::vector<T>& values, const FixedDims& sizes) {
    return input(values.data(), constant_dims(sizes));
  }
  template <class T>
  Tensor input(T* values, const Dims& sizes) {
    bases_.push_back(reinterpret_cast<char*>(values));
    return builder.input(row_major(kDTypeOf<T>, sizes));
  }

  Tensor map(Op op, std::initializer_list<Tensor> operands) {
    return builder.map(op, {operands.begin(), operands.size()}, Order::kRowMajor);
  }

  Tensor transposed(const Tensor& matrix) const {
    const Layout& layout = matrix.layout;
    return builder.view(matrix, {layout.sizes[1], layout.sizes[0]}, {layout.strides[1], layout.strides[0]}, 0);
  }

  // The tensor's storage; empty if the run failed. The first run makes the plan.
  template <class T>
  std::vector<T> run(const Tensor& result, int threads = 1, unsigned watched = 0) {
    std::vector<T> values(bindings()(result.layout.count()));
    if (!plan) {
      builder.output(result);
      Graph graph = std::move(builder).finish();
      result_base_ = kOwnBases + graph.arguments - 1;
      run_passes(graph, {watched != 0}, 0, [&](const char* pass) { EXPECT_EQ(find_defect(graph), "") << pass; });
      plan.emplace(std::move(graph), symbols.hints(), kernels_,
                   PlanOptions{.float_errors = watched != 0, .most_held_bytes = most_held_bytes});
      bases_.resize(plan->bases());
    }
    bound.emplace(*plan, bindings());
    bases_[result_base_] = reinterpret_cast<char*>(values.data());
    const ThreadLimit limit(threads);
    return Run(*bound, bases_.data()).execute(watched) ? values : std::vector<T>{};
  }

  const Bindings& bindings() const { return other_sizes ? *other_sizes : symbols.hints(); }

  KernelTarget target;
  Symbols symbols;
  std::optional<Bindings> other_sizes;
  Builder builder;
  std::optional<Plan> plan;
  std::optional<BoundPlan> bound;
  int64_t most_held_bytes = kMostExtraBytes;

 private:
  const Kernels& kernels_;
  int32_t result_base_ = 0;
  std::vector<char*> bases_ = std::vector<char*>(kOwnBases);
};

class KernelTest : public testing::TestWithParam<const Kernels*> {
 protected:
  static const Kernels& kernels() { return *GetParam(); }
};

#define LEGATO_FOR_EACH_ISA(suite)                                         \
  using suite = KernelTest;                                                \
  INSTANTIATE_TEST_SUITE_P(, suite, testing::ValuesIn(runnable_kernels()), \
                           [](const auto& test) { return std::string(test.param->name); })

template <class T>
testing::AssertionResult are_near(const std::vector<T>& got, const std::vector<double>& want, double tolerance) {
  if (got.size() != want.size()) return testing::AssertionFailure() << got.size() << " elements for " << want.size();
  for (size_t i = 0; i < got.size(); ++i) {
    if (std::abs(got[i] - want[i]) <= tolerance) continue;
    return testing::AssertionFailure() << "element " << i << " is " << got[i] << ", not " << want[i];
  }
  return testing::AssertionSuccess();
}

}  // namespace legato::cpu

#include "tensor/stacks.h"

namespace legato::tensor {
namespace {

// Copying its rows must cost less than adding a term of the weight's size.
bool has_few_rows(const Node& product) {
  if (product.op != Op::kMatmul || product.output.rank() != 2) return false;
  const FixedLayout weight = hints_of(product.inputs[1]);
  return 2 * product.output.sizes[0].hint() * (weight.sizes[0] + weight.sizes[1]) <= weight.count();
}

}  // namespace

Tensor transposed(Tensor matrices) {
  const int last = matrices.layout.rank() - 1;
  std::swap(matrices.layout.sizes[last], matrices.layout.sizes[last - 1]);
  std::swap(matrices.layout.strides[last], matrices.layout.strides[last - 1]);
  return matrices;
}

Tensor product_like(Builder& builder, const Tensor& left, const Tensor& right, const Layout& operand) {
  const FixedLayout own = hints_of(operand);
  const int last = own.rank() - 1;
  const bool is_transposed =
      own.sizes[last] == 1 || (own.sizes[last - 1] > 1 && own.strides[last - 1] < own.strides[last]);
  return is_transposed ? transposed(builder.matmul(transposed(right), transposed(left), {}))
                       : builder.matmul(left, right, {});
}

void Stacks::expect(const Node& product) {
  if (!has_few_rows(product)) return;
  Stack& stack = stacks_.try_emplace(product.inputs[1].value, Stack{product.inputs[1]}).first->second;
  if (stack.weight != product.inputs[1]) return;
  stack.rows += product.output.sizes[0];
  ++stack.products;
}

bool Stacks::takes(const Node& product) const {
  constexpr int64_t kFewestProducts = 4;
  constexpr int64_t kMostElements = int64_t{8} << 20;
  if (!has_few_rows(product)) return false;
  const auto found = stacks_.find(product.inputs[1].value);
  if (found == stacks_.end()) return false;
  const Stack& stack = found->second;
  return stack.weight == product.inputs[1] && stack.products >= kFewestProducts &&
         (stack.rows * (stack.weight.sizes[0] + stack.weight.sizes[1])).hint() <= kMostElements;
}

OptionalTensor Stacks::add(Builder& builder, const Node& product, const Tensor& left, const Tensor& gradient) {
  Stack& stack = stacks_.at(product.inputs[1].value);
  const auto append = [&](OptionalTensor& all, const Tensor& rows) {
    const Size width = rows.layout.sizes[1];
    if (!all) all = builder.empty(row_major(rows.layout.dtype, {stack.rows, width}));
    builder.assign(builder.view(*all, rows.layout.sizes, all->layout.strides, stack.filled * width), rows);
    return *all;
  };
  const Tensor lefts = append(stack.lefts, left);
  const Tensor gradients = append(stack.gradients, gradient);
  stack.filled += product.output.sizes[0];
  if (++stack.added < stack.products) return std::nullopt;
  return product_like(builder, transposed(lefts), gradients, stack.weight);
}

}  // namespace legato::tensor

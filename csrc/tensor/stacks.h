// A weight that many small products share, as in a recurrent layer, would get its gradient as a sum of as many terms,
// each as large as itself. Stacking the products' rows makes that one product.
#pragma once

#include <map>

#include "tensor/builder.h"

namespace legato::tensor {

// The gradient of a product's operand from its two factors, laid out as the operand is.
Tensor product_like(Builder& builder, const Tensor& left, const Tensor& right, const Layout& operand);
Tensor transposed(Tensor matrices);

class Stacks {
 public:
  // Each product whose right operand gets a gradient must be announced before any is added.
  void expect(const Node& product);
  bool takes(const Node& product) const;
  // `left` is its left operand. It gives the right one's whole gradient with the last product that shares it.
  OptionalTensor add(Builder& builder, const Node& product, const Tensor& left, const Tensor& gradient);

 private:
  struct Stack {
    View weight;
    Size rows;
    int64_t products = 0;
    OptionalTensor lefts;
    OptionalTensor gradients;
    Size filled;  // rows
    int64_t added = 0;
  };

  std::map<ValueId, Stack> stacks_;  // by the weight's value
};

}  // namespace legato::tensor

#include "tensor/terms.h"

namespace legato::tensor {
namespace {

Tensor without_axes(Tensor tensor, unsigned axes) {
  for (int axis = 0; axis < tensor.layout.rank(); ++axis) {
    if ((axes >> axis & 1U) != 0) tensor.layout.sizes[axis] = 1;
  }
  return tensor;
}

Tensor broadcast(const Tensor& tensor, const Dims& sizes) {
  const std::optional<Layout> layout = broadcast_to(tensor.layout, sizes);
  require(layout.has_value(), "sizes do not broadcast");
  return tensor.with_layout(*layout);
}

}  // namespace

unsigned broadcast_axes(const Layout& layout) {
  unsigned axes = 0;
  for (int axis = 0; axis < layout.rank(); ++axis) {
    if (layout.strides[axis].identity() == 0 && layout.sizes[axis].identity() != 1) axes |= 1U << axis;
  }
  return axes;
}

Tensor flipped(Tensor tensor, int axis) {
  tensor.offset += (tensor.layout.sizes[axis] - 1) * tensor.layout.strides[axis];
  tensor.layout.strides[axis] = -tensor.layout.strides[axis];
  return tensor;
}

const Layout& Term::layout() const {
  const auto* view = std::get_if<const View*>(&value_);
  return view != nullptr ? **view : std::get<Tensor>(value_).layout;
}

Tensor Term::tensor(bool is_for_kernel) const {
  const auto* view = std::get_if<const View*>(&value_);
  return view != nullptr ? forward_->fetch(**view, is_for_kernel) : std::get<Tensor>(value_);
}

// Along an axis that all operands broadcast, the result is computed once and broadcast too.
Term Term::map(Op op, std::initializer_list<Term> operands) {
  Forward* forward = nullptr;
  DType dtype = DType::kOther;
  Dims sizes;
  for (const Term& operand : operands) {
    if (operand.forward_ == nullptr) continue;
    forward = operand.forward_;
    dtype = operand.layout().dtype;
    const std::optional<Dims> joint = broadcast_sizes(sizes, operand.layout().sizes);
    require(joint.has_value(), "sizes do not broadcast");
    sizes = *joint;
  }
  require(forward != nullptr, "all operands are numbers");
  Builder& builder = forward->builder();
  std::vector<Tensor> tensors;
  unsigned shared = ~0U;
  for (const Term& operand : operands) {
    const double* number = std::get_if<double>(&operand.value_);
    const Tensor own = number == nullptr                   ? operand.tensor()
                       : is_float(dtype) || is_half(dtype) ? builder.constant(dtype, *number)
                                                           : builder.constant(dtype, static_cast<int64_t>(*number));
    shared &= broadcast_axes(tensors.emplace_back(broadcast(own, sizes)).layout);
  }
  for (Tensor& tensor : tensors) tensor = without_axes(tensor, shared);
  return {*forward, broadcast(builder.map(op, tensors, Order::kUnanimous), sizes)};
}

Term converted(const Term& term, DType dtype) {
  return term.with(term.forward_->builder().promote(term.tensor(), dtype, Order::kUnanimous));
}

Term widened(const Term& term) { return is_half(term.layout().dtype) ? converted(term, DType::kFloat32) : term; }

Term sum(const Term& term, unsigned axes) {
  if (axes == 0) return term;
  const Tensor total = term.forward_->builder().reduce(Op::kAdd, widened(term).tensor(), axes, Order::kUnanimous);
  return converted(term.with(total), term.layout().dtype);
}

Term divided(const Term& term, Size count) {
  return term / term.with(term.forward_->builder().size_as_tensor(term.layout().dtype, count));
}

}  // namespace legato::tensor

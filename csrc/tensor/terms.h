// The notation that derivatives are written in: arithmetic on terms, which adds nodes to the backward graph.
#pragma once

#include <variant>

#include "tensor/builder.h"

namespace legato::tensor {

// The forward graph, as the backward graph sees it.
class Forward {
 public:
  // The view as a tensor of the backward graph. `is_for_kernel` says that it must lie in memory, not in a loop's tile.
  virtual Tensor fetch(const View& view, bool is_for_kernel) = 0;
  virtual Builder& builder() = 0;
  virtual const Graph& graph() const = 0;

 protected:
  ~Forward() = default;
};

// A number, a tensor of the backward graph, or a view of the forward graph. A view is fetched when it is first computed
// with, so the forward pass keeps only what a derivative really uses.
class Term {
 public:
  Term(double number) : value_(number) {}  // NOLINT(google-explicit-constructor): a number is a term
  Term(Forward& forward, const Tensor& tensor) : forward_(&forward), value_(tensor) {}
  Term(Forward& forward, const View& view) : forward_(&forward), value_(&view) {}

  // These are not for numbers.
  const Layout& layout() const;
  Tensor tensor(bool is_for_kernel = false) const;
  Term with(const Tensor& tensor) const { return {*forward_, tensor}; }

  // An elementwise primitive. One of the operands must be no number.
  static Term map(Op op, std::initializer_list<Term> operands);
  friend Term converted(const Term& term, DType dtype);
  // Over the axes whose bits are set, which stay with a size of one.
  friend Term sum(const Term& term, unsigned axes);
  friend Term divided(const Term& term, Size count);

 private:
  Forward* forward_ = nullptr;
  std::variant<double, Tensor, const View*> value_;
};

inline Term operator-(const Term& a) { return Term::map(Op::kNeg, {a}); }
inline Term operator+(const Term& a, const Term& b) { return Term::map(Op::kAdd, {a, b}); }
inline Term operator-(const Term& a, const Term& b) { return Term::map(Op::kSub, {a, b}); }
inline Term operator*(const Term& a, const Term& b) { return Term::map(Op::kMul, {a, b}); }
inline Term operator/(const Term& a, const Term& b) { return Term::map(Op::kDiv, {a, b}); }
inline Term operator<(const Term& a, const Term& b) { return Term::map(Op::kLess, {a, b}); }
inline Term operator<=(const Term& a, const Term& b) { return Term::map(Op::kLessEqual, {a, b}); }
inline Term equal(const Term& a, const Term& b) { return Term::map(Op::kEqual, {a, b}); }
inline Term where(const Term& test, const Term& a, const Term& b) { return Term::map(Op::kWhere, {test, a, b}); }
inline Term exp(const Term& a) { return Term::map(Op::kExp, {a}); }
inline Term sqrt(const Term& a) { return Term::map(Op::kSqrt, {a}); }
inline Term sin(const Term& a) { return Term::map(Op::kSin, {a}); }
inline Term cos(const Term& a) { return Term::map(Op::kCos, {a}); }

// A half as float32.
Term widened(const Term& term);

// A bit for each axis along which the layout repeats one element.
unsigned broadcast_axes(const Layout& layout);

// The tensor with that axis in the reverse order.
Tensor flipped(Tensor tensor, int axis);

// One node, and the operand whose gradient is asked for.
struct Site {
  Term input(size_t index) const { return {forward, node.inputs[index]}; }
  Term result() const { return {forward, node.output}; }

  Forward& forward;
  const Node& node;
  size_t operand;
  Term gradient;  // of the result, with the sizes of the node's output; for a reduction, with those of its value
};

// The operand's gradient, with the operand's sizes or with sizes that broadcast to them. Throws Unsupported if the
// primitive has no derivative for it.
Term derivative(const Site& site);

// The derivatives of the primitives that slide a window.
Term of_convolution(const Site& site);
Term of_filter_gradient(const Site& site);
Term of_pool(const Site& site);

}  // namespace legato::tensor

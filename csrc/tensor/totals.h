// Adds up the gradient of one value from those of its views.
#pragma once

#include "tensor/terms.h"

namespace legato::tensor {

// Whether two views of one value are known to share no element.
bool are_disjoint(const View& a, const View& b);

// The tensor's elements, which belong to those of `from`, rearranged to belong to those of `to`. The two layouts reach
// the same elements of one value, each once.
Tensor rearranged(Builder& builder, const Tensor& tensor, const Layout& from, const Layout& to);

// A new tensor with the very strides of the layout, which may have gaps.
Tensor laid_out_as(Builder& builder, const Layout& layout);

// The gradient of a view that covers the value is kept as it is, and never copied for the sake of its layout. Those of
// smaller views are collected in one tensor that is laid out as the value is.
class Total {
 public:
  Total(Forward& forward, const Layout& layout) : forward_(forward), layout_(layout) {}

  // Each view must be announced before any gradient is added.
  void expect(const View& view);
  // The gradient has the view's sizes, or sizes that broadcast to them.
  void add(View view, Term gradient);
  // It has the value's sizes.
  void add_whole(const Tensor& gradient);
  // It is laid out as the value is, and nothing else will read it.
  void take_over(const Tensor& gradient);

  bool is_empty() const { return !whole_ && !collected_; }
  // These end the adding. The first has any strides, and the second those of the value.
  Tensor in_any_layout();
  Tensor laid_out();
  // As `laid_out`, and it may be written to.
  Tensor own_copy();

 private:
  void start_collecting();

  Forward& forward_;
  Layout layout_;
  std::vector<View> parts_;  // the expected views that do not cover the value
  OptionalTensor whole_;
  OptionalTensor collected_;
  bool parts_are_disjoint_ = false;
};

}  // namespace legato::tensor

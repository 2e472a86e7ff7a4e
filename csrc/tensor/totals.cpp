#include "tensor/totals.h"

#include <utility>

namespace legato::tensor {
namespace {

// Each element once, with no negative stride.
View normalized(View view) {
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (view.strides[axis].identity() == 0) view.sizes[axis] = 1;
    if (view.strides[axis] >= 0) continue;
    view.offset += (view.sizes[axis] - 1) * view.strides[axis];
    view.strides[axis] = -view.strides[axis];
  }
  return view;
}

// The axes that are longer than one, the slowest first.
FixedDims axes_in_memory(const Layout& layout) {
  FixedDims axes;
  for (int axis = 0; axis < layout.rank(); ++axis) {
    if (layout.sizes[axis] == 1) continue;
    int place = axes.rank();
    while (place > 0 && layout.strides[axes[place - 1]] < layout.strides[axis]) --place;
    axes.insert(place, axis);
  }
  return axes;
}

// The remainders of the view's offsets by the period, if they are one run that does not wrap round.
std::optional<Span> remainders_of(const View& view, Size period) {
  Span span{view.offset % period, view.offset % period};
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (view.strides[axis] % period != 0) span.high += (view.sizes[axis] - 1) * view.strides[axis];
  }
  return span.high < period ? std::optional(span) : std::nullopt;
}

Size last_offset(const View& view) { return view.offset + span_of(view).high; }

bool are_all_disjoint(std::vector<View>& views) {
  constexpr size_t kMostNeighbours = 64;
  std::ranges::sort(views, {}, [](const View& view) { return view.offset.hint(); });
  for (size_t i = 0; i < views.size(); ++i) {
    if (i > 0 && views[i].offset < views[i - 1].offset) return false;  // so that the order is a condition
    for (size_t j = i + 1; j < views.size() && views[j].offset <= last_offset(views[i]); ++j) {
      if (j > i + kMostNeighbours || !are_disjoint(views[i], views[j])) return false;
    }
  }
  return true;
}

}  // namespace

bool are_disjoint(const View& a, const View& b) {
  const View first = normalized(a);
  const View second = normalized(b);
  if (last_offset(first) < second.offset || last_offset(second) < first.offset) return true;
  return std::ranges::any_of(first.strides, [&](Size period) {
    if (period <= 1) return false;
    const std::optional<Span> one = remainders_of(first, period);
    const std::optional<Span> other = remainders_of(second, period);
    return one && other && (one->high < other->low || other->high < one->low);
  });
}

Tensor rearranged(Builder& builder, const Tensor& tensor, const Layout& from, const Layout& to) {
  const FixedLayout old_hints = hints_of(from);
  if (same_strides(old_hints, hints_of(to)) && same_strides(from, to)) return tensor;
  Tensor ordered = tensor.with_layout({tensor.layout.dtype});
  for (const int64_t axis : axes_in_memory(from)) {
    ordered.layout.sizes.push_back(tensor.layout.sizes[axis]);
    ordered.layout.strides.push_back(tensor.layout.strides[axis]);
  }
  const FixedDims axes = axes_in_memory(to);
  Dims sizes;
  for (const int64_t axis : axes) sizes.push_back(to.sizes[axis]);
  if (!reshaped(ordered.layout, sizes)) ordered = builder.in_row_major(ordered);
  const Dims strides = reshaped(ordered.layout, sizes)->strides;
  Layout result = row_major(tensor.layout.dtype, to.sizes);
  for (int i = 0; i < axes.rank(); ++i) result.strides[axes[i]] = strides[i];
  return ordered.with_layout(result);
}

Tensor laid_out_as(Builder& builder, const Layout& layout) {
  if (is_dense(layout)) return builder.empty(layout);
  return builder.empty(row_major(layout.dtype, {span_of(layout).count()})).with_layout(layout);
}

void Total::expect(const View& view) {
  const View part = normalized(view);
  if (part.count() != layout_.count()) parts_.push_back(part);
}

void Total::add(View view, Term gradient) {
  Builder& builder = forward_.builder();
  const std::optional<Layout> full = broadcast_to(gradient.layout(), view.sizes);
  require(full.has_value(), "a gradient does not fit its operand");
  Tensor own = sum(gradient.with(gradient.tensor().with_layout(*full)), broadcast_axes(view)).tensor();
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (view.strides[axis] < 0) own = flipped(own, axis);
  }
  view = normalized(view);
  require(!may_overlap_itself(view), "an operand overlaps itself");
  if (view.count() == layout_.count()) return add_whole(rearranged(builder, own, view, layout_));
  if (!collected_) start_collecting();
  const Tensor place = builder.view(*collected_, view.sizes, view.strides, view.offset);
  builder.assign(place, parts_are_disjoint_ ? own : (gradient.with(place) + gradient.with(own)).tensor());
}

// Parts that tile the value are simply written to their places.
void Total::start_collecting() {
  Builder& builder = forward_.builder();
  collected_ = laid_out_as(builder, layout_);
  parts_are_disjoint_ = are_all_disjoint(parts_);
  Size covered;
  for (const View& part : parts_) covered += part.count();
  if (!parts_are_disjoint_ || covered != layout_.count())
    builder.assign(*collected_, builder.constant(layout_.dtype, 0.0));
}

void Total::add_whole(const Tensor& gradient) {
  whole_ = whole_ ? (Term(forward_, *whole_) + Term(forward_, gradient)).tensor() : gradient;
}

void Total::take_over(const Tensor& gradient) {
  if (collected_) return add_whole(gradient);
  collected_ = gradient;
}

Tensor Total::in_any_layout() {
  if (collected_) add_whole(*std::exchange(collected_, std::nullopt));
  return *whole_;
}

Tensor Total::laid_out() {
  const Tensor gradient = in_any_layout();
  return same_strides(gradient.layout, layout_) ? gradient.with_layout(layout_) : own_copy();
}

Tensor Total::own_copy() {
  if (collected_ && !whole_) return *collected_;
  const Tensor copy = laid_out_as(forward_.builder(), layout_);
  forward_.builder().assign(copy, in_any_layout());
  return copy;
}

}  // namespace legato::tensor

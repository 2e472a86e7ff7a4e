#include "tensor/layout.h"

#include <functional>

namespace legato::tensor {
namespace {

template <class To, class From, class Convert>
BasicLayout<To> convert(const BasicLayout<From>& layout, const Convert& number) {
  BasicLayout<To> result{layout.dtype};
  for (const From size : layout.sizes) result.sizes.push_back(number(size));
  for (const From stride : layout.strides) result.strides.push_back(number(stride));
  return result;
}

// The axes longer than one, by ascending stride.
FixedDims axes_by_stride(const Layout& layout) {
  FixedDims axes;
  for (int axis = 0; axis < layout.rank(); ++axis) {
    if (layout.sizes[axis] == 1) continue;
    int at = axes.rank();
    while (at > 0 && abs(layout.strides[axes[at - 1]]) > abs(layout.strides[axis])) --at;
    axes.insert(at, axis);
  }
  return axes;
}

enum class Verdict : uint8_t { kKeep, kSwap, kUndecided };

// Whether `inner` should stay the faster of two axes.
Verdict compare_axes(Order order, int64_t inner, int64_t outer, const Dims& sizes, std::span<const Layout> operands) {
  Verdict verdict = Verdict::kUndecided;
  for (const Layout& operand : operands) {
    const Size inner_stride = abs(operand.strides[inner]);
    const Size outer_stride = abs(operand.strides[outer]);
    if (inner_stride == 0 || outer_stride == 0) continue;
    if (order == Order::kUnanimous) {
      if (sizes[inner] == 1 || sizes[outer] == 1) continue;
      if (inner_stride <= outer_stride) return Verdict::kKeep;
      verdict = Verdict::kSwap;
    } else if (inner_stride != outer_stride) {
      return inner_stride < outer_stride ? Verdict::kKeep : Verdict::kSwap;
    } else if (sizes[inner] > sizes[outer]) {
      return Verdict::kSwap;
    }
  }
  return verdict;
}

Dims sorted_strides(Order order, const Dims& sizes, std::span<const Layout> operands) {
  const int rank = sizes.rank();
  FixedDims axes;  // the fastest first
  for (int axis = rank; axis-- > 0;) axes.push_back(axis);

  // An insertion sort, since the comparison is not transitive and the frameworks' results depend on the very steps.
  for (int next = 1; next < rank && order != Order::kRowMajor; ++next) {
    int place = next;
    for (int other = next - 1; other >= 0; --other) {
      const int64_t moving = axes[order == Order::kFirstOperand ? place : next];
      const Verdict verdict = compare_axes(order, axes[other], moving, sizes, operands);
      if (verdict == Verdict::kKeep) break;
      if (verdict == Verdict::kUndecided) continue;
      if (order == Order::kFirstOperand) std::swap(axes[other], axes[place]);
      place = other;
    }
    if (order == Order::kUnanimous) {
      const int64_t moving = axes[next];
      axes.erase(next);
      axes.insert(place, moving);
    }
  }

  Dims strides = sizes;
  Size stride = 1;
  for (const int64_t axis : axes) {
    strides[axis] = stride;
    stride *= sizes[axis];
  }
  return strides;
}

}  // namespace

FixedLayout fix(const Layout& layout, const Bindings& bindings) { return convert<int64_t>(layout, bindings); }

FixedLayout hints_of(const Layout& layout) { return convert<int64_t>(layout, std::mem_fn(&Size::hint)); }

Layout constant_layout(const FixedLayout& layout) { return convert<Size>(layout, std::identity()); }

bool is_constant(const Layout& layout) {
  return std::ranges::all_of(layout.sizes, &Size::is_constant) &&
         std::ranges::all_of(layout.strides, &Size::is_constant);
}

bool is_row_major(const Layout& layout) {
  Size stride = 1;
  for (int axis = layout.rank(); axis-- > 0;) {
    if (layout.sizes[axis] != 1 && layout.strides[axis] != stride) return false;
    stride *= layout.sizes[axis];
  }
  return true;
}

bool is_dense(const Layout& layout) {
  Size stride = 1;
  for (const int64_t axis : axes_by_stride(layout)) {
    if (layout.strides[axis] != stride) return false;
    stride *= layout.sizes[axis];
  }
  return true;
}

bool can_be_allocated(const Layout& layout) {
  return is_dense(layout) && std::ranges::none_of(layout.strides, [](Size stride) { return stride < 0; });
}

bool may_overlap_itself(const Layout& layout) {
  Size reach = 0;
  for (const int64_t axis : axes_by_stride(layout)) {
    if (abs(layout.strides[axis]) <= reach) return true;
    reach += abs(layout.strides[axis]) * (layout.sizes[axis] - 1);
  }
  return false;
}

Dims result_strides(Order order, const Dims& sizes, std::span<const Layout> operands) {
  return sorted_strides(std::ranges::all_of(operands, is_row_major) ? Order::kRowMajor : order, sizes, operands);
}

Dims map_strides(Order order, const Dims& sizes, std::span<const Layout> operands, bool broadcasts) {
  if (order != Order::kFirstOperand) return result_strides(order, sizes, operands);
  if (broadcasts) return sorted_strides(order, sizes, operands);
  const auto all_lie_as = [&](const Dims& strides) {
    return std::ranges::all_of(
        operands, [&](const Layout& operand) { return same_strides(operand, Layout{DType::kOther, sizes, strides}); });
  };
  if (std::ranges::all_of(operands, is_row_major)) return row_major(DType::kOther, sizes).strides;
  if (sizes.rank() == 4) {
    const Dims channels_last{sizes[1] * sizes[2] * sizes[3], 1, sizes[1] * sizes[3], sizes[1]};
    if (all_lie_as(channels_last)) return channels_last;
  }
  const Dims& first = operands[0].strides;
  const bool agree = std::ranges::all_of(operands, [&](const Layout& operand) { return operand.strides == first; });
  return agree && can_be_allocated(operands[0]) ? first : sorted_strides(order, sizes, operands);
}

std::optional<Dims> broadcast_sizes(const Dims& left, const Dims& right) {
  if (left.rank() < right.rank()) return broadcast_sizes(right, left);
  Dims sizes = left;
  for (int axis = 0; axis < right.rank(); ++axis) {
    Size& size = sizes[axis + left.rank() - right.rank()];
    if (size == 1) size = right[axis];
    if (right[axis] != 1 && size != right[axis]) return std::nullopt;
  }
  return sizes;
}

std::optional<Layout> broadcast_to(const Layout& layout, const Dims& sizes) {
  const int added = sizes.rank() - layout.rank();
  if (added < 0) return std::nullopt;
  Layout result{layout.dtype, sizes, Dims(sizes.rank(), 0)};
  for (int axis = 0; axis < layout.rank(); ++axis) {
    if (layout.sizes[axis] == sizes[axis + added]) {
      result.strides[axis + added] = layout.strides[axis];
    } else if (layout.sizes[axis] != 1) {
      return std::nullopt;
    }
  }
  return result;
}

std::optional<Layout> reshaped(const Layout& layout, const Dims& sizes) {
  if (layout.count() != sizes.product()) return std::nullopt;
  Layout result{layout.dtype, sizes, sizes};
  // Walks both from the last axis. `left` elements of the present evenly spaced run are not yet given to a new axis.
  int old_axis = layout.rank() - 1;
  Size left = 1;
  Size stride = old_axis >= 0 ? layout.strides[old_axis] : 1;
  for (int axis = sizes.rank(); axis-- > 0;) {
    while (left % sizes[axis] != 0) {
      if (old_axis < 0) return std::nullopt;
      if (layout.sizes[old_axis] != 1) {
        if (left == 1) stride = layout.strides[old_axis];
        if (layout.strides[old_axis] != stride * left) return std::nullopt;
        left *= layout.sizes[old_axis];
      }
      --old_axis;
    }
    result.strides[axis] = stride;
    stride *= sizes[axis];
    left /= sizes[axis];
  }
  return result;
}

Dims without_last(Dims dims, int count) {
  for (int i = 0; i < count; ++i) dims.erase(dims.rank() - 1);
  return dims;
}

}  // namespace legato::tensor

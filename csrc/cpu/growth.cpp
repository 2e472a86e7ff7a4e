#include "cpu/growth.h"

#include <bit>

#include "cpu/aligned_memory.h"

namespace legato::cpu {
namespace {

// The kernels that take any distance between the rows of an operand.
bool takes_any_pitch(const Node& node) { return is_loop(node) || node.op == Op::kMatmul || node.op == Op::kAttention; }

// By the expressions alone, so that it adds no condition.
bool are_identical(const Layout& a, const Layout& b) {
  for (int axis = 0; axis < a.rank() && a.rank() == b.rank(); ++axis) {
    const bool is_unit = a.sizes[axis].identity() == 1;
    if (a.sizes[axis].identity() != b.sizes[axis].identity() ||
        (!is_unit && a.strides[axis].identity() != b.strides[axis].identity()))
      return false;
  }
  return a.rank() == b.rank();
}

// A step without such a view is compiled once, for all sizes.
bool varies(const View& view) {
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (view.sizes[axis].identity() != 1 && !(view.sizes[axis].is_constant() && view.strides[axis].is_constant()))
      return true;
  }
  return !view.offset.is_constant();
}

std::optional<Growth> growth_by(const Node& copy, const BufferGraph& graph) {
  if (!is_plain_copy(copy) || !(is_float(copy.output.dtype) || is_half(copy.output.dtype))) return std::nullopt;
  const View& from = copy.inputs[0];
  const View& to = copy.output;
  const Buffer& source = graph.buffers[from.value];
  const Buffer& target = graph.buffers[to.value];
  if (!source.is_input || target.is_input || target.home != Buffer::Home::kArgument) return std::nullopt;

  const Layout& old = graph.values[from.value].layout;
  const Layout& grown = graph.values[to.value].layout;
  if (from.offset.identity() != 0 || to.offset.identity() != 0 || old.rank() != grown.rank() ||
      !are_identical(from, old) || !are_identical(old, row_major(old.dtype, old.sizes)) ||
      !are_identical(grown, row_major(old.dtype, grown.sizes)) ||
      !are_identical(to, Layout{old.dtype, old.sizes, grown.strides}))
    return std::nullopt;

  const auto differs = [&](int axis) { return old.sizes[axis].identity() != grown.sizes[axis].identity(); };
  Growth growth{from.value, to.value, source.index, target.index, 1, 1, 1};
  int axis = 0;
  for (; axis < old.rank() && !differs(axis); ++axis) growth.rows *= old.sizes[axis];
  if (axis == old.rank() || old.sizes[axis].is_constant()) return std::nullopt;
  for (const int first = axis; axis < old.rank(); ++axis) {
    if (axis != first && differs(axis)) return std::nullopt;
    growth.old_row *= old.sizes[axis];
    growth.row *= grown.sizes[axis];
  }
  return growth;
}

bool spread_rows(FixedView& view, const FixedGrowth& growth, int64_t first_allowed) {
  const int64_t pitch = growth.pitch();
  const int64_t first = view.offset % growth.row;
  int64_t last = first;
  view.offset = view.offset / growth.row * pitch + first;
  for (int axis = 0; axis < view.rank(); ++axis) {
    int64_t& stride = view.strides[axis];
    if (stride % growth.row == 0) {
      stride = stride / growth.row * pitch;
    } else if (view.sizes[axis] > 1) {
      if (stride < 0) return false;
      last += (view.sizes[axis] - 1) * stride;
    }
  }
  return first >= first_allowed && last < growth.row;
}

}  // namespace

int64_t FixedGrowth::pitch() const {
  constexpr int64_t kAlignedElements = 32;
  const auto step = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(row)) / 4);
  return round_up(row, std::max(step, kAlignedElements));
}

FixedGrowth fix(const Growth& growth, const Bindings& bindings) {
  return {{growth.source, growth.target, growth.source_argument, growth.target_argument, bindings(growth.rows),
           bindings(growth.old_row), bindings(growth.row)}};
}

std::vector<Growth> find_growths(const BufferGraph& graph) {
  struct Uses {
    int count = 0;
    bool can_be_spread = true;
  };
  std::vector<Uses> uses(graph.buffers.size());
  std::vector<Growth> growths;
  for (const Node& node : graph.nodes) {
    if (uses[node.output.value].count == 0) {
      if (const std::optional<Growth> growth = growth_by(node, graph)) growths.push_back(*growth);
    }
    const auto note = [&](const View& view, bool takes_pitch) {
      ++uses[view.value].count;
      uses[view.value].can_be_spread &= takes_pitch && varies(view);
    };
    note(node.output, is_loop(node));
    for (const View& input : node.inputs) {
      if (input) note(input, takes_any_pitch(node));
    }
  }
  std::erase_if(growths,
                [&](const Growth& one) { return uses[one.source].count > 1 || !uses[one.target].can_be_spread; });
  std::ranges::sort(growths, {}, &Growth::target);
  return growths;
}

bool make_room(std::vector<FixedNode>& nodes, std::span<const FixedGrowth> growths) {
  const auto growth_of = [&](const FixedView& view) {
    const auto found = std::ranges::lower_bound(growths, view.buffer, {}, &FixedGrowth::target);
    return found != growths.end() && found->target == view.buffer ? &*found : nullptr;
  };
  std::erase_if(nodes, [&](const FixedNode& node) {
    const FixedGrowth* growth = growth_of(node.output);
    return growth != nullptr && node.op == Op::kCopy && node.inputs[0].buffer == growth->source;
  });
  for (FixedNode& node : nodes) {
    const FixedGrowth* written = growth_of(node.output);
    if (written != nullptr && !spread_rows(node.output, *written, written->old_row)) return false;
    for (FixedView& input : node.inputs) {
      if (const FixedGrowth* read = growth_of(input); read != nullptr && !spread_rows(input, *read, 0)) return false;
    }
  }
  return true;
}

}  // namespace legato::cpu

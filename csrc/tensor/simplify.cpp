// The passes that make a graph smaller or cheaper without fusing nodes.
#include <unordered_map>

#include "base/hash.h"
#include "tensor/passes.h"
#include "tensor/uses.h"

namespace legato::tensor {
namespace {

uint64_t hash_of(const Node& node) {
  uint64_t hash = mix(static_cast<uint64_t>(node.op), static_cast<uint64_t>(node.attributes.combiner));
  for (const View& input : node.inputs) hash = mix(mix(hash, input.value), input.offset.identity());
  return mix(hash, node.output.count().identity());
}

bool computes_the_same(const Node& a, const Node& b) {
  return a.op == b.op && a.attributes == b.attributes && a.inputs == b.inputs &&
         static_cast<const Layout&>(a.output) == b.output;
}

// The axis of the dense `whole` that an axis of a view of it runs along, or -1.
int axis_in(const Layout& whole, const View& view, int axis) {
  for (int other = 0; other < whole.rank(); ++other) {
    if (whole.strides[other] == view.strides[axis] && whole.sizes[other] == view.sizes[axis]) return other;
  }
  return -1;
}

// Whether the view only reorders and broadcasts the axes of `whole`.
bool keeps_axes(const Layout& whole, const View& view) {
  unsigned taken = 0;
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (view.sizes[axis] == 1 || view.strides[axis] == 0) continue;
    const int same = axis_in(whole, view, axis);
    if (same < 0 || (taken >> same & 1U) != 0) return false;
    taken |= 1U << same;
  }
  return view.offset == 0;
}

// For each value: its node's output, if only loops read it and they can do so in any layout. Otherwise null.
std::vector<const View*> movable_values(const Graph& graph) {
  const Uses uses(graph);
  std::vector<const View*> outputs(graph.values.size());
  for (const Node& node : graph.nodes) {
    for (const View& input : node.inputs) {
      const View* whole = input ? outputs[input.value] : nullptr;
      if (whole != nullptr && !(is_loop(node) && keeps_axes(*whole, input))) outputs[input.value] = nullptr;
    }
    if (is_elementwise(node.op) && uses.is_temporary(node.output)) outputs[node.output.value] = &node.output;
  }
  return outputs;
}

// For an operand that a kernel takes with any strides but along one axis, that axis. Otherwise -1.
int adjacent_axis(const Node& reader, int64_t operand) {
  if (reader.op == Op::kAttention && operand < 3) return 3;
  return reader.attributes.channels_last && operand == 0 ? 1 : -1;
}

// Lets a copy, or such a kernel, read what a copy in another layout was made from.
void read_through(const Node& reader, View& input, const Node& copy) {
  const int adjacent = adjacent_axis(reader, &input - reader.inputs.data());
  if ((adjacent < 0 && !is_plain_copy(reader)) || !keeps_axes(copy.output, input)) return;
  View through = input;
  through.value = copy.inputs[0].value;
  through.offset = copy.inputs[0].offset;
  for (int axis = 0; axis < input.rank(); ++axis) {
    if (input.sizes[axis] == 1 || input.strides[axis] == 0) continue;
    through.strides[axis] = copy.inputs[0].strides[axis_in(copy.output, input, axis)];
  }
  if (adjacent < 0 || through.strides[adjacent] == 1) input = through;
}

bool has_window(const Node& node) { return has_trait(node.op, kSlidesWindow); }

}  // namespace

void drop_gradient_notes(Graph& graph, const PassOptions& /*options*/) {
  for (Node& node : graph.nodes) {
    for (View& input : node.inputs) input.is_detached = false;
    node.output.is_detached = false;
    node.attributes.ties = Attributes().ties;
    if (node.op == Op::kGather) node.attributes.frozen_row = Attributes().frozen_row;
  }
}

// A write to an input is never dead, since the input's last value is a result, and each write needs its base.
void remove_dead_nodes(Graph& graph, const PassOptions& options) {
  std::vector<bool> needed(graph.values.size());
  for (const Graph::Result& result : graph.results) needed[result.value] = true;
  std::vector<bool> dead(graph.nodes.size());
  for (size_t i = graph.nodes.size(); i-- > 0;) {
    const Node& node = graph.nodes[i];
    const bool may_raise = options.float_errors && !is_plain_copy(node) && !node.inputs.empty() &&
                           (is_float(node.inputs[0].dtype) || is_half(node.inputs[0].dtype));
    dead[i] = !needed[node.output.value] && !may_give_up(node) && !may_raise;
    if (dead[i]) continue;
    if (node.base != kNoValue) needed[node.base] = true;
    for (const View& input : node.inputs) {
      if (input) needed[input.value] = true;
    }
  }
  erase_nodes(graph, dead);
}

void forward_copies(Graph& graph, const PassOptions& /*options*/) {
  const Uses uses(graph);
  std::vector<const View*> originals(graph.values.size());
  std::vector<const Node*> rearrangers(graph.values.size());
  for (Node& node : graph.nodes) {
    for (View& input : node.inputs) {
      if (input && rearrangers[input.value] != nullptr) read_through(node, input, *rearrangers[input.value]);
      const View* original = input ? originals[input.value] : nullptr;
      if (original == nullptr) continue;
      // Another thread may change an input, so its copy must stay if any element is read twice.
      if (uses.is_in_input(original->value) && !(uses.is_link(input) && is_loop(node) && !may_overlap_itself(input)))
        continue;
      input.value = original->value;
      input.offset += original->offset;
    }
    if (!is_plain_copy(node) || !uses.is_temporary(node.output) || !uses.is_final(node.inputs[0])) continue;
    if (same_strides(node.output, node.inputs[0])) {
      originals[node.output.value] = node.inputs.data();
    } else if (uses.is_link(node.output) && !uses.is_in_input(node.inputs[0].value)) {
      rearrangers[node.output.value] = &node;
    }
  }
}

void merge_repeated_nodes(Graph& graph, const PassOptions& /*options*/) {
  const Uses uses(graph);
  std::vector<ValueId> earlier(graph.values.size(), kNoValue);
  std::vector<bool> repeated(graph.nodes.size());
  std::unordered_map<uint64_t, const Node*> seen(graph.nodes.size());
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    Node& node = graph.nodes[i];
    for (View& input : node.inputs) {
      if (input && earlier[input.value] != kNoValue) input.value = earlier[input.value];
    }
    // Two inputs may share memory only if neither is written, so equal values mean equal elements.
    if (node.base != kNoValue || !uses.is_final(node.output)) continue;
    const auto [first, is_new] = seen.try_emplace(hash_of(node), &node);
    if (is_new || !uses.is_temporary(node.output) || !computes_the_same(*first->second, node)) continue;
    earlier[node.output.value] = first->second->output.value;
    repeated[i] = true;
  }
  erase_nodes(graph, repeated);
}

void hoist_scalars(Graph& graph, const PassOptions& /*options*/) {
  const Uses uses(graph);
  if (std::ranges::none_of(graph.results, [&](const Graph::Result& result) { return uses.is_in_input(result.value); }))
    return;
  std::vector<bool> is_early;
  is_early.reserve(graph.values.size());
  for (const Value& value : graph.values)
    is_early.push_back(value.origin != Value::Origin::kNode && value.layout.rank() == 0);
  const auto is_ready = [&](const View& input) { return is_early[input.value] && uses.is_final(input); };
  for (const Node& node : graph.nodes) {
    is_early[node.output.value] = is_elementwise(node.op) && node.output.rank() == 0 &&
                                  uses.is_temporary(node.output) && std::ranges::all_of(node.inputs, is_ready);
  }
  std::ranges::stable_partition(graph.nodes, [&](const Node& node) -> bool { return is_early[node.output.value]; });
}

void flag_nans_in_sums(Graph& graph, const PassOptions& options) {
  const auto is_sum = [](const Node& node) {
    return node.op == Op::kMatmul ||
           (node.op == Op::kReduce && node.attributes.combiner == Op::kAdd && is_float(node.output.dtype));
  };
  if (!options.float_errors || std::ranges::none_of(graph.nodes, is_sum)) return;
  std::vector<Node> nodes;
  for (Node& node : graph.nodes) {
    if (!is_sum(nodes.emplace_back(std::move(node)))) continue;
    const View& output = nodes.back().output;
    const View sums{row_major(output.dtype, {span_of(output).count()}), output.value, false, output.offset};
    const auto add_map = [&](Op op, std::vector<View> inputs) {
      return nodes.emplace_back(Node{op, {sums, graph.add_value({.layout = sums})}, std::move(inputs)}).output;
    };
    const View tested = nodes.back().op == Op::kMatmul ? add_map(Op::kSub, {sums, sums}) : sums;
    add_map(Op::kRectify, {tested});  // an ordered comparison, which NaN is invalid for
  }
  graph.nodes = std::move(nodes);
}

void keep_channels_first(Graph& graph, const PassOptions& /*options*/) {
  if (std::ranges::none_of(graph.nodes, has_window)) return;
  const std::vector<const View*> movable = movable_values(graph);
  std::vector<bool> leads(graph.values.size());
  std::unordered_map<ValueId, Layout> old_layouts;
  for (Node& node : graph.nodes) {
    const View* leader = nullptr;
    for (View& input : node.inputs) {
      if (const auto old = old_layouts.find(input.value); old != old_layouts.end()) {
        for (int axis = 0; axis < input.rank(); ++axis) {
          const int same = axis_in(old->second, input, axis);
          if (same >= 0) input.strides[axis] = movable[input.value]->strides[same];
        }
      }
      // The latest leads, so that a residual stream takes the layout of the products that are added to it.
      if (input && leads[input.value] && (leader == nullptr || input.value > leader->value) && is_dense(input))
        leader = &input;
    }
    View& output = node.output;
    leads[output.value] = has_window(node) || node.op == Op::kMatmul;
    if (leader == nullptr || movable[output.value] == nullptr) continue;
    leads[output.value] = true;
    if (same_strides(output, *leader)) continue;
    old_layouts.emplace(output.value, output);
    output.strides = leader->strides;
    graph.values[output.value].layout = output;
  }
}

}  // namespace legato::tensor

#include "native/simplify.h"

#include <unordered_map>

#include "base/hash.h"
#include "native/uses.h"

namespace legato::native {
namespace {

uint64_t hash_of(const Node& node) {
  uint64_t hash = mix(static_cast<uint64_t>(node.kind), static_cast<uint64_t>(node.op));
  for (const View& input : node.inputs) hash = mix(mix(hash, input.buffer), input.offset);
  return mix(hash, node.output.count());
}

bool computes_the_same(const Node& a, const Node& b) {
  return a.kind == b.kind && a.op == b.op && static_cast<const Layout&>(a.output) == b.output && a.inputs == b.inputs &&
         a.attributes == b.attributes;
}

// The axis of the dense `whole` that an axis of a view of it runs along, or -1.
int axis_in(const Layout& whole, const View& view, int axis) {
  for (int other = 0; other < whole.rank(); ++other) {
    if (whole.sizes[other] == view.sizes[axis] && whole.strides[other] == view.strides[axis]) return other;
  }
  return -1;
}

// Whether the view only reorders and broadcasts the axes of `whole`.
bool keeps_axes(const Layout& whole, const View& view) {
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (view.sizes[axis] != 1 && view.strides[axis] != 0 && axis_in(whole, view, axis) < 0) return false;
  }
  return view.offset == 0;
}

// For each buffer: its one writer's view, if only loops read it and they can do so in any layout. Otherwise null.
std::vector<const View*> movable_buffers(const NodeGraph& graph) {
  const Uses uses(graph);
  std::vector<const View*> wholes(graph.buffers.size());
  for (const Node& node : graph.nodes) {
    for (const View& input : node.inputs) {
      const View* whole = input ? wholes[input.buffer] : nullptr;
      if (whole != nullptr && !(is_loop(node) && keeps_axes(*whole, input))) wholes[input.buffer] = nullptr;
    }
    const View& output = node.output;
    if (node.kind == Kind::kMap && uses.is_temporary(output) && uses.is_written_once(output) &&
        uses.covers_buffer(output)) {
      wholes[output.buffer] = &output;
    }
  }
  return wholes;
}

bool has_window(const Node& node) { return node.kind == Kind::kConvolution || node.kind == Kind::kPool; }

}  // namespace

void remove_dead_nodes(NodeGraph& graph, bool keep_float_errors) {
  std::vector<bool> needed(graph.buffers.size());
  std::vector<bool> dead(graph.nodes.size());
  for (size_t i = graph.nodes.size(); i-- > 0;) {
    const Node& node = graph.nodes[i];
    const bool may_raise = keep_float_errors && !is_plain_copy(node) && !node.inputs.empty() &&
                           (is_float(node.inputs[0].dtype) || is_half(node.inputs[0].dtype));
    const bool is_temporary = graph.buffers[node.output.buffer].home == Buffer::Home::kTemporary;
    dead[i] = is_temporary && !needed[node.output.buffer] && !may_give_up(node) && !may_raise;
    for (const View& input : node.inputs) {
      if (input && !dead[i]) needed[input.buffer] = true;
    }
  }
  erase_nodes(graph, dead);
}

void forward_copies(NodeGraph& graph) {
  const Uses uses(graph);
  std::vector<const View*> originals(graph.buffers.size());
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    Node& node = graph.nodes[i];
    for (View& input : node.inputs) {
      const View* original = input ? originals[input.buffer] : nullptr;
      if (original == nullptr) continue;
      // Another thread may change an input, so its copy must stay if any element is read twice.
      const bool is_read_once = uses.is_link(input) && is_loop(node) && !may_overlap_itself(input);
      if (graph.buffers[original->buffer].is_input && !is_read_once) continue;
      input.buffer = original->buffer;
      input.offset += original->offset;
    }
    const View& copy = node.output;
    if (is_plain_copy(node) && uses.is_temporary(copy) && uses.is_written_once(copy) && uses.covers_buffer(copy) &&
        same_strides(copy, node.inputs[0]) && uses.is_final_after(node.inputs[0], i)) {
      originals[copy.buffer] = node.inputs.data();
    }
  }
}

void merge_repeated_nodes(NodeGraph& graph) {
  const Uses uses(graph);
  std::vector<int32_t> earlier(graph.buffers.size(), kNoBuffer);
  std::vector<bool> repeated(graph.nodes.size());
  std::unordered_map<uint64_t, const Node*> seen(graph.nodes.size());
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    Node& node = graph.nodes[i];
    for (View& input : node.inputs) {
      if (input && earlier[input.buffer] != kNoBuffer) input.buffer = earlier[input.buffer];
    }
    const View& output = node.output;
    const bool is_whole = node.kind != Kind::kMap || uses.covers_buffer(output);
    if (!is_whole || !uses.is_written_once(output) || !uses.are_final_after(node.inputs, i)) continue;
    const auto [first, is_new] = seen.try_emplace(hash_of(node), &node);
    if (is_new || !uses.is_temporary(output) || !computes_the_same(*first->second, node)) continue;
    earlier[output.buffer] = first->second->output.buffer;
    repeated[i] = true;
  }
  erase_nodes(graph, repeated);
}

void flag_nans_in_sums(NodeGraph& graph) {
  const auto is_sum = [](const Node& node) {
    return node.kind == Kind::kMatmul ||
           (node.kind == Kind::kReduce && node.op == Op::kAdd && is_float(node.output.dtype));
  };
  if (std::ranges::none_of(graph.nodes, is_sum)) return;
  std::vector<Node> nodes;
  for (Node& node : graph.nodes) {
    if (!is_sum(nodes.emplace_back(std::move(node)))) continue;
    const View& output = nodes.back().output;
    const View sums{row_major(output.dtype, {span_of(output).high + 1}), output.buffer, output.offset};
    const auto add_map = [&](Op op, std::vector<View> inputs) {
      graph.buffers.push_back({.bytes = sums.count() * size_of(sums.dtype)});
      const View result{sums, static_cast<int32_t>(graph.buffers.size() - 1)};
      return nodes.emplace_back(Node{Kind::kMap, op, result, std::move(inputs)}).output;
    };
    const View tested = nodes.back().kind == Kind::kMatmul ? add_map(Op::kSub, {sums, sums}) : sums;
    add_map(Op::kRectify, {tested});  // an ordered comparison, which NaN is invalid for
  }
  graph.nodes = std::move(nodes);
}

void keep_channels_first(NodeGraph& graph) {
  if (std::ranges::none_of(graph.nodes, has_window)) return;
  const std::vector<const View*> wholes = movable_buffers(graph);
  std::vector<bool> leads(graph.buffers.size());
  std::unordered_map<int32_t, Layout> old_layouts;
  for (Node& node : graph.nodes) {
    const View* leader = nullptr;
    for (View& input : node.inputs) {
      if (const auto old = old_layouts.find(input.buffer); old != old_layouts.end()) {
        for (int axis = 0; axis < input.rank(); ++axis) {
          const int same = axis_in(old->second, input, axis);
          if (same >= 0) input.strides[axis] = wholes[input.buffer]->strides[same];
        }
      }
      if (input && leader == nullptr && leads[input.buffer] && is_dense(input)) leader = &input;
    }
    View& output = node.output;
    leads[output.buffer] = has_window(node);
    if (leader == nullptr || wholes[output.buffer] == nullptr) continue;
    leads[output.buffer] = true;
    if (same_strides(output, *leader)) continue;
    old_layouts.emplace(output.buffer, output);
    output.strides = leader->strides;
  }
}

}  // namespace legato::native

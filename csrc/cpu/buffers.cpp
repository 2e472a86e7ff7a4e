#include "cpu/buffers.h"

#include <utility>

#include "cpu/limits.h"

namespace legato::cpu {
namespace {

// For each value, the last node that needs it. For a result that is past the end.
std::vector<size_t> last_uses(const Graph& graph) {
  std::vector<size_t> last(graph.values.size());
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    const Node& node = graph.nodes[i];
    if (node.base != kNoValue) last[node.base] = i;
    for (const View& input : node.inputs) {
      if (input) last[input.value] = i;
    }
  }
  for (const Graph::Result& result : graph.results) last[result.value] = graph.nodes.size();
  return last;
}

// Whether a write reads elements of its base other than those that it replaces, each in its own turn.
bool reads_around(const Node& node) {
  return std::ranges::any_of(node.inputs, [&](const View& input) {
    return input.value == node.base &&
           !(is_elementwise(node.op) && input.offset == node.output.offset && same_strides(input, node.output));
  });
}

// The whole value that a convolution adds last of all, if its kernel could write the result over that.
ValueId replaceable_residual(const Node& node, const std::vector<Value>& values) {
  if (node.op != Op::kConvolution || !node.attributes.channels_last || node.base != kNoValue) return kNoValue;
  const View& residual = node.inputs.back();
  const Dims& filter = node.inputs[1].sizes;
  const auto is_read = [&](const View& input) { return &input != &residual && input.value == residual.value; };
  const bool fits = residual && std::ranges::none_of(node.inputs, is_read) && filter[2] == 1 && filter[3] == 1 &&
                    filter[1] > 1 && filter[1] <= kMostChannelsAtOnce && residual.offset == 0 &&
                    are_equal_now(values[residual.value].layout.count(), residual.count());
  return fits ? residual.value : kNoValue;
}

Buffer buffer_for(const Value& value) {
  switch (value.origin) {
    case Value::Origin::kInput:
      return {Buffer::Home::kArgument, value.index, true};
    case Value::Origin::kConstant:
      return {Buffer::Home::kConstant, value.index};
    case Value::Origin::kSize:
      return {Buffer::Home::kSize, value.index};
    default:
      return {};
  }
}

}  // namespace

BufferGraph assign_buffers(Graph graph) {
  // Where a value's first element lies.
  struct Place {
    ValueId buffer;
    Size offset;
  };
  const std::vector<size_t> last_use = last_uses(graph);
  std::vector<Node> nodes = std::exchange(graph.nodes, {});
  BufferGraph result{std::move(graph)};
  result.nodes.reserve(nodes.size());
  std::vector<Place> places;
  for (const Value& value : result.values) {
    places.push_back({static_cast<ValueId>(places.size())});
    result.buffers.push_back(buffer_for(value));
  }
  const auto relocate = [&](View& view) {
    view.offset += places[view.value].offset;
    view.value = places[view.value].buffer;
  };

  for (size_t i = 0; i < nodes.size(); ++i) {
    Node& node = nodes[i];
    if (node.base != kNoValue) {
      places[node.output.value] = places[node.base];
      if (last_use[node.base] > i || reads_around(node)) {
        const Span span = span_of(result.values[node.base].layout);
        View old{row_major(node.output.dtype, {span.count()}), node.base, false, span.low};
        relocate(old);
        places[node.base] = {result.add_temporary(old), -span.low};
        result.nodes.push_back({Op::kCopy, {static_cast<const Layout&>(old), places[node.base].buffer}, {old}});
      }
    }
    // That saves a third of the traffic of a layer that is bound by memory.
    if (const ValueId old = replaceable_residual(node, result.values); old != kNoValue && last_use[old] == i) {
      if (result.buffers[places[old].buffer].home == Buffer::Home::kTemporary && places[old].offset == 0)
        places[node.output.value] = places[old];
    }
    for (View& input : node.inputs) {
      if (input) relocate(input);
    }
    relocate(node.output);
    node.base = kNoValue;
    result.nodes.push_back(std::move(node));
  }
  for (const auto& [value, argument] : result.results) {
    Buffer& buffer = result.buffers[places[value].buffer];
    require(buffer.home == Buffer::Home::kTemporary || buffer.index == argument, "a result lies in another argument");
    buffer.home = Buffer::Home::kArgument;
    buffer.index = argument;
  }
  return result;
}

}  // namespace legato::cpu

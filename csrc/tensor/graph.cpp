#include "tensor/graph.h"

#include <bit>
#include <cmath>

namespace legato::tensor {

bool may_give_up(const Node& node) {
  return node.op == Op::kSoftmax ? std::isfinite(node.attributes.low) : has_trait(node.op, kMayGiveUp);
}

Graph with_fixed_sizes(Graph graph, const Bindings& bindings) {
  const auto settle = [&](View& view) {
    static_cast<Layout&>(view) = constant_layout(fix(view, bindings));
    view.offset = bindings(view.offset);
  };
  for (Value& value : graph.values) value.layout = constant_layout(fix(value.layout, bindings));
  for (Size& size : graph.sizes) size = bindings(size);
  for (Node& node : graph.nodes) {
    settle(node.output);
    std::ranges::for_each(node.inputs, settle);
  }
  return graph;
}

std::optional<double> constant_value(const Graph& graph, const View& view) {
  const Value& value = graph.values[view.value];
  if (value.origin != Value::Origin::kConstant || !is_float(view.dtype) || value.layout.count() != 1)
    return std::nullopt;
  const uint64_t bits = graph.constants[value.index];
  return view.dtype == DType::kFloat32 ? std::bit_cast<float>(static_cast<uint32_t>(bits))
                                       : std::bit_cast<double>(bits);
}

}  // namespace legato::tensor

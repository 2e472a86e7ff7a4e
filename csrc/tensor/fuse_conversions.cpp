#include "tensor/passes.h"
#include "tensor/uses.h"

namespace legato::tensor {
namespace {

// The same view of the narrow value that `view`'s is an exact copy of, if there is one.
std::optional<View> narrow_original(const Graph& graph, const Uses& uses, View view) {
  while (uses.is_link(view)) {
    const Node& copy = graph.nodes[uses.definition(view)];
    if (copy.op != Op::kCopy || !uses.is_final(copy.inputs[0]) || !same_strides(copy.output, copy.inputs[0])) break;
    const View& from = copy.inputs[0];
    const bool is_exact = from.dtype == DType::kInt8 || (is_half(from.dtype) && view.dtype == DType::kFloat32);
    const bool may_be_exact = from.dtype == DType::kFloat32 && is_half(view.dtype);  // if it has come from int8
    if (!is_exact && !may_be_exact) break;
    view.value = from.value;
    view.dtype = from.dtype;
    view.offset += from.offset;
    if (is_exact) return view;
  }
  return std::nullopt;
}

}  // namespace

void fuse_conversions(Graph& graph, const PassOptions& options) {
  if (options.float_errors || std::ranges::count(graph.nodes, Op::kMatmul, &Node::op) == 0) return;
  const Uses uses(graph);
  bool has_fused = false;
  for (Node& node : graph.nodes) {
    const DType dtype = node.output.dtype;
    if (node.op != Op::kMatmul || (dtype != DType::kFloat32 && !is_half(dtype))) continue;
    const std::optional<View> original = narrow_original(graph, uses, node.inputs[1]);
    if (!original || (is_half(dtype) && original->dtype != DType::kInt8)) continue;
    const int last = node.output.rank() - 1;
    if (node.output.sizes[last - 1] > kFewRows || node.inputs[0].strides[last] != 1) continue;
    if (original->strides[last] != 1 && original->strides[last - 1] != 1) continue;
    node.inputs[1] = *original;
    has_fused = true;
  }
  if (has_fused) remove_dead_nodes(graph, options);
}

}  // namespace legato::tensor

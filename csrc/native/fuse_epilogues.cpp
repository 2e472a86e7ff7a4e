#include "native/fusion.h"
#include "native/uses.h"

namespace legato::native {
namespace {

// A product or a convolution, and the only node that reads its result. Each `take_` function moves that node's work
// into the kernel, if the kernel does nothing yet that would have to come after it.
class Absorber {
 public:
  Absorber(const NodeGraph& graph, Node& kernel, const Node& next)
      : graph_(graph), kernel_(kernel), next_(next), residual_(kernel.inputs.back()) {}

  bool absorb(bool activations) {
    // A product's rows may have been one matrix for a whole batch.
    const bool fits = is_product() ? next_.output.count() == kernel_.output.count() && is_row_major(next_.output)
                                   : same_strides(next_.output, kernel_.output);
    if (next_.kind != Kind::kMap || !fits || next_.output.dtype != kernel_.output.dtype) return false;
    const bool leads = is_result(next_.inputs[0]);
    if (is_plain_copy(next_)) return leads;
    if (kernel_.attributes.activation != Op::kCopy) return false;
    if (next_.op == Op::kAdd) return (leads || is_result(next_.inputs[1])) && take_term(next_.inputs[leads ? 1 : 0]);
    return leads && (is_multiply_add(next_.op) ? take_scale() : activations && take_activation());
  }

 private:
  bool is_product() const { return kernel_.kind == Kind::kMatmul; }
  bool is_result(const View& view) const { return view.buffer == kernel_.output.buffer && is_row_major(view); }
  bool is_scaled() const { return !is_product() && kernel_.inputs[3]; }

  // Whether it holds one element for each channel of a convolution, or each column of a product.
  bool is_bias(const View& view) const {
    if (!is_product()) return same_strides(view, {view.dtype, view.sizes, {0, 1, 0, 0}});
    if (view.rank() == 0 || view.sizes.back() != kernel_.output.sizes.back()) return false;
    Dims strides(view.rank(), 0);
    strides[view.rank() - 1] = 1;
    return same_strides(view, {view.dtype, view.sizes, strides});
  }

  bool take_term(const View& term) {
    View& bias = kernel_.inputs[2];
    if (residual_) return false;
    if (is_bias(term) && !bias && !is_scaled()) return bias = term, true;
    if (is_row_major(term)) residual_ = term;
    return static_cast<bool>(residual_);
  }

  bool take_scale() {
    if (is_product() || is_scaled() || residual_ || !is_bias(next_.inputs[1]) || !is_bias(next_.inputs[2]))
      return false;
    kernel_.op = next_.op;  // which says how they round
    kernel_.inputs[3] = next_.inputs[1];
    kernel_.inputs[4] = next_.inputs[2];
    return true;
  }

  bool take_activation() {
    if (next_.op == Op::kClamp) {
      const std::optional<double> low = constant_value(graph_, next_.inputs[1]);
      const std::optional<double> high = constant_value(graph_, next_.inputs[2]);
      if (!low || !high) return false;
      kernel_.attributes.low = *low;
      kernel_.attributes.high = *high;
    } else if (!has_trait(next_.op, kActivation)) {
      return false;
    }
    kernel_.attributes.activation = next_.op;
    return true;
  }

  const NodeGraph& graph_;
  Node& kernel_;
  const Node& next_;
  View& residual_;
};

}  // namespace

void fuse_epilogues(NodeGraph& graph, bool activations) {
  const Uses uses(graph);
  std::vector<bool> moved(graph.nodes.size());
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    Node& node = graph.nodes[i];
    if (node.kind != Kind::kConvolution && node.kind != Kind::kMatmul) continue;
    if (!uses.is_link(node.output) || !uses.covers_buffer(node.output) || !uses.are_final_after(node.inputs, i))
      continue;
    // The kernel takes its reader's place, where this loop meets it again.
    Node& next = graph.nodes[uses.last_reader(node.output)];
    const auto is_output = [&](const View& input) { return input.buffer == next.output.buffer; };
    if (std::ranges::any_of(next.inputs, is_output) || !Absorber(graph, node, next).absorb(activations)) continue;
    node.output.buffer = next.output.buffer;
    node.output.offset = next.output.offset;
    next = std::move(node);
    moved[i] = true;
  }
  erase_nodes(graph, moved);
}

}  // namespace legato::native

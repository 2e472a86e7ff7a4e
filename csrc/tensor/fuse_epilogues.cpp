#include "tensor/passes.h"
#include "tensor/turn.h"
#include "tensor/uses.h"

namespace legato::tensor {
namespace {

// A product or a convolution, and the only node that reads its result. Each `take_` function moves that node's work
// into the kernel, if the kernel does nothing yet that would have to come after it.
class Absorber {
 public:
  Absorber(const Graph& graph, Node& kernel, const Node& next)
      : graph_(graph), kernel_(kernel), next_(next), residual_(kernel.inputs.back()) {}

  bool absorb(bool activations) {
    if (next_.output.dtype != kernel_.output.dtype) return false;
    if (!are_equal_now(next_.output.count(), kernel_.output.count())) return false;
    const bool leads = is_result(next_.inputs[0]);
    if (!lies_alike(next_.output)) return leads && is_plain_copy(next_) && take_gaps();
    if (is_plain_copy(next_)) return leads;
    if (kernel_.attributes.activation != Op::kCopy) return false;
    if (next_.op == Op::kAdd) return (leads || is_result(next_.inputs[1])) && take_term(next_.inputs[leads ? 1 : 0]);
    return leads && (has_trait(next_.op, kMultiplyAdd) ? take_scale() : activations && take_activation());
  }

 private:
  bool is_product() const { return kernel_.op != Op::kConvolution; }
  // A product's rows may have been one matrix for a whole batch.
  bool lies_alike(const View& view) const {
    return is_product() ? is_row_major(view) : same_strides(view, kernel_.output);
  }
  bool is_result(const View& view) const { return view.value == kernel_.output.value && lies_alike(view); }
  bool is_scaled() const { return !is_product() && kernel_.inputs[3]; }

  // Whether it holds one element for each channel of a convolution, or each column of a product.
  bool is_bias(const View& view) const {
    if (!is_product()) return same_strides(view, Layout{view.dtype, view.sizes, {0, 1, 0, 0}});
    if (view.rank() == 0 || view.sizes.back() != kernel_.output.sizes.back()) return false;
    Dims strides(view.rank(), 0);
    strides[view.rank() - 1] = 1;
    return same_strides(view, Layout{view.dtype, view.sizes, strides});
  }

  bool take_term(const View& term) {
    View& bias = kernel_.inputs[2];
    if (residual_) return false;
    if (is_bias(term) && !bias && !is_scaled() && kernel_.op != Op::kQuantizedMatmul) {
      bias = term;
      return true;
    }
    if (lies_alike(term)) residual_ = term;
    return static_cast<bool>(residual_);
  }

  // With its channels last, a convolution can write straight into a concatenation.
  bool take_gaps() {
    const View& slice = next_.output;
    if (!kernel_.attributes.channels_last || residual_ || slice.sizes != kernel_.output.sizes) return false;
    const Layout spaced = with_channels_last(slice, slice.strides[slice.sizes[3] == 1 ? 2 : 3]);
    if (!same_strides<Size>(slice, spaced)) return false;
    kernel_.output.strides = spaced.strides;
    return true;
  }

  bool take_scale() {
    if (is_product() || is_scaled() || residual_ || !is_bias(next_.inputs[1]) || !is_bias(next_.inputs[2]))
      return false;
    kernel_.attributes.combiner = next_.op;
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

  const Graph& graph_;
  Node& kernel_;
  const Node& next_;
  View& residual_;
};

}  // namespace

void fuse_epilogues(Graph& graph, const PassOptions& options) {
  const bool takes_activations = !options.float_errors;  // an activation may hide an infinite product
  const Uses uses(graph);
  std::vector<bool> moved(graph.nodes.size());
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    Node& node = graph.nodes[i];
    if (!has_trait(node.op, kTakesEpilogue) || !uses.is_link(node.output) || !uses.are_final(node.inputs)) continue;
    // The kernel takes its reader's place, where this loop meets it again.
    Node& next = graph.nodes[uses.last_reader(node.output)];
    const auto is_base = [&](const View& input) { return input.value == next.base; };
    if (!is_elementwise(next.op) || std::ranges::any_of(next.inputs, is_base)) continue;
    if (!Absorber(graph, node, next).absorb(takes_activations)) continue;
    node.output.value = next.output.value;
    node.output.offset = next.output.offset;
    node.base = next.base;
    next = std::move(node);
    moved[i] = true;
  }
  erase_nodes(graph, moved);
}

}  // namespace legato::tensor

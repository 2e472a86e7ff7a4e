#include <cmath>

#include "tensor/passes.h"
#include "tensor/uses.h"

namespace legato::tensor {
namespace {

// With its leading axes as a batch and heads, if strides can express that.
std::optional<View> with_heads(View view, const Dims& leading) {
  const int rank = view.rank();
  const std::optional<Layout> layout =
      reshaped(view, {leading[0], leading[1], view.sizes[rank - 2], view.sizes[rank - 1]});
  if (!layout) return std::nullopt;
  static_cast<Layout&>(view) = *layout;
  return view;
}

// Follows the scores from a product to the product with the values. The kernel scales, fills and adds, in that order.
class Matcher {
 public:
  Matcher(const Graph& graph, const Uses& uses, size_t first)
      : graph_(graph), uses_(uses), product_(graph.nodes[first]), path_{first} {
    const Dims& sizes = product_.output.sizes;
    const int rank = sizes.rank();
    const Size heads = rank > 2 ? sizes[rank - 3] : 1;
    scores_ = {sizes.product() / (heads * sizes[rank - 2] * sizes.back()), heads, sizes[rank - 2], sizes.back()};
    attention_.inputs.resize(5);
  }

  std::optional<Node> match() {
    const Node* node = next();
    while (node != nullptr && is_elementwise(node->op)) node = take_step(*node) ? next() : nullptr;
    if (node == nullptr || node->op != Op::kSoftmax || node->attributes.logarithm) return std::nullopt;
    if (!is_scores(node->inputs[0]) || node->output.sizes.back() != scores_[3]) return std::nullopt;
    attention_.attributes.low = node->attributes.low;
    node = next();
    if (node == nullptr || node->op != Op::kMatmul || product_.inputs[2] || node->inputs[2]) return std::nullopt;
    if (!is_scores(node->inputs[0]) || node->inputs[0].sizes.back() != scores_[3]) return std::nullopt;
    if (node->output.sizes[node->output.rank() - 2] != scores_[2]) return std::nullopt;

    const std::optional<View> query = with_heads(product_.inputs[0], scores_);
    std::optional<View> key = with_heads(product_.inputs[1], scores_);
    const std::optional<View> value = with_heads(node->inputs[1], scores_);
    const std::optional<View> output = with_heads(node->output, scores_);
    if (!query || !key || !value || !output) return std::nullopt;
    std::swap(key->sizes[2], key->sizes[3]);
    std::swap(key->strides[2], key->strides[3]);
    attention_.inputs[0] = *query;
    attention_.inputs[1] = *key;
    attention_.inputs[2] = *value;
    attention_.output = *output;
    attention_.base = node->base;
    return std::move(attention_);
  }

  // The nodes that attention replaces, in order.
  const std::vector<size_t>& path() const { return path_; }

 private:
  // The only reader of the last node's result, if that node can be put off until then.
  const Node* next() {
    const Node& last = graph_.nodes[path_.back()];
    if (!uses_.is_link(last.output) || !is_row_major(last.output) || !uses_.are_final(last.inputs)) return nullptr;
    value_ = last.output.value;
    return &graph_.nodes[path_.emplace_back(uses_.last_reader(last.output))];
  }

  bool is_scores(const View& view) const {
    return view.value == value_ && is_row_major(view) && view.count() == scores_.product();
  }

  bool take_mask(const View& mask, int place) {
    const std::optional<Layout> layout = reshaped(mask, scores_);
    if (!layout || (layout->strides[3] != 1 && scores_[3] > 1)) return false;
    attention_.inputs[place] = {*layout, mask.value, false, mask.offset};
    return true;
  }

  bool take_step(const Node& node) {
    const auto scores = std::ranges::find_if(node.inputs, [&](const View& view) { return is_scores(view); });
    if (scores == node.inputs.end() || node.inputs.size() < 2 || attention_.inputs[3]) return false;
    const int64_t side = scores - node.inputs.begin();
    const View& other = node.inputs[node.op == Op::kWhere ? 3 - side : side == 0 ? 1 : 0];
    const std::optional<double> number = constant_value(graph_, other);
    if (node.op == Op::kAdd) return number == 0.0 || take_mask(other, 3);
    if (!number || attention_.inputs[4]) return false;

    Attributes& attributes = attention_.attributes;
    if (node.op == Op::kWhere) {
      attributes.fill = *number;
      attributes.fills_where = side == 2;
      return take_mask(node.inputs[0], 4);
    }
    const bool multiplies =
        node.op == Op::kMul || (node.op == Op::kAffine && side == 0 && constant_value(graph_, node.inputs[2]) == 0.0);
    attributes.scale *= multiplies ? *number : 1 / *number;
    return (multiplies || (node.op == Op::kDiv && side == 0)) && std::isnormal(static_cast<float>(attributes.scale));
  }

  const Graph& graph_;
  const Uses& uses_;
  const Node& product_;
  std::vector<size_t> path_;
  ValueId value_ = kNoValue;  // of the scores so far
  Dims scores_;
  Node attention_{Op::kAttention};
};

// If `heads` is a copy of [batch, head, repetition, position, feature] that only repeats, it becomes the original.
bool share_heads(const Graph& graph, const Uses& uses, View& heads) {
  if (!uses.is_link(heads) || !is_row_major(heads)) return false;
  const Node& copy = graph.nodes[uses.definition(heads)];
  if (!is_plain_copy(copy) || copy.output.rank() != 5 || !is_row_major(copy.output)) return false;
  View original = copy.inputs[0];
  const Dims& sizes = original.sizes;
  if (original.strides[2] != 0 || Dims{sizes[0], sizes[1] * sizes[2], sizes[3], sizes[4]} != heads.sizes) return false;
  if (!uses.is_final(original)) return false;
  original.sizes.erase(2);
  original.strides.erase(2);
  heads = original;
  return true;
}

}  // namespace

void fuse_attention(Graph& graph, const PassOptions& /*options*/) {
  const auto weighs = [](const Node& node) { return node.op == Op::kSoftmax || node.op == Op::kAttention; };
  if (std::ranges::none_of(graph.nodes, weighs)) return;
  const Uses uses(graph);
  std::vector<bool> erased(graph.nodes.size());
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    Node& node = graph.nodes[i];
    if (node.op == Op::kMatmul && is_float(node.output.dtype)) {
      Matcher matcher(graph, uses, i);
      std::optional<Node> attention = matcher.match();
      if (!attention) continue;
      for (const size_t step : matcher.path()) erased[step] = step != matcher.path().back();
      graph.nodes[matcher.path().back()] = std::move(*attention);
    } else if (node.op == Op::kAttention) {
      for (const int place : {1, 2}) {
        const size_t copy = uses.definition(node.inputs[place]);
        if (share_heads(graph, uses, node.inputs[place])) erased[copy] = true;
      }
    }
  }
  erase_nodes(graph, erased);
}

}  // namespace legato::tensor

#include "lower/counters.h"

#include <cmath>

namespace legato::lower {
namespace {

using tensor::Op;

// `counts` times the counter's old value, plus a constant.
struct Sum {
  int counts = 0;
  double constant = 0;
};

std::optional<Sum> sum_in(const tensor::Graph& graph, std::span<const tensor::Node> nodes, const tensor::View& view,
                          int32_t argument, int depth) {
  constexpr int kMostDepth = 16;
  if (view.rank() != 0 || !is_float(view.dtype) || depth == kMostDepth) return std::nullopt;
  if (const std::optional<double> number = constant_value(graph, view))
    return *number == std::floor(*number) ? std::optional(Sum{0, *number}) : std::nullopt;
  const auto defined = [](const tensor::Node& node) { return node.output.value; };
  const auto node = std::ranges::lower_bound(nodes, view.value, {}, defined);
  if (node == nodes.end() || defined(*node) != view.value) {
    const tensor::Value& value = graph.values[view.value];
    return value.origin == tensor::Value::Origin::kInput && value.index == argument ? std::optional(Sum{1})
                                                                                    : std::nullopt;
  }
  if (node->op != Op::kCopy && node->op != Op::kAdd && !has_trait(node->op, tensor::kMultiplyAdd)) return std::nullopt;
  std::vector<Sum> terms;
  for (const tensor::View& input : node->inputs) {
    const std::optional<Sum> term = sum_in(graph, nodes, input, argument, depth + 1);
    if (!term || (has_trait(node->op, tensor::kMultiplyAdd) && terms.size() < 2 && term->counts != 0))
      return std::nullopt;
    terms.push_back(*term);
  }
  if (node->op == Op::kCopy) return terms[0];
  const double added = node->op == Op::kAdd ? terms[0].constant : terms[0].constant * terms[1].constant;
  return Sum{terms[0].counts + terms.back().counts, added + terms.back().constant};
}

}  // namespace

uint32_t steps_counted(const tensor::Builder& builder, const tensor::Tensor& counter, size_t first_node) {
  constexpr double kMostSteps = 1024;
  const tensor::View view{counter.layout, builder.value_of(counter.storage)};
  if (builder.graph().values[view.value].layout.rank() != 0) return 0;
  const std::optional<Sum> sum =
      sum_in(builder.graph(), builder.nodes().subspan(first_node), view, builder.argument_of(counter), 0);
  const bool is_count = sum && sum->counts == 1 && sum->constant > 0 && sum->constant <= kMostSteps;
  return is_count ? static_cast<uint32_t>(sum->constant) : 0;
}

}  // namespace legato::lower

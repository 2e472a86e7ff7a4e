// The verifier: each value is defined once and before its uses, views stay inside their values, and each node's sizes
// and types fit its row in the table of primitives.
#include "tensor/graph.h"

namespace legato::tensor {
namespace {

bool has_right_sizes(const Node& node) {
  const FixedDims out = hints_of(node.output).sizes;
  const auto in = [&](size_t i) { return hints_of(node.inputs[i]).sizes; };
  const auto slides = [&](int axis) {
    const Window& window = node.attributes.window;
    const int64_t padded = in(0)[2 + axis] + window.before[axis] + window.after[axis];
    return out[2 + axis] == (padded - (window.size[axis] - 1) * window.dilation[axis] - 1) / window.stride[axis] + 1;
  };
  const int last = out.rank() - 1;
  switch (info(node.op).size_rule) {
    case SizeRule::kElementwise:
      return std::ranges::all_of(node.inputs, [&](const View& input) { return hints_of(input).sizes == out; });
    case SizeRule::kReduced:
    case SizeRule::kLikeFirst:
      return in(0) == out;
    case SizeRule::kMiddleDropped:
      return in(0).rank() == 3 && out == FixedDims{in(0)[0], in(0)[2]};
    case SizeRule::kRowByRow:
      return last == 1 && in(0).rank() == 2 && out[0] == in(0)[0];
    case SizeRule::kVector:
      return out.rank() == 1;
    case SizeRule::kGathered:
      return in(0).rank() == 3 && in(1).rank() == 2 && out == FixedDims{in(1)[0], in(1)[1], in(0)[2]};
    case SizeRule::kScattered:
      return last == 2 && in(0) == FixedDims{out[0], in(1)[1], out[2]} && in(1)[0] == out[0];
    case SizeRule::kFilters:
      return last == 3 && in(0)[0] == in(1)[0] && out[0] == in(1)[1] && in(0)[1] % out[1] == 0;
    case SizeRule::kProduct:
      return last > 0 && in(0).rank() == out.rank() && in(1).rank() == out.rank() && in(0)[last] == in(1)[last - 1] &&
             out[last - 1] == in(0)[last - 1] && out[last] == in(1)[last];
    case SizeRule::kAttended:
      return in(0)[3] == in(1)[3] && in(1)[2] == in(2)[2] && out == FixedDims{in(0)[0], in(0)[1], in(0)[2], in(2)[3]};
    case SizeRule::kFiltered:
      return last == 3 && out[0] == in(0)[0] && out[1] == in(1)[0] && slides(0) && slides(1);
    case SizeRule::kPooled:
      return last == 3 && out[0] == in(0)[0] && out[1] == in(0)[1] && slides(0) && slides(1);
  }
  return false;
}

bool has_right_types(const Node& node) {
  if (!is_elementwise(node.op) || node.op == Op::kCopy) return true;
  const DType dtype = node.inputs.back().dtype;
  for (const View& input : node.inputs) {
    const bool is_condition = node.op == Op::kWhere && &input == node.inputs.data();
    if (input.dtype != (is_condition ? DType::kBool : dtype)) return false;
  }
  return node.output.dtype == (has_trait(node.op, kComparison) ? DType::kBool : dtype);
}

class Verifier {
 public:
  explicit Verifier(const Graph& graph) : graph_(graph) {
    for (const Value& value : graph.values) is_defined_.push_back(value.origin != Value::Origin::kNode);
  }

  bool is_defined(ValueId value) const { return value >= 0 && value < std::ssize(is_defined_) && is_defined_[value]; }

  // Null if it has no defect.
  const char* define(const Node& node) {
    const ValueId own = node.output.value;
    if (std::ssize(node.inputs) != info(node.op).arity) return "it has the wrong number of operands";
    for (const View& input : node.inputs) {
      if (!input && !is_elementwise(node.op) && &input != node.inputs.data()) continue;
      if (!is_defined(input.value)) return "an operand is not defined yet";
      if (!is_inside(input)) return "an operand does not fit its value";
    }
    if (own < 0 || own >= std::ssize(is_defined_) || is_defined_[own]) return "its value is defined twice";
    if (!is_inside(node.output)) return "its output does not fit its value";
    const FixedLayout whole = hints_of(graph_.values[own].layout);
    if (node.base == kNoValue) {
      if (span_of(hints_of(node.output)).count() != whole.count()) return "it leaves a part of its value undefined";
    } else if (!is_defined(node.base) || hints_of(graph_.values[node.base].layout) != whole) {
      return "its base is not defined yet, or has another layout";
    }
    is_defined_[own] = true;
    return !has_right_sizes(node) ? "its sizes do not fit" : !has_right_types(node) ? "its types do not fit" : nullptr;
  }

 private:
  bool is_inside(const View& view) const {
    const FixedLayout whole = hints_of(graph_.values[view.value].layout);
    const auto own = span_of(hints_of(view));
    const int64_t offset = view.offset.hint();
    return view.dtype == whole.dtype && offset + own.low >= span_of(whole).low &&
           offset + own.high <= span_of(whole).high;
  }

  const Graph& graph_;
  std::vector<bool> is_defined_;
};

}  // namespace

std::string find_defect(const Graph& graph) {
  Verifier verifier(graph);
  for (const Node& node : graph.nodes) {
    if (const char* defect = verifier.define(node))
      return std::string(info(node.op).name) + " for v" + std::to_string(node.output.value) + ": " + defect;
  }
  const auto is_defined = [&](const Graph::Result& result) { return verifier.is_defined(result.value); };
  return std::ranges::all_of(graph.results, is_defined) ? "" : "a result is not defined";
}

}  // namespace legato::tensor

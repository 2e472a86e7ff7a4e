#include "tensor/reverse.h"

#include <unordered_map>
#include <unordered_set>

#include "tensor/stacks.h"
#include "tensor/totals.h"

namespace legato::tensor {
namespace {

using Seed = Question::Seed;

class Reverser final : private Forward {
 public:
  // With `needs`, whatever a derivative reads is listed there, and becomes an input.
  Reverser(const Function& forward, const Piece& piece, const Question& question, const Target& target,
           std::vector<Need>* needs)
      : forward_(forward), graph_(forward.graph), piece_(piece), question_(question), builder_(target), needs_(needs) {}

  Backward derive() && {
    find_paths();
    for (const int32_t saved : piece_.saved) take_saved(forward_.carriers[saved]);
    for (size_t i = 0; i < piece_.outputs.size(); ++i) {
      if (question_.seeds[i] != Seed::kAbsent) take_seed(forward_.carriers[piece_.outputs[i]], question_.seeds[i]);
    }
    backward_.function.inputs = backward_.function.carriers.size();
    for (const uint32_t node : path_) {
      try {
        node_ = node;
        pass_through(graph_.nodes[node]);
      } catch (const Unsupported& cause) {
        throw Underivable(cause, node);
      }
    }
    for (size_t i = 0; i < piece_.inputs.size(); ++i)
      backward_.gradients.push_back(question_.wanted[i] != 0 ? give(forward_.carriers[piece_.inputs[i]]) : -1);
    backward_.function.graph = std::move(builder_).finish();
    return std::move(backward_);
  }

 private:
  Builder& builder() override { return builder_; }
  const Graph& graph() const override { return graph_; }
  const Layout& layout_of(ValueId value) const { return graph_.values[value].layout; }
  bool leads_on(const View& operand) const {
    return carries_gradient(graph_, operand) && useful_.contains(operand.value);
  }
  Total& total_of(ValueId value) {
    return totals_.try_emplace(value, static_cast<Forward&>(*this), layout_of(value)).first->second;
  }

  // Finds the nodes that lie between a seed and a wanted input.
  void find_paths() {
    for (size_t i = 0; i < piece_.inputs.size(); ++i) {
      for (const Carrier::Member& member : forward_.carriers[piece_.inputs[i]].members) {
        if (question_.wanted[i] != 0 && member.is_tracked) useful_.insert(member.value);
      }
    }
    const auto is_useful = [&](const View& operand) { return leads_on(operand); };
    for (const uint32_t index : piece_.nodes) {
      const Node& node = graph_.nodes[index];
      if (useful_.contains(node.base) || std::ranges::any_of(node.inputs, is_useful)) useful_.insert(node.output.value);
    }
    std::unordered_set<ValueId> reached;
    for (size_t i = 0; i < piece_.outputs.size(); ++i) {
      for (const Carrier::Member& member : forward_.carriers[piece_.outputs[i]].members) {
        if (question_.seeds[i] != Seed::kAbsent && member.is_tracked) reached.insert(member.value);
      }
    }
    for (size_t i = piece_.nodes.size(); i-- > 0;) {
      const Node& node = graph_.nodes[piece_.nodes[i]];
      if (!reached.contains(node.output.value) || !useful_.contains(node.output.value)) continue;
      path_.push_back(piece_.nodes[i]);
      reached.insert(node.base);
      // The derivative of a stack would be slow.
      if (node.op == Op::kMatmul && leads_on(node.inputs[1]) && !question_.is_tracked) stacks_.expect(node);
      for (const View& input : node.inputs) {
        if (!leads_on(input)) continue;
        reached.insert(input.value);
        total_of(input.value).expect(input);
      }
    }
  }

  // Adds a carrier that is laid out like the model. `make` gives each member's tensor, or nothing for a gap.
  template <class Make>
  int32_t add_carrier(const Carrier& model, const Layout& layout, const Make& make) {
    Carrier carrier{layout, {}, model.is_block};
    for (const Carrier::Member& member : model.members) {
      const OptionalTensor tensor = member.value != kNoValue ? make(member) : std::nullopt;
      carrier.members.push_back({tensor ? builder_.value_of(tensor->storage) : kNoValue,
                                 tensor ? builder_.argument_of(*tensor) : -1, member.bytes,
                                 tensor && builder_.is_tracked(*tensor)});
    }
    backward_.function.carriers.push_back(std::move(carrier));
    return static_cast<int32_t>(backward_.function.carriers.size() - 1);
  }

  void take_saved(const Carrier& carrier) {
    add_carrier(carrier, carrier.layout, [&](const Carrier::Member& member) -> OptionalTensor {
      return fetched_[member.value] =
                 builder_.input(layout_of(member.value), question_.is_tracked && member.is_tracked);
    });
  }

  void take_seed(const Carrier& carrier, Seed seed) {
    add_carrier(carrier, carrier.layout, [&](const Carrier::Member& member) -> OptionalTensor {
      if (!member.is_tracked || !useful_.contains(member.value)) return std::nullopt;
      const Tensor gradient = builder_.input(layout_of(member.value), seed == Seed::kTracked);
      total_of(member.value).add_whole(gradient);
      return gradient;
    });
  }

  const Node& definition_of(ValueId value) {
    if (definitions_.empty()) {
      definitions_.resize(graph_.values.size());
      for (const Node& node : graph_.nodes) definitions_[node.output.value] = &node;
    }
    return *definitions_[value];
  }

  Tensor fetch(const View& view, bool is_for_kernel) override {
    const Value& value = graph_.values[view.value];
    if (needs_ != nullptr && !is_literal(value)) needs_->push_back({view.value, node_, is_for_kernel});
    if (!fetched_.contains(view.value)) {
      const Tensor made = is_literal(value)   ? builder_.adopt(graph_, value)
                          : needs_ != nullptr ? builder_.input(value.layout)
                                              : recompute(definition_of(view.value));
      fetched_[view.value] = made;
    }
    return {static_cast<const Layout&>(view), fetched_[view.value].storage, view.offset, view.is_detached};
  }

  Tensor recompute(const Node& node) {
    std::vector<OptionalTensor> operands;
    operands.reserve(node.inputs.size());
    for (const View& input : node.inputs) operands.emplace_back(fetch(input, false));
    return builder_.apply(node.op, node.output, operands, node.attributes);
  }

  // Whether the gradient of the write's base is only read outside the written view, as when parts are concatenated.
  bool only_appends(const Node& write) {
    constexpr int kMostWrites = 256;
    ValueId base = write.base;
    for (int count = 0; useful_.contains(base); ++count) {
      if (graph_.values[base].origin != Value::Origin::kNode || count == kMostWrites) return false;
      const Node& earlier = definition_of(base);
      if (earlier.base == kNoValue || !are_disjoint(earlier.output, write.output)) return false;
      base = earlier.base;
      // A base from another piece hands its whole gradient on.
      if (!std::ranges::binary_search(piece_.nodes, static_cast<uint32_t>(&earlier - graph_.nodes.data())))
        return false;
    }
    return true;
  }

  // Hands the gradient of a write's value on to its base, and gives the part that belongs to what was written.
  Tensor split_at_write(const Node& node, Total& total) {
    const View& written = node.output;
    const bool appends = node.op != Op::kPut && only_appends(node);
    const Tensor all = appends ? total.laid_out() : total.own_copy();
    const Tensor part = builder_.view(all, written.sizes, written.strides, written.offset);
    if (appends) {
      if (useful_.contains(node.base)) total_of(node.base).add_whole(all);
      return part;
    }
    const Tensor own = node.op == Op::kPut ? take_rows(node, part) : take_all(part);
    total_of(node.base).take_over(all);
    return own;
  }

  Tensor take_all(const Tensor& part) {
    const Tensor copy = builder_.convert(part, part.layout.dtype, Order::kUnanimous);
    builder_.assign(part, builder_.constant(part.layout.dtype, 0.0));
    return copy;
  }

  // As in the frameworks, a row gets its place's gradient even if a later one has replaced it.
  Tensor take_rows(const Node& put, const Tensor& tables) {
    const Tensor indices = fetch(put.inputs[1], true);
    const Tensor rows = builder_.gather(tables, indices, false);
    if (put.attributes.combiner == Op::kAdd) return rows;
    const Tensor zero = builder_.constant(tables.layout.dtype, 0.0);
    builder_.put(tables, indices, builder_.view(zero, {1, 1, tables.layout.sizes[2]}, {0, 0, 0}, 0), Op::kCopy);
    return rows;
  }

  void pass_through(const Node& node) {
    const ValueId value = node.output.value;
    Total& total = total_of(value);
    Tensor gradient;
    if (node.base != kNoValue) {
      gradient = split_at_write(node, total);
    } else if (node.op == Op::kReduce) {
      gradient = total.in_any_layout();
    } else {
      gradient = rearranged(builder_, total.in_any_layout(), layout_of(value), node.output);
    }
    totals_.erase(value);
    for (size_t i = node.inputs.size(); i-- > 0;) {
      const View& operand = node.inputs[i];
      if (!leads_on(operand)) continue;
      if (i != 1 || !stacks_.takes(node)) {
        total_of(operand.value).add(operand, derivative({*this, node, i, {*this, gradient}}));
      } else if (const OptionalTensor all = stacks_.add(builder_, node, fetch(node.inputs[0], true), gradient)) {
        total_of(operand.value).add(operand, {*this, *all});
      }
    }
  }

  // A tensor with gaps gets a dense gradient. In a block, each gradient lies as its value does.
  int32_t give(const Carrier& input) {
    const auto is_reached = [&](const Carrier::Member& member) {
      return member.is_tracked && !total_of(member.value).is_empty();
    };
    if (std::ranges::none_of(input.members, is_reached)) return -1;
    const bool is_compacted =
        !input.is_block && !(question_.is_row_major ? is_row_major(input.layout) : is_dense(input.layout));
    Layout layout = is_compacted ? row_major(input.layout.dtype, input.layout.sizes) : input.layout;
    for (int axis = 0; axis < layout.rank(); ++axis) {
      if (layout.strides[axis].identity() == 0) layout.strides[axis] = 1;  // an engine would take it for a broadcast
    }
    return add_carrier(input, layout, [&](const Carrier::Member& member) -> OptionalTensor {
      if (!member.is_tracked) return std::nullopt;
      const Layout& own = is_compacted ? layout : layout_of(member.value);
      Tensor gradient = is_reached(member) ? total_of(member.value).in_any_layout() : builder_.constant(own.dtype, 0.0);
      if (!builder_.is_new_and_whole(gradient) || !same_strides(gradient.layout, own)) {
        const Tensor copy = laid_out_as(builder_, own);
        builder_.assign(copy, gradient);
        gradient = copy;
      }
      builder_.output(gradient);
      return gradient;
    });
  }

  const Function& forward_;
  const Graph& graph_;
  const Piece& piece_;
  const Question& question_;
  Builder builder_;
  std::vector<Need>* needs_;
  Backward backward_;
  std::unordered_set<ValueId> useful_;  // a wanted input depends on their gradients
  std::vector<uint32_t> path_;          // the nodes to pass through, the last first
  size_t node_ = 0;                     // the one that is being passed
  std::unordered_map<ValueId, Total> totals_;
  std::unordered_map<ValueId, Tensor> fetched_;
  Stacks stacks_;
  std::vector<const Node*> definitions_;  // for each value, once one is asked for
};

}  // namespace

Backward derive(const Function& forward, const Piece& piece, const Question& question, const Target& target) {
  return Reverser(forward, piece, question, target, nullptr).derive();
}

std::vector<Need> needs_of(const Function& forward, const Piece& piece, const Target& target) {
  std::vector<Need> needs;
  const Question all{std::vector(piece.outputs.size(), Seed::kPlain), std::vector<uint8_t>(piece.inputs.size(), 1)};
  Reverser(forward, piece, all, target, &needs).derive();
  return needs;
}

}  // namespace legato::tensor

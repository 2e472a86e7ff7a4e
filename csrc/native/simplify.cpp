#include "native/simplify.h"

namespace legato::native {
namespace {

struct Uses {
  int readers = 0;
  int writers = 0;
  size_t last_reader = 0;
  size_t last_writer = 0;
};

std::vector<Uses> count_uses(const Program& program) {
  std::vector<Uses> uses(program.buffers.size());
  for (size_t i = 0; i < program.nodes.size(); ++i) {
    for (const View& input : program.nodes[i].inputs) {
      if (!input) continue;
      ++uses[input.buffer].readers;
      uses[input.buffer].last_reader = i;
    }
    ++uses[program.nodes[i].output.buffer].writers;
    uses[program.nodes[i].output.buffer].last_writer = i;
  }
  return uses;
}

bool is_temporary(const Program& program, const View& view) {
  return program.buffers[view.buffer].home == Buffer::Home::kTemporary;
}

bool is_plain_copy(const Node& node) {
  return node.kind == Kind::kMap && node.op == Op::kCopy && node.inputs[0].dtype == node.output.dtype;
}

bool is_final_after(const std::vector<Uses>& uses, const View& view, size_t node) {
  return !view || uses[view.buffer].writers == 0 || uses[view.buffer].last_writer < node;
}

void erase_nodes(Program& program, const std::vector<bool>& erased) {
  size_t kept = 0;
  for (size_t i = 0; i < program.nodes.size(); ++i) {
    if (erased[i]) continue;
    if (kept != i) program.nodes[kept] = std::move(program.nodes[i]);
    ++kept;
  }
  program.nodes.resize(kept);
}

bool is_by_channel(const View& view) { return same_strides(view, {view.dtype, view.sizes, {0, 1, 0, 0}}); }

// Takes `next`, the only reader of the convolution's result, into the convolution if that has a free place for it.
bool absorb(const Program& program, Node& convolution, const Node& next) {
  const auto is_result = [&](const View& view) {
    return view.buffer == convolution.output.buffer && same_strides(view, convolution.output);
  };
  if (next.kind != Kind::kMap || !same_strides(next.output, convolution.output)) return false;
  Attributes& attributes = convolution.attributes;
  View& bias = convolution.inputs[2];
  View& scale = convolution.inputs[3];
  View& shift = convolution.inputs[4];
  View& residual = convolution.inputs[5];
  const std::vector<View>& operands = next.inputs;
  if (is_plain_copy(next) && is_result(operands[0])) return true;
  if (attributes.activation != Op::kCopy) return false;

  if (next.op == Op::kAdd && !residual && (is_result(operands[0]) || is_result(operands[1]))) {
    const View& other = operands[is_result(operands[0]) ? 1 : 0];
    if (is_by_channel(other) && !bias && !scale) {
      bias = other;
      return true;
    }
    if (is_row_major(other)) residual = other;
    return static_cast<bool>(residual);
  }
  if (!is_result(operands[0])) return false;
  if (next.op == Op::kAffine && !scale && !residual && is_by_channel(operands[1]) && is_by_channel(operands[2])) {
    scale = operands[1];
    shift = operands[2];
    return true;
  }
  if (next.op == Op::kClamp) {
    const std::optional<double> low = constant_value(program, operands[1]);
    const std::optional<double> high = constant_value(program, operands[2]);
    if (!low || !high) return false;
    attributes.low = *low;
    attributes.high = *high;
  } else if (next.op != Op::kRectify && next.op != Op::kHardswish) {
    return false;
  }
  attributes.activation = next.op;
  return true;
}

}  // namespace

void remove_dead_nodes(Program& program, bool keep_float_errors) {
  std::vector<bool> needed(program.buffers.size());
  for (const Backup& backup : program.backups) needed[backup.copy.buffer] = true;
  std::vector<bool> dead(program.nodes.size());
  for (size_t i = program.nodes.size(); i-- > 0;) {
    const Node& node = program.nodes[i];
    const bool may_raise =
        keep_float_errors && !is_plain_copy(node) && !node.inputs.empty() && is_float(node.inputs[0].dtype);
    dead[i] = is_temporary(program, node.output) && !needed[node.output.buffer] && !may_give_up(node) && !may_raise;
    for (const View& input : node.inputs) {
      if (input && !dead[i]) needed[input.buffer] = true;
    }
  }
  erase_nodes(program, dead);
}

void forward_copies(Program& program) {
  const std::vector<Uses> uses = count_uses(program);
  std::vector<const View*> originals(program.buffers.size());
  for (size_t i = 0; i < program.nodes.size(); ++i) {
    Node& node = program.nodes[i];
    for (View& input : node.inputs) {
      if (const View* original = input ? originals[input.buffer] : nullptr) {
        input.buffer = original->buffer;
        input.offset += original->offset;
      }
    }
    const View& copy = node.output;
    if (is_plain_copy(node) && is_temporary(program, copy) && uses[copy.buffer].writers == 1 &&
        copy.count() * size_of(copy.dtype) == program.buffers[copy.buffer].bytes && copy.offset == 0 &&
        same_strides(copy, node.inputs[0]) && is_final_after(uses, node.inputs[0], i)) {
      originals[copy.buffer] = node.inputs.data();
    }
  }
}

void fuse_epilogues(Program& program) {
  const std::vector<Uses> uses = count_uses(program);
  std::vector<bool> moved(program.nodes.size());
  for (size_t i = 0; i < program.nodes.size(); ++i) {
    Node& node = program.nodes[i];
    if (node.kind != Kind::kConvolution) continue;
    const Uses& result = uses[node.output.buffer];
    if (!is_temporary(program, node.output) || result.readers != 1 || result.writers != 1) continue;
    if (!std::ranges::all_of(node.inputs, [&](const View& input) { return is_final_after(uses, input, i); })) continue;
    // The convolution takes its reader's place, where this loop meets it again.
    Node& next = program.nodes[result.last_reader];
    const bool into_operand =
        std::ranges::any_of(next.inputs, [&](const View& input) { return input.buffer == next.output.buffer; });
    if (into_operand || !absorb(program, node, next)) continue;
    node.output = next.output;
    next = std::move(node);
    moved[i] = true;
  }
  erase_nodes(program, moved);
}

}  // namespace legato::native

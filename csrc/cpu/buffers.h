// Takes a graph out of SSA form: a value that is a write to another one lives in that one's memory.
#pragma once

#include "tensor/graph.h"

namespace legato::cpu {

using namespace tensor;  // NOLINT(google-build-using-namespace): this back end is written in the IR's terms

struct Buffer {
  enum class Home : uint8_t { kTemporary, kConstant, kSize, kArgument };

  Home home = Home::kTemporary;
  int32_t index = 0;      // as a value's
  bool is_input = false;  // so other threads may see what is written to it
};

// Each view names its buffer by the first value that lives there, and no node has a base. So several nodes may write
// to one buffer, and their order counts.
struct BufferGraph : Graph {
  ValueId add_temporary(const Layout& layout) {
    buffers.emplace_back();
    return add_value({.layout = layout});
  }
  Size bytes_of(ValueId buffer) const { return values[buffer].layout.bytes(); }

  std::vector<Buffer> buffers;  // for each value
};

// A value that is still needed after a write to it is copied first.
BufferGraph assign_buffers(Graph graph);

// `x = where(mask, value, x)` in place. It stores only the elements that the mask chooses. The node is one of a
// BufferGraph, with symbolic or with fixed sizes.
template <class AnyNode>
bool is_masked_write(const AnyNode& node) {
  return node.op == Op::kWhere && node.inputs[2] == node.output;
}

}  // namespace legato::cpu

#include "native/node_graph.h"

#include <cmath>
#include <cstring>
#include <sstream>

namespace legato::native {
namespace {

template <class T>
T first_bytes(uint64_t bits) {
  T value;
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

void print_view(std::ostream& out, const NodeGraph& graph, const View& view) {
  if (!view) {
    out << "-";
    return;
  }
  const Buffer& buffer = graph.buffers[view.buffer];
  if (const auto value = constant_value(graph, view)) {
    out << *value;
  } else if (buffer.home == Buffer::Home::kConstant && buffer.bytes > size_of(view.dtype)) {
    out << "table" << buffer.index;
  } else if (buffer.home == Buffer::Home::kConstant) {
    const uint64_t bits = graph.constants[buffer.index];
    out << (view.dtype == DType::kInt32 ? first_bytes<int32_t>(bits) : first_bytes<int64_t>(bits));
  } else {
    out << (buffer.home == Buffer::Home::kArgument ? "arg" : "t");
    out << (buffer.home == Buffer::Home::kArgument ? buffer.index : view.buffer);
    if (view.offset != 0) out << "+" << view.offset;
    if (!is_row_major(view)) out << " by " << print(view.strides);
  }
}

}  // namespace

bool may_give_up(const Node& node) {
  if (node.kind == Kind::kMap) return may_give_up(node.op);
  if (node.kind == Kind::kSoftmax) return std::isfinite(node.attributes.low);
  return node.kind == Kind::kArgReduce || node.kind == Kind::kGather || node.kind == Kind::kPool ||
         node.kind == Kind::kAttention;
}

std::optional<double> constant_value(const NodeGraph& graph, const View& view) {
  const Buffer& buffer = graph.buffers[view.buffer];
  if (buffer.home != Buffer::Home::kConstant || !is_float(view.dtype) || buffer.bytes != size_of(view.dtype))
    return std::nullopt;
  const uint64_t bits = graph.constants[buffer.index];
  return view.dtype == DType::kFloat32 ? first_bytes<float>(bits) : first_bytes<double>(bits);
}

std::string print(const NodeGraph& graph, const Node& node) {
  constexpr const char* kKinds[] = {"",        "reduce ",   "arg ",   "scan ",     "iota",        "gather",
                                    "softmax", "normalize", "matmul", "attention", "convolution", "pool "};
  std::ostringstream out;
  print_view(out, graph, node.output);
  out << ": " << ir::dtype_name(node.output.dtype) << print(node.output.sizes) << " = ";
  out << kKinds[static_cast<int>(node.kind)];
  if (node.kind == Kind::kMap || node.op != Op::kCopy) out << info(node.op).name;
  out << "(";
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (i > 0) out << ", ";
    print_view(out, graph, node.inputs[i]);
  }
  out << ")";
  if (node.attributes.activation != Op::kCopy) out << " then " << info(node.attributes.activation).name;
  return out.str();
}

}  // namespace legato::native

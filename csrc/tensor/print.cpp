// The IR as text. Printing asks no question about a size, and so adds no condition.
//
//   v3: f32[4, 6] = add(v0, v1[4, 6 by 0, 1 at 2])     a view has its sizes, and perhaps its strides and its offset
//   v4 = v3 with [6 at 12] = copy(1.5)                 a write to that view of v3
#include <sstream>
#include <utility>

#include "tensor/graph.h"

namespace legato::tensor {
namespace {

bool are_identical(const Dims& a, const Dims& b) {
  return std::ranges::equal(a, b, {}, &Size::identity, &Size::identity);
}

std::string joined(const Dims& dims) {
  std::string text;
  for (const Size size : dims) text += (text.empty() ? "" : ", ") + print(size);
  return text;
}

// Row-major strides and an offset of zero are left out.
std::string print_place(const Layout& layout, Size offset) {
  const FixedLayout hints = hints_of(layout);
  const bool is_plain = same_strides(hints, row_major(hints.dtype, hints.sizes));
  return "[" + joined(layout.sizes) + (is_plain ? "" : " by " + joined(layout.strides)) +
         (offset.identity() == 0 ? "" : " at " + print(offset)) + "]";
}

std::string name_of(ValueId value) { return "v" + std::to_string(value); }

std::string declare(ValueId value, const Layout& layout, Size offset = 0) {
  return name_of(value) + ": " + dtype_name(layout.dtype) + print_place(layout, offset);
}

void print_operand(std::ostream& out, const Graph& graph, const View& view) {
  if (!view) {
    out << "-";
    return;
  }
  const Value& value = graph.values[view.value];
  if (value.origin == Value::Origin::kSize) {
    out << print(graph.sizes[value.index]);
  } else if (const std::optional<double> number = constant_value(graph, view)) {
    out << *number;
  } else if (value.origin == Value::Origin::kConstant && value.layout.rank() == 0) {
    const int64_t spare = is_unsigned(view.dtype) ? 0 : 64 - 8 * size_of(view.dtype);
    out << (static_cast<int64_t>(graph.constants[value.index] << spare) >> spare);
  } else {
    const bool is_whole = view.offset.identity() == 0 && are_identical(view.sizes, value.layout.sizes) &&
                          same_strides(hints_of(view), hints_of(value.layout));
    out << (view.is_detached ? "detached " : "") << name_of(view.value)
        << (is_whole ? "" : print_place(view, view.offset));
  }
}

std::ostream& operator<<(std::ostream& out, Op op) { return out << info(op).name; }
std::ostream& operator<<(std::ostream& out, Ties ties) { return out << kTiesNames[static_cast<int>(ties)]; }
std::ostream& operator<<(std::ostream& out, Selection way) { return out << kSelectionNames[static_cast<int>(way)]; }
std::ostream& operator<<(std::ostream& out, const Window& window) {
  const char* separator = "";
  for (const Window::Pair& pair : {window.size, window.stride, window.dilation, window.before, window.after})
    out << std::exchange(separator, "/") << pair[0] << "x" << pair[1];
  return out;
}

}  // namespace

std::string print(const Dims& dims) { return "[" + joined(dims) + "]"; }

std::string print(const Graph& graph, const Node& node) {
  std::ostringstream out;
  const View& output = node.output;
  if (node.base == kNoValue) {
    out << declare(output.value, output, output.offset);
  } else {
    out << name_of(output.value) << " = " << name_of(node.base) << " with " << print_place(output, output.offset);
  }
  out << " = " << node.op << "(";
  const char* separator = "";
  for (const View& input : node.inputs) print_operand(out << std::exchange(separator, ", "), graph, input);
  out << ")";
#define LEGATO_PRINT(type, name, otherwise) \
  if (node.attributes.name != (otherwise)) out << " " #name "=" << node.attributes.name;
  LEGATO_ATTRIBUTES(LEGATO_PRINT)
#undef LEGATO_PRINT
  return out.str();
}

std::string print(const Graph& graph) {
  std::string text;
  for (ValueId id = 0; id < std::ssize(graph.values); ++id) {
    const Value& value = graph.values[id];
    if (value.origin == Value::Origin::kInput) text += declare(id, value.layout) + " = input\n";
    if (value.origin == Value::Origin::kUndefined) text += declare(id, value.layout) + " = undefined\n";
    if (value.origin == Value::Origin::kConstant && value.layout.rank() > 0)
      text += declare(id, value.layout) + " = table\n";
  }
  for (const Node& node : graph.nodes) text += print(graph, node) + "\n";
  for (const Graph::Result& result : graph.results)
    text += "argument " + std::to_string(result.argument) + " = " + name_of(result.value) + "\n";
  return text;
}

}  // namespace legato::tensor

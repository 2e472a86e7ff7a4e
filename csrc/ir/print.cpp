// Graphs as text that reads like Python.
#include "ir/graph.h"

namespace legato::ir {
namespace {

std::string operand_text(const Graph& graph, ValueId id) {
  return is_constant(id) ? brief(graph.constant(id)) : "v" + std::to_string(index_of(id));
}

std::string typed(const Graph& graph, ValueId id) {
  std::string text = operand_text(graph, id);
  const Value& value = graph.value(id);
  if (!value.is_tensor) return text;
  text += std::string(": ") + dtype_name(value.tensor.dtype) + "[";
  for (size_t i = 0; i < value.tensor.sizes.size(); ++i)
    text += (i > 0 ? ", " : "") + std::to_string(value.tensor.sizes[i]);
  return text + "]";
}

std::string joined(const Graph& graph, std::span<const ValueId> ids, PyObject* keywords = nullptr) {
  const Args names = keywords != nullptr ? items_of(keywords) : Args();
  const size_t positional = ids.size() - names.size();
  std::string text;
  for (size_t i = 0; i < ids.size(); ++i) {
    if (i > 0) text += ", ";
    if (i >= positional) text += text_of(names[i - positional]) + "=";
    text += operand_text(graph, ids[i]);
  }
  return text;
}

void print_block(const Graph& graph, const Block& block, const std::string& indent, const char* ending,
                 std::string& text) {
  for (const Statement& statement : block.statements) {
    text += indent + print(graph, statement) + "\n";
    for (const Block& nested : statement.blocks) print_block(graph, nested, indent + "    ", "yield", text);
  }
  text += indent + ending + (block.results.empty() ? "" : " ") + joined(graph, block.results) + "\n";
}

}  // namespace

std::string print(const Graph& graph, const Statement& statement) {
  const std::string operands = joined(graph, statement.operands, statement.keywords.get());
  const std::string target = statement.result != kNoValue ? typed(graph, statement.result) + " = " : "";
  switch (statement.kind) {
    case Kind::kItem:
      return target + operands + "[" + std::to_string(statement.index) + "]";
    case Kind::kCheck:
      return "check " + operand_text(graph, statement.operands[0]) +
             " == " + operand_text(graph, statement.operands[1]);
    case Kind::kIf:
      return joined(graph, statement.outputs) + " = if " + operands + ":";
    case Kind::kWhile:
      return joined(graph, statement.outputs) + " = while from " + operands + ":";
    default:
      return target + operand_text(graph, statement.callee) + "(" + operands + ")";
  }
}

std::string print(const Graph& graph) {
  std::string text = "graph(";
  for (size_t i = 0; i < graph.inputs.size(); ++i) text += (i > 0 ? ", " : "") + typed(graph, graph.inputs[i]);
  text += "):\n";
  print_block(graph, graph.body, "    ", "return", text);
  return text;
}

}  // namespace legato::ir

// Graphs as text that reads like Python.
#include "graph/graph.h"

namespace legato::graph {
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

void print_lines(const Graph& graph, const Block& block, const std::string& indent, std::string& text);

// As the Python that it stands for: it ends by assigning its results to the statement's outputs.
void print_block(const Graph& graph, const Statement& statement, const Block& block, const std::string& indent,
                 std::string& text) {
  print_lines(graph, block, indent, text);
  if (block.never_ran) {
    text += indent + "leave the graph  # this arm has not run yet\n";
  } else if (!statement.outputs.empty()) {
    text += indent + joined(graph, statement.outputs) + " = " + joined(graph, block.results) + "\n";
  } else if (block.statements.empty()) {
    text += indent + "pass\n";
  }
}

void print_lines(const Graph& graph, const Block& block, const std::string& indent, std::string& text) {
  for (const Statement& statement : block.statements) {
    if (statement.kind == Kind::kWhile)
      text += indent + joined(graph, statement.outputs) + " = " + joined(graph, statement.operands) + "\n";
    text += indent + print(graph, statement) + "\n";
    if (statement.kind == Kind::kIf) {
      print_block(graph, statement, statement.blocks[0], indent + "    ", text);
      text += indent + "else:\n";
    }
    if (!statement.blocks.empty()) print_block(graph, statement, statement.blocks[1], indent + "    ", text);
  }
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
      return "if " + operands + ":";
    case Kind::kWhile:
      return "while " + joined(graph, statement.blocks[0].results) + ":";
    default:
      return target + operand_text(graph, statement.callee) + "(" + operands + ")";
  }
}

std::string print(const Graph& graph) {
  std::string text = "graph(";
  for (size_t i = 0; i < graph.inputs.size(); ++i) text += (i > 0 ? ", " : "") + typed(graph, graph.inputs[i]);
  text += "):\n";
  print_lines(graph, graph.body, "    ", text);
  return text + "    return" + (graph.body.results.empty() ? "" : " ") + joined(graph, graph.body.results) + "\n";
}

}  // namespace legato::graph

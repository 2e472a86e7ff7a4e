#include "region/graph_view.h"

namespace legato::region {
namespace {

template <class Items, class Convert>
Ref tuple_of(const Items& items, Convert convert) {
  Ref tuple = checked(PyTuple_New(std::ssize(items)));
  Py_ssize_t i = 0;
  for (const auto& item : items) {
    Ref converted = convert(item);
    PyTuple_SET_ITEM(tuple.get(), i++, converted.release());
  }
  return tuple;
}

Ref or_none(const Ref& object) { return object ? object : none(); }
Ref fields(std::initializer_list<Ref> items) { return tuple_of(items, or_none); }
Ref ids(const std::vector<graph::ValueId>& values) {
  return tuple_of(values, [](graph::ValueId id) { return to_python(id); });
}

Ref value_fields(const graph::Value& value) {
  return fields({value.type, boolean(value.is_tensor), checked(PyUnicode_FromString(dtype_name(value.tensor.dtype))),
                 tuple_of(value.tensor.sizes, integer), to_python(value.same_as), integer(value.length)});
}

Ref block_fields(const graph::Graph& graph, const graph::Block& block);

Ref statement_fields(const graph::Graph& graph, const graph::Statement& statement) {
  const adapter::Role role = role_of(graph, statement);
  return fields({integer(static_cast<int>(statement.kind)), integer(static_cast<int>(role)), boolean(statement.writes),
                 to_python(statement.result), to_python(statement.callee), integer(statement.index), statement.keywords,
                 ids(statement.operands), ids(statement.releases),
                 tuple_of(statement.blocks, [&](const graph::Block& block) { return block_fields(graph, block); }),
                 ids(statement.outputs)});
}

Ref block_fields(const graph::Graph& graph, const graph::Block& block) {
  return fields({tuple_of(block.statements, [&](const auto& statement) { return statement_fields(graph, statement); }),
                 ids(block.results), boolean(block.never_ran)});
}

}  // namespace

adapter::Role role_of(const graph::Graph& graph, const graph::Statement& statement) {
  PyObject* callee = graph.constant_callee(statement);
  return callee != nullptr && adapter::owner_of(callee) != nullptr ? adapter::role_of(callee) : adapter::Role::kUnknown;
}

Ref to_python(graph::ValueId id) {
  if (id == graph::kNoValue) return none();
  const auto index = static_cast<Py_ssize_t>(graph::index_of(id));
  return integer(graph::is_constant(id) ? ~index : index);
}

Ref to_python(const graph::Graph& graph) {
  return fields({tuple_of(graph.constants, or_none), tuple_of(graph.values, value_fields), ids(graph.inputs),
                 block_fields(graph, graph.body)});
}

}  // namespace legato::region

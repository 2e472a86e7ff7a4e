#include "runtime/graph_view.h"

#include "adapter/registry.h"

namespace legato::runtime {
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
Ref ids(const std::vector<ir::ValueId>& values) {
  return tuple_of(values, [](ir::ValueId id) { return to_python(id); });
}

Ref value_fields(const ir::Value& value) {
  return fields({value.type, boolean(value.is_tensor), checked(PyUnicode_FromString(dtype_name(value.tensor.dtype))),
                 tuple_of(value.tensor.sizes, integer), to_python(value.same_as), integer(value.length)});
}

Ref block_fields(const ir::Graph& graph, const ir::Block& block);

Ref statement_fields(const ir::Graph& graph, const ir::Statement& statement) {
  PyObject* callee = graph.constant_callee(statement);
  const bool is_known = callee != nullptr && adapter::owner_of(callee) != nullptr;
  const adapter::Role role = is_known ? adapter::role_of(callee) : adapter::Role::kUnknown;
  return fields({integer(static_cast<int>(statement.kind)), integer(static_cast<int>(role)), boolean(statement.writes),
                 to_python(statement.result), to_python(statement.callee), integer(statement.index), statement.keywords,
                 ids(statement.operands), ids(statement.releases),
                 tuple_of(statement.blocks, [&](const ir::Block& block) { return block_fields(graph, block); }),
                 ids(statement.outputs)});
}

Ref block_fields(const ir::Graph& graph, const ir::Block& block) {
  return fields({tuple_of(block.statements, [&](const auto& statement) { return statement_fields(graph, statement); }),
                 ids(block.results), boolean(block.never_ran)});
}

}  // namespace

Ref to_python(ir::ValueId id) {
  if (id == ir::kNoValue) return none();
  const auto index = static_cast<Py_ssize_t>(ir::index_of(id));
  return integer(ir::is_constant(id) ? ~index : index);
}

Ref to_python(const ir::Graph& graph) {
  return fields({tuple_of(graph.constants, or_none), tuple_of(graph.values, value_fields), ids(graph.inputs),
                 block_fields(graph, graph.body)});
}

}  // namespace legato::runtime

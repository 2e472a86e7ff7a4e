#include "lower/subgraph.h"

#include <unordered_map>

#include "base/values.h"

namespace legato::lower {
namespace {

bool same_or_both_null(const Ref& a, const Ref& b) { return a && b ? same_value(a.get(), b.get()) : !a && !b; }

bool same_slot(const Slot& a, const Slot& b) {
  return a.role == b.role && a.escapes == b.escapes && a.is_operand == b.is_operand && a.length == b.length &&
         a.type.get() == b.type.get() && same_or_both_null(a.constant, b.constant);
}

bool same_step(const Step& a, const Step& b) {
  return a.operation.kind == b.operation.kind && a.operation.index == b.operation.index &&
         a.operation.callee.get() == b.operation.callee.get() && a.operands == b.operands && a.result == b.result &&
         same_or_both_null(a.operation.keywords, b.operation.keywords);
}

class SubgraphExtractor {
 public:
  SubgraphExtractor(const ir::Graph& graph, const Extent& extent)
      : graph_(graph), extent_(extent), subgraph_{extent.table} {}

  std::pair<Subgraph, Binding> make() && {
    for (uint32_t i = extent_.first; i < extent_.last; ++i) {
      const Extent::Part part = extent_.parts[i - extent_.first];
      if (part != Extent::Part::kSkipped) add(graph_.body.statements[i], part == Extent::Part::kPrologue);
    }
    std::ranges::sort(subgraph_.arguments);
    subgraph_.arguments.erase(std::unique(subgraph_.arguments.begin(), subgraph_.arguments.end()),
                              subgraph_.arguments.end());
    return {std::move(subgraph_), std::move(binding_)};
  }

 private:
  int32_t add_slot(ir::ValueId id, Slot slot) {
    binding_.values.push_back(id);
    subgraph_.slots.push_back(std::move(slot));
    return static_cast<int32_t>(subgraph_.slots.size() - 1);
  }

  // A constant that is a tensor, as a NumPy scalar can be, is an input like any other.
  int32_t slot_of(ir::ValueId id) {
    if (ir::is_constant(id) && !subgraph_.table->owns(as_object(Py_TYPE(graph_.constant(id))))) {
      return add_slot(id, {.constant = Ref::borrow(graph_.constant(id))});
    }
    const auto [entry, is_new] = slots_.try_emplace(id);
    if (is_new) {
      entry->second = add_slot(id, {.role = Slot::Role::kInput});
      binding_.inputs.emplace_back(entry->second, id);
    }
    return entry->second;
  }

  void add(const ir::Statement& statement, bool in_prologue) {
    const auto index = static_cast<int32_t>(subgraph_.steps.size());
    Step step{Operation(graph_, statement), {}, kNoSlot};
    step.operands.reserve(statement.operands.size());
    for (const ir::ValueId operand : statement.operands) {
      const int32_t slot = step.operands.emplace_back(slot_of(operand));
      const Slot::Role role = subgraph_.slots[slot].role;
      if (!in_prologue && (role == Slot::Role::kInput || role == Slot::Role::kPrologue))
        subgraph_.arguments.push_back(slot);
    }
    if (statement.result != ir::kNoValue) {
      const ir::Value& value = graph_.value(statement.result);
      const bool escapes = value.released_by >= extent_.last;
      const bool is_operand = statement.kind == ir::Kind::kOp && value.same_as != ir::kNoValue;
      step.result = slots_[statement.result] =
          add_slot(statement.result, {in_prologue ? Slot::Role::kPrologue : Slot::Role::kPlanned, escapes, is_operand,
                                      value.length, index, value.type});
      if (escapes) binding_.outputs.emplace_back(step.result, statement.result);
    }
    if (in_prologue) subgraph_.prologue.push_back(index);
    subgraph_.ops += statement.kind == ir::Kind::kOp ? 1 : 0;
    subgraph_.steps.push_back(std::move(step));
  }

  const ir::Graph& graph_;
  const Extent& extent_;
  Subgraph subgraph_;
  Binding binding_;
  std::unordered_map<ir::ValueId, int32_t> slots_;
};

}  // namespace

uint64_t Subgraph::hash() const {
  uint64_t result = mix(slots.size(), table);
  for (const Step& step : steps) {
    result = mix(result, step.operation.callee.get());
    for (const int32_t operand : step.operands) result = mix(result, operand);
  }
  return result;
}

bool Subgraph::operator==(const Subgraph& other) const {
  return table == other.table && prologue == other.prologue && std::ranges::equal(slots, other.slots, same_slot) &&
         std::ranges::equal(steps, other.steps, same_step);
}

std::pair<Subgraph, Binding> extract_subgraph(const ir::Graph& graph, const Extent& extent) {
  return SubgraphExtractor(graph, extent).make();
}

bool fits(const Slot& slot, PyObject* result) {
  if (slot.type && slot.type.get() != as_object(Py_TYPE(result))) return false;
  return slot.length < 0 || ((PyList_Check(result) || PyTuple_Check(result)) && Py_SIZE(result) == slot.length);
}

}  // namespace legato::lower

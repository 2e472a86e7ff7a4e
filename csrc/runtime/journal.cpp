// What a failed replay hands to the catch-up.
#include <unordered_map>

#include "adapter/memory.h"
#include "adapter/registry.h"
#include "base/values.h"
#include "runtime/segment.h"

namespace legato::runtime {
namespace {

class Answers {
 public:
  Answers(const graph::Graph& graph, const Registers& registers) : graph_(graph), registers_(registers) {}

  // What the value was, with a placeholder for each tensor that has died since. Their types go to `tensors`.
  Ref value_of(graph::ValueId id, std::vector<graph::TensorType>& tensors) {
    if (PyObject* live = registers_[id]) {
      describe(live, tensors);
      return Ref::borrow(live);
    }
    const graph::Value& value = graph_.value(id);
    if (value.same_as != graph::kNoValue) return value_of(value.same_as, tensors);
    if (value.length >= 0) return sequence(id, tensors);
    if (value.is_tensor) tensors.emplace_back(value.tensor).is_stale = true;
    Ref& placeholder = placeholders_[graph::index_of(id)];
    if (!placeholder)
      placeholder = call(adapter::type_info(as_type(value.type.get())).adapter->placeholder.get(), {value.type.get()});
    return placeholder;
  }

  // For a value that should be the same object as another.
  bool is_as_recorded(graph::ValueId id) const {
    return registers_[id] == nullptr || registers_[id] == registers_[graph_.value(id).same_as];
  }

 private:
  static void describe(PyObject* live, std::vector<graph::TensorType>& tensors) {
    if (adapter::is_tensor(live)) return tensors.push_back(adapter::describe(live));
    if (!PyTuple_Check(live) && !PyList_Check(live)) return;
    for (PyObject* item : items_of(live)) describe(item, tensors);
  }

  // From the statements that took it apart.
  Ref sequence(graph::ValueId id, std::vector<graph::TensorType>& tensors) {
    const graph::Value& value = graph_.value(id);
    std::vector<Ref> items;
    std::vector<PyObject*> plain;
    for (uint32_t i = value.defined_by; static_cast<int32_t>(items.size()) < value.length; ++i) {
      const graph::Statement& statement = graph_.body.statements[i];
      if (statement.kind != graph::Kind::kItem || statement.operands[0] != id) continue;
      plain.push_back(items.emplace_back(value_of(statement.result, tensors)).get());
    }
    return pack(as_type(value.type.get()), plain);
  }

  const graph::Graph& graph_;
  const Registers& registers_;
  std::unordered_map<uint32_t, Ref> placeholders_;
};

}  // namespace

record::Journal make_journal(const Segment& segment, const Registers& registers, uint32_t failed, const Ref& exception,
                             Monitor::Leaving leaving) {
  const graph::Kind kind = segment.graph.body.statements[failed].kind;
  const bool is_query = kind == graph::Kind::kOp || kind == graph::Kind::kState || kind == graph::Kind::kRead;
  size_t count = 0;
  while (count < segment.journal.size() && segment.journal[count].statements_before <= failed) ++count;
  const bool is_due = leaving == Monitor::Leaving::kBefore;
  if (is_due && is_query) --count;
  record::Journal journal;
  Answers answers(segment.graph, registers);
  for (size_t i = 0; i < count; ++i) {
    const record::Query& query = segment.journal[i];
    record::Journal::Answer& answer = journal.answers.emplace_back(record::Journal::Answer{query.callee});
    if (is_query && !is_due && i + 1 == count && (exception || registers.unexpected)) {
      answer.raised = static_cast<bool>(exception);
      answer.value = exception ? exception : registers.unexpected;
    } else if (query.given_back >= 0 && answers.is_as_recorded(query.value)) {
      answer.given_back = query.given_back;
    } else if (query.constant && (query.value == graph::kNoValue || registers[query.value] == nullptr)) {
      answer.value = query.constant;
    } else {
      answer.value = answers.value_of(query.value, answer.tensors);
    }
  }
  if (is_due) journal.answers.push_back({.is_due = true});
  return journal;
}

}  // namespace legato::runtime

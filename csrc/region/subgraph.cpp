#include "region/subgraph.h"

#include <cmath>
#include <unordered_map>

#include "base/hash.h"
#include "base/values.h"
#include "region/backend.h"
#include "region/graph_view.h"

namespace legato::region {
namespace {

bool same_or_both_null(const Ref& a, const Ref& b) { return a && b ? same_value(a.get(), b.get()) : !a && !b; }

bool same_slot(const Slot& a, const Slot& b) {
  return a.role == b.role && a.escapes == b.escapes && a.is_operand == b.is_operand && a.later == b.later &&
         a.length == b.length && a.same_as == b.same_as && a.type.get() == b.type.get() &&
         same_or_both_null(a.constant, b.constant);
}

bool same_step(const Step& a, const Step& b) {
  const auto same_block = [](const Step::Block& one, const Step::Block& other) {
    return one.results == other.results && std::ranges::equal(one.steps, other.steps, same_step);
  };
  return a.operation.kind == b.operation.kind && a.operation.index == b.operation.index &&
         a.operation.callee.get() == b.operation.callee.get() && a.operands == b.operands && a.result == b.result &&
         same_or_both_null(a.operation.keywords, b.operation.keywords) && a.outputs == b.outputs &&
         std::ranges::equal(a.blocks, b.blocks, same_block);
}

// An in-place operator such as `operator.iadd` has no role, since no adapter owns it.
bool writes_first_operand(const graph::Graph& graph, const graph::Statement& statement) {
  PyObject* callee = graph.constant_callee(statement);
  if (callee == nullptr || statement.operands.empty()) return false;
  return role_of(graph, statement) == adapter::Role::kWrite || (statement.writes && name_of(callee).starts_with('i'));
}

// Null unless the sum is exact even in float32.
Ref counted_on(PyObject* count, uint32_t steps) {
  constexpr double kExactInSingle = 1 << 24;
  if (!PyFloat_CheckExact(count)) return {};
  const double old = PyFloat_AS_DOUBLE(count);
  return old >= 0 && old == std::floor(old) && old + steps <= kExactInSingle ? checked(PyFloat_FromDouble(old + steps))
                                                                             : Ref();
}

class Extractor {
 public:
  explicit Extractor(Site& site) : site_(site), graph_(site.graph), extent_(site.extent) {}

  Subgraph extract() && {
    for (uint32_t i = extent_.first; i < extent_.last; ++i) {
      const Extent::Part part = extent_.parts[i - extent_.first];
      if (part != Extent::Part::kSkipped) add(graph_.body.statements[i], part == Extent::Part::kPrologue);
      if (const auto read = extent_.counter_reads.find(i); read != extent_.counter_reads.end())
        subgraph_.steps.back().operation = read->second;
    }
    std::ranges::sort(subgraph_.arguments);
    subgraph_.arguments.erase(std::unique(subgraph_.arguments.begin(), subgraph_.arguments.end()),
                              subgraph_.arguments.end());
    for (const auto& [slot, id] : site_.outputs)
      subgraph_.slots[slot].later.is_exposed = graph_.value(id).released_by == graph::kNoStatement;
    if (extent_.backend->traits.differentiates)
      note_later_uses(std::span(graph_.body.statements).subspan(extent_.last));
    return std::move(subgraph_);
  }

 private:
  int32_t add_slot(graph::ValueId id, Slot slot) {
    site_.values.push_back(id);
    subgraph_.slots.push_back(std::move(slot));
    return static_cast<int32_t>(subgraph_.slots.size() - 1);
  }

  int32_t find_slot(graph::ValueId id) const {
    const auto found = slots_.find(id);
    return found != slots_.end() ? found->second : kNoSlot;
  }

  int32_t slot_of(graph::ValueId id) {
    if (graph::is_constant(id) && !extent_.backend->takes_as_input(graph_.constant(id)))
      return add_slot(id, {.constant = Ref::borrow(graph_.constant(id))});
    const auto [entry, is_new] = slots_.try_emplace(id);
    if (is_new) {
      entry->second = add_slot(id, {.role = Slot::Role::kInput});
      site_.inputs.emplace_back(entry->second, id);
    }
    return entry->second;
  }

  std::vector<int32_t> read(const std::vector<graph::ValueId>& ids, bool in_prologue, int unread = -1) {
    std::vector<int32_t> slots;
    slots.reserve(ids.size());
    for (const graph::ValueId id : ids) {
      const bool is_read = !in_prologue && std::ssize(slots) != unread;
      const int32_t slot = slots.emplace_back(slot_of(id));
      if (is_read && subgraph_.slots[slot].is_argument()) subgraph_.arguments.push_back(slot);
    }
    return slots;
  }

  int32_t define(graph::ValueId id, const graph::Statement& statement, bool in_prologue) {
    const graph::Value& value = graph_.value(id);
    const bool is_alias = value.same_as != graph::kNoValue;
    const bool escapes = depth_ == 0 && value.released_by >= extent_.last;
    const int32_t slot = add_slot(id, {.role = in_prologue ? Slot::Role::kPrologue : Slot::Role::kBody,
                                       .escapes = escapes,
                                       .is_operand = statement.kind == graph::Kind::kOp && is_alias,
                                       .length = value.length,
                                       .same_as = is_alias ? find_slot(value.same_as) : kNoSlot,
                                       .type = value.type});
    if (escapes) site_.outputs.emplace_back(slot, id);
    return slots_[id] = slot;
  }

  Step step_for(const graph::Statement& statement, bool in_prologue) {
    const int unread = extent_.backend->unread_operand(graph_.constant_callee(statement));
    Step step{Operation(graph_, statement), read(statement.operands, in_prologue, unread)};
    for (const graph::ValueId id : statement.outputs) step.outputs.push_back(define(id, statement, in_prologue));
    for (const graph::Block& block : statement.blocks) step.blocks.push_back(block_for(block));
    if (statement.result != graph::kNoValue) step.result = define(statement.result, statement, in_prologue);
    subgraph_.ops += statement.kind == graph::Kind::kOp ? 1 : 0;
    return step;
  }

  // What can run ahead leaves its block for the prologue, so that a back end never meets a read of state.
  Step::Block block_for(const graph::Block& block) {
    const auto is_of_body = [&](graph::ValueId id) {
      return find_slot(id) != kNoSlot && subgraph_.slots[find_slot(id)].role == Slot::Role::kBody;
    };
    Step::Block copy;
    ++depth_;
    for (const graph::Statement& statement : block.statements) {
      if (can_run_ahead(graph_, statement, is_of_body)) {
        add(statement, true);
      } else {
        copy.steps.push_back(step_for(statement, false));
      }
    }
    --depth_;
    copy.results = read(block.results, false);
    return copy;
  }

  void add(const graph::Statement& statement, bool in_prologue) {
    const size_t first_slot = subgraph_.slots.size();
    Step step = step_for(statement, in_prologue);
    const auto index = static_cast<int32_t>(subgraph_.steps.size());
    for (Slot& slot : std::span(subgraph_.slots).subspan(first_slot)) {
      if (slot.role == (in_prologue ? Slot::Role::kPrologue : Slot::Role::kBody)) slot.step = index;
    }
    if (in_prologue) subgraph_.prologue.push_back(index);
    subgraph_.steps.push_back(std::move(step));
  }

  void note_later_reads(const std::vector<graph::ValueId>& ids) {
    for (const graph::ValueId id : ids) {
      const int32_t slot = find_slot(id);
      if (slot != kNoSlot && subgraph_.slots[slot].escapes) subgraph_.slots[slot].later.is_read = true;
    }
  }

  void note_later_uses(std::span<const graph::Statement> statements) {
    for (const graph::Statement& statement : statements) {
      note_later_reads(statement.operands);
      const int32_t first = statement.operands.empty() ? kNoSlot : find_slot(statement.operands[0]);
      if (first != kNoSlot && subgraph_.slots[first].is_argument() && writes_first_operand(graph_, statement))
        subgraph_.slots[first].later.is_written = true;
      for (const graph::Block& block : statement.blocks) {
        note_later_uses(block.statements);
        note_later_reads(block.results);
      }
    }
  }

  Site& site_;
  const graph::Graph& graph_;
  const Extent& extent_;
  Subgraph subgraph_;
  std::unordered_map<graph::ValueId, int32_t> slots_;
  int depth_ = 0;  // of the blocks that are being copied
};

}  // namespace

bool Extent::defines_in_body(const graph::Graph& graph, graph::ValueId id) const {
  if (graph::is_constant(id)) return false;
  const uint32_t origin = graph.value(id).defined_by;
  return origin >= first && origin < last && parts[origin - first] == Part::kBody;
}

Operation::Operation(const graph::Graph& graph, const graph::Statement& statement)
    : kind(statement.kind),
      index(statement.index),
      callee(Ref::borrow(graph.constant_callee(statement))),
      keywords(statement.keywords) {}

Ref Operation::perform(Args operands) const {
  switch (kind) {
    case graph::Kind::kPack:
      return pack(as_type(callee.get()), operands);
    case graph::Kind::kItem: {
      const bool has_item = (PyList_Check(operands[0]) || PyTuple_Check(operands[0])) && index < Py_SIZE(operands[0]);
      return has_item ? Ref::borrow(items_of(operands[0])[index]) : Ref();
    }
    case graph::Kind::kCheck:
      return same_value(operands[1], operands[0]) ? none() : Ref();
    default: {
      Ref result = Ref::steal(invoke(callee.get(), operands, keywords.get()));
      return result && kind == graph::Kind::kRead && index > 0 ? counted_on(result.get(), index) : result;
    }
  }
}

uint64_t Subgraph::hash() const {
  uint64_t result = slots.size();
  for (const Step& step : steps) {
    result = mix(result, step.operation.callee.get());
    for (const int32_t operand : step.operands) result = mix(result, operand);
  }
  return result;
}

bool Subgraph::operator==(const Subgraph& other) const {
  return prologue == other.prologue && std::ranges::equal(slots, other.slots, same_slot) &&
         std::ranges::equal(steps, other.steps, same_step);
}

Subgraph extract_subgraph(Site& site) { return Extractor(site).extract(); }

bool can_run_ahead(const graph::Graph& graph, const graph::Statement& statement,
                   const std::function<bool(graph::ValueId)>& is_of_body) {
  using enum adapter::Role;
  if (std::ranges::any_of(statement.operands, is_of_body)) return false;
  if (statement.kind != graph::Kind::kRead)
    return statement.kind == graph::Kind::kScalar || statement.kind == graph::Kind::kItem ||
           statement.kind == graph::Kind::kCheck;
  const adapter::Role role = role_of(graph, statement);
  return role == kMetadata || role == kSizes || role == kStateRead;
}

bool fits(const Slot& slot, PyObject* result) {
  if (slot.type && slot.type.get() != as_object(Py_TYPE(result))) return false;
  return slot.length < 0 || ((PyList_Check(result) || PyTuple_Check(result)) && Py_SIZE(result) == slot.length);
}

Values::Values(const Subgraph& subgraph) : subgraph_(subgraph) {
  slots_.resize(subgraph.slots.size());
  std::ranges::fill(slots_, nullptr);
}

Values::~Values() {
  for (PyObject* object : owned_) Py_DECREF(object);
}

void Values::set(int32_t slot, Ref object) {
  owned_.push_back(object.get());
  slots_[slot] = object.release();
}

void Values::hold(Ref object) {
  owned_.push_back(object.get());
  object.release();
}

bool Values::perform(const Step& step) {
  SmallVector<PyObject*, 12> operands;
  for (const int32_t slot : step.operands) operands.push_back((*this)[slot]);
  Ref result = step.operation.perform({operands.data(), operands.size()});
  if (!result && PyErr_Occurred() != nullptr) throw PythonError{};
  if (!result || step.result == kNoSlot) return result.get() == Py_None;
  if (!fits(subgraph_.slots[step.result], result.get())) return false;
  set(step.result, std::move(result));
  return true;
}

}  // namespace legato::region

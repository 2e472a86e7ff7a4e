#include "record/statements.h"

#include <algorithm>

#include "adapter/memory.h"
#include "adapter/registry.h"
#include "base/helpers.h"
#include "record/identity.h"
#include "record/users_code.h"

namespace legato::record {

Ref example_of(PyObject* input) {
  if (adapter::type_info(Py_TYPE(input)).sort == adapter::Sort::kHandle) return Ref::borrow(Py_TYPE(input));
  return Ref::borrow(is_atom(input) ? input : nullptr);
}

void refuse_address() { throw Stop{.reason = "the id() of an object that was made in this call is used as a number"}; }

ValueId Statements::constant(PyObject* object) {
  if (const uint32_t known = constants_.get(object)) return ValueId{(known - 1) | graph::kConstantBit};
  const ValueId id = recording_.graph.add_constant(object);
  constants_.set(object, graph::index_of(id) + 1);
  return id;
}

ValueId Statements::input(Source source) {
  if (is_input(source)) return inputs_[source];
  PyObject* seen = sources_.adopted(source);
  graph::Value value;
  if (seen != nullptr && adapter::is_tensor(seen))
    value = {.type = Ref::borrow(Py_TYPE(seen)), .tensor = adapter::describe(seen), .is_tensor = true};
  recording_.sources.push_back(source);
  recording_.addresses.push_back(seen);
  recording_.examples.push_back(seen != nullptr ? example_of(origins_.original(seen)) : Ref());
  inputs_.resize(recording_.steps.size(), graph::kNoValue);
  return inputs_[source] = recording_.graph.inputs.emplace_back(recording_.graph.add_value(std::move(value)));
}

ValueId Statements::value_of(Origin& origin) {
  if (origin.is_nowhere()) refuse_address();
  if (origin.pinned) return constant(origin.original);
  if (!origin.place.at_entry()) return origin.place.value;
  const guard::Step& step = recording_.steps[origin.place.source];
  return step.load == guard::Load::kConstant ? constant(step.key.get()) : input(origin.place.source);
}

ValueId Statements::operand(PyObject* object) {
  if (!has_parts(object)) {
    Origin* origin = origins_.is_fixed(object) && is_permanent(object) ? nullptr : sources_.outside(object);
    return origin != nullptr ? value_of(*origin) : constant(object);
  }
  if (origins_.is_constant(object, false)) return constant(origins_.frozen_copy(object).get());
  return emit_call(graph::Kind::kPack, as_object(Py_TYPE(object)), parts_of(object), nullptr);
}

ValueId Statements::emit_call(graph::Kind kind, PyObject* callee, Args args, PyObject* keywords, bool has_result) {
  graph::Statement statement{.kind = kind, .keywords = Ref::borrow(keywords)};
  statement.callee =
      kind == graph::Kind::kPack || adapter::owner_of(callee) != nullptr ? constant(callee) : operand(callee);
  std::vector<ValueId> packs;
  for (PyObject* arg : args) {
    const ValueId id = statement.operands.emplace_back(operand(arg));
    if (has_parts(arg) && !graph::is_constant(id)) packs.push_back(id);
  }
  const ValueId result = emit(std::move(statement), has_result);
  for (const ValueId id : packs) release(id);
  return result;
}

ValueId Statements::emit(graph::Statement statement, bool has_result) {
  graph::Graph& graph = recording_.graph;
  if (has_result)
    statement.result = graph.add_value({.defined_by = static_cast<uint32_t>(graph.body.statements.size())});
  recording_.sites.push_back(machine_.site());
  recording_.locations.push_back(statement.kind == graph::Kind::kOp ? location() : Location{});
  return graph.body.statements.emplace_back(std::move(statement)).result;
}

Location Statements::location() {
  const interp::Frame* frame = blamed_frame();
  if (frame == nullptr) return {};
  const interp::Frame& users = *users_frame(machine_);
  return {.function = weak_reference(frame->function()),
          .code = Ref::borrow(frame->code->object),
          .offset = frame->instruction().offset,
          .users_code = Ref::borrow(users.code->object),
          .users_offset = users.instruction().offset};
}

void Statements::check(ValueId id, PyObject* expected, bool may_turn_dynamic) {
  const graph::Graph& graph = recording_.graph;
  const graph::Statement& maker = graph.body.statements[graph.value(id).defined_by];
  has_dynamic_check_ = has_dynamic_check_ || (maker.kind == graph::Kind::kScalar && origins_.has_tokens());
  if (may_turn_dynamic) recording_.may_turn_dynamic.insert(recording_.graph.body.statements.size());
  emit({.kind = graph::Kind::kCheck, .operands = {id, constant(expected)}}, false);
}

void Statements::check_same(Place left, Place right, bool same, bool may_turn_dynamic) {
  graph::Statement statement{.kind = graph::Kind::kScalar, .callee = constant(LEGATO_HELPER("is_"))};
  for (const Place place : {left, right})
    statement.operands.push_back(place.at_entry() ? input(place.source) : place.value);
  check(emit(std::move(statement), true), same ? Py_True : Py_False, may_turn_dynamic);
}

void Statements::release(ValueId id) {
  std::vector<graph::Statement>& statements = recording_.graph.body.statements;
  statements.back().releases.push_back(id);
  recording_.graph.value(id).released_by = statements.size() - 1;
}

void Statements::release_on_death(Origin& result) {
  if (Py_TYPE(result.object)->tp_weaklistoffset == 0) {
    unwatchable_.emplace_back(Ref::borrow(result.object), &result);
    return;
  }
  if (!death_callback_) {
    static PyMethodDef definition = {"on_death", on_death, METH_O, nullptr};
    death_callback_ = checked(PyCFunction_New(&definition, checked(PyCapsule_New(this, nullptr, nullptr)).get()));
  }
  weak_references_.push_back(checked(PyWeakref_NewRef(result.object, death_callback_.get())));
  by_weak_reference_.set(weak_references_.back().get(), &result);
}

void Statements::sweep(bool all) {
  constexpr Py_ssize_t kRecent = 16;
  const auto release_if_dead = [&](const std::pair<Ref, Origin*>& result) {
    if (Py_REFCNT(result.first.get()) > 1) return false;
    origins_.forget(result.first.get());
    release(result.second->place.value);
    return true;
  };
  const auto first = all || std::ssize(unwatchable_) < kRecent ? unwatchable_.begin() : unwatchable_.end() - kRecent;
  unwatchable_.erase(std::remove_if(first, unwatchable_.end(), release_if_dead), unwatchable_.end());
}

PyObject* Statements::on_death(PyObject* capsule, PyObject* weak) {
  return for_python([&] {
    Statements& self = *static_cast<Statements*>(PyCapsule_GetPointer(capsule, nullptr));
    if (self.recording_.graph.body.statements.empty()) return none();  // the recording has been handed over
    const Origin& origin = *self.by_weak_reference_.get(weak);
    self.origins_.forget(origin.object);
    try {
      self.release(origin.place.value);
    } catch (const std::bad_alloc&) {
      return none();  // it then ends with the graph
    }
    return none();
  });
}

}  // namespace legato::record

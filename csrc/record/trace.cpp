// Origins, sources and statements.
#include "record/trace.h"

#include <algorithm>
#include <bit>
#include <functional>

#include "adapter/memory.h"
#include "adapter/registry.h"
#include "base/helpers.h"
#include "compat/objects.h"
#include "interp/finalizers.h"
#include "record/identity.h"
#include "record/users_code.h"

namespace legato::record {

using guard::Load;
using guard::Step;
using guard::Test;

namespace {

constexpr int kDeepestData = 24;
// What a graph or a guard may keep alive: not a class of the user's, nor a module.
bool is_permanent(PyObject* fixed) {
  if (PyType_Check(fixed)) return is_immutable(as_type(fixed)) || adapter::owner_of(fixed) != nullptr;
  return !PyModule_Check(fixed);
}

PyObject* packer_for(PyObject* object) {
  if (PySlice_Check(object)) return as_object(&PySlice_Type);
  return PyList_Check(object) ? LEGATO_HELPER("list_of") : LEGATO_HELPER("tuple_of");
}

[[noreturn]] void refuse_address() {
  throw Stop{.reason = "the id() of an object that was made in this call is used as a number"};
}

// Its result is one of the objects that it gets, or holds them.
bool selects(PyObject* callee) {
  return callee == LEGATO_HELPER("min") || callee == LEGATO_HELPER("max") || callee == LEGATO_HELPER("sorted") ||
         callee == LEGATO_HELPER("tuple_getitem");
}

// A list or a set anew, and a tuple or a slice if any part is.
template <class CopyPart>
Ref copy_with(PyObject* value, CopyPart copy_part) {
  if (PySet_CheckExact(value)) return checked(PySet_New(value));
  if (!has_parts(value)) return Ref::borrow(value);
  std::vector<Ref> copies;
  std::vector<PyObject*> parts;
  for (PyObject* part : parts_of(value)) parts.push_back(copies.emplace_back(copy_part(part)).get());
  if (!PyList_Check(value) && std::ranges::equal(parts, parts_of(value))) return Ref::borrow(value);
  return pack(Py_TYPE(value), parts);
}

}  // namespace

Trace::Trace(interp::Machine& machine, History& history, Dynamic dynamic)
    : reads(machine, recording), machine_(machine), history_(history), dynamic_(dynamic) {}

// The weak references go first, so that no callback finds this half destroyed.
Trace::~Trace() { weak_references_.clear(); }

PyObject* Trace::original(PyObject* object) const {
  const Origin* origin = token_count_ > 0 ? origins_.get(object) : nullptr;
  return origin != nullptr && origin->original != nullptr ? origin->original : object;
}

PyObject* Trace::real(PyObject* object) const {
  const Origin* origin = token_count_ > 0 ? origins_.get(object) : nullptr;
  return origin != nullptr && origin->copy_of != nullptr ? origin->copy_of : original(object);
}

bool Trace::is_fixed(PyObject* object) const {
  return PyType_Check(object) ? !is_built_class(object) : goes_by_identity(object);
}

Ref example_of(PyObject* input) {
  if (adapter::type_info(Py_TYPE(input)).sort == adapter::Sort::kHandle) return Ref::borrow(Py_TYPE(input));
  return Ref::borrow(is_atom(input) ? input : nullptr);
}

void Trace::add_built_class(PyObject* type) {
  hold(type);
  built_classes_.set(type, true);
}

Origin* Trace::outside(PyObject* object) {
  if (Origin* origin = origins_.get(object)) return origin;
  return is_fixed(object) ? &track(object, {constant_source(object)}) : nullptr;
}

Origin& Trace::track(PyObject* object, Place place) {
  if (place.at_entry()) hold(object);
  Origin& origin = storage_.emplace_back(Origin{object, place});
  origins_.set(object, &origin);
  return origin;
}

void Trace::add_address(PyObject* number) {
  hold(number);
  Origin& origin = track(number, {});
  origin.original = number;
  origin.is_address = true;
  ++token_count_;
}

void Trace::add_wrapper(PyObject* instance, PyObject* token) {
  hold(instance);
  wrappers_.set(instance, token);
}

void Trace::pin_addresses_if_needed() {
  for (size_t i = 0; has_possible_address_ && i < storage_.size(); ++i) {
    if (storage_[i].is_address && !storage_[i].is_nowhere()) pin(storage_[i]);
  }
}

void Trace::hold(PyObject* object) {
  if (is_held_.get(object)) return;
  is_held_.set(object, true);
  held_.push_back(Ref::borrow(object));
  if (interp::is_finalizable(object)) finalizables_.push_back(object);
}

void Trace::hold_finalizable(PyObject* object) {
  hold(object);
  if (std::ranges::count(finalizables_, object) == 0) finalizables_.push_back(object);
}

Source Trace::add_step(Step step) {
  uint64_t path = mix(static_cast<uint64_t>(step.load), step.word);
  if (step.from != guard::kNoSource) path = mix(path, recording.paths[step.from]);
  if (PyObject* key = step.key.get(); key != nullptr && step.load != Load::kApply) {
    if (step.load == Load::kWeak) key = referent(key);
    path = is_scalar(key) ? mix(path, PyObject_Hash(key)) : mix(path, key);
  }
  for (const Source operand : step.operands) path = mix(path, recording.paths[operand]);
  recording.paths.push_back(path);
  recording.last_reads.emplace_back();
  adopted_.emplace_back();
  inputs_.push_back(ir::kNoValue);
  recording.step_sites.push_back(machine_.depth() > 0 ? machine_.site() : 0);
  recording.steps.push_back(std::move(step));
  return recording.steps.size() - 1;
}

template <class Same>
Source Trace::find_or_add(Step& step, uint64_t hash, Same same) {
  const auto key = [&] { return reinterpret_cast<const void*>(hash | 1U); };
  for (; const uint32_t known = loads_.get(key()); hash += 2) {
    if (std::invoke(same, recording.steps[known - 1], step)) return known - 1;
  }
  const Source source = add_step(std::move(step));
  loads_.set(key(), source + 1);
  return source;
}

Source Trace::load(Step step) { return find_or_add(step, step.load_hash(), &Step::loads_as); }

Source Trace::constant_source(PyObject* object) {
  if (is_fixed(object) && !is_permanent(object)) {
    return load({.load = Load::kWeak, .key = checked(PyWeakref_NewRef(object, nullptr))});
  }
  return load({.load = Load::kConstant, .key = Ref::borrow(object)});
}

Source Trace::apply(PyObject* callee, Args args, PyObject* keywords, bool is_exact) {
  const Origin* origin = origins_.get(callee);
  Step step{.load = Load::kApply,
            .from = origin != nullptr ? origin->place.source : constant_source(callee),
            .key = Ref::borrow(keywords)};
  for (PyObject* arg : args) step.operands.push_back(source_of(arg, is_exact));
  return load(std::move(step));
}

void Trace::verify_guards() {
  machine_.list_frames(roots_);
  verified_ = std::make_unique<guard::Loaded>(roots_);
}

void Trace::verify() {
  if (!verified_) return;
  if (!verified_->run(recording.steps)) {
    const std::string guard = guard::describe_test(recording.steps, verified_->size() - 1);
    verified_.reset();
    throw_error(PyExc_SystemError, "a bug in Legato: the guard `%s` fails on the call that made it", guard.c_str());
  }
  // Its references would keep the recorder from seeing an object die.
  if (!finalizables_.empty()) verified_.reset();
}

void Trace::test(Source source, Test test, PyObject* expected, uint64_t number) {
  const bool joins = source + 1 == recording.steps.size() && recording.steps.back().test == Test::kNone;
  Step step = joins ? std::move(recording.steps.back()) : Step{.from = source};
  step.test = test;
  step.expected = Ref::borrow(expected);
  step.number = number;
  if (joins) {
    recording.steps.back() = std::move(step);
    return verify();
  }
  find_or_add(step, mix(mix(step.load_hash(), static_cast<uint64_t>(test)), number), std::equal_to());
  verify();
}

void Trace::test_word(Source source, PyObject* object, Py_ssize_t offset, PyObject* keep) {
  add_step({.test = Test::kWord,
            .from = source,
            .word = offset,
            .number = reinterpret_cast<uintptr_t>(field_at(object, offset)),
            .expected = Ref::borrow(keep)});
  verify();
}

void Trace::test_distinct(std::vector<Source> sources, size_t leading) {
  if (leading == 0 || sources.size() < 2) return;
  add_step({.test = Test::kDistinct, .number = leading, .operands = std::move(sources)});
}

bool Trace::is_at_entry(PyObject* object) {
  const Origin* origin = origins_.get(object);
  if (origin != nullptr && !PyList_Check(object)) return origin->pinned || origin->place.at_entry();
  if (has_parts(object))
    return std::ranges::all_of(parts_of(object), [&](PyObject* part) { return is_at_entry(part); });
  return is_constant(object, true) || is_fixed(object);
}

// A list is packed anew even if it has a source, since the segment may have changed it.
Source Trace::source_of(PyObject* object, bool is_exact) {
  const Origin* origin = origins_.get(object);
  if (origin != nullptr && !origin->pinned && !PyList_Check(object)) return origin->place.source;
  is_exact = is_exact || (is_constant(object, true) && holds_nan(object));
  if (const Source source = is_exact ? plain.locate(original(object)) : guard::kNoSource; source != guard::kNoSource)
    return source;
  // The program may store a NaN that it has made, and no later call makes that one again.
  if (PyFloat_CheckExact(object) && holds_nan(object)) return constant_source(compat::unshared_copy(object).get());
  if (!(is_exact && has_parts(object)) && is_constant(object, false)) return constant_source(frozen_copy(object).get());
  if (!has_parts(object)) return constant_source(object);
  const Source packed = apply(packer_for(object), parts_of(object), nullptr, is_exact);
  if (is_immutable(Py_TYPE(object)) && Py_TYPE(object)->tp_base == &PyBaseObject_Type) return packed;
  return load({.load = Load::kApply, .from = constant_source(as_object(Py_TYPE(object))), .operands = {packed}});
}

bool Trace::is_constant(PyObject* value, bool frozen, int depth) const {
  if (is_atom(value)) return token(value) == nullptr;
  if (depth > kDeepestData || (frozen && PyList_Check(value))) return false;
  const auto all_constant = [&](Args parts) {
    return std::ranges::all_of(parts, [&](PyObject* part) { return is_constant(part, frozen, depth + 1); });
  };
  if (!frozen && is_set_of_names(value)) {
    return origins_.get(value) == nullptr && all_constant(items_of(tuple_from(value).get()));
  }
  if (PyFrozenSet_CheckExact(value)) {
    const Ref items = tuple_from(value);
    return std::ranges::all_of(items_of(items.get()), is_atom) && all_constant(items_of(items.get()));
  }
  return has_parts(value) && all_constant(parts_of(value));
}

// Of a constant: one that no later change to a list can reach, with no token in it.
Ref Trace::frozen_copy(PyObject* value) const {
  return copy_with(original(value), [&](PyObject* part) { return frozen_copy(part); });
}

Ref Trace::fresh_copy(PyObject* value) const {
  if (value == nullptr || is_atom(value) || origins_.get(value) != nullptr) return Ref::borrow(value);
  return copy_with(value, [&](PyObject* part) { return fresh_copy(part); });
}

// Lists may be nested without end, and hold themselves.
void Trace::pin(PyObject* value) {
  if (token_count_ == 0) return;
  std::vector<PyObject*> waiting;
  std::unordered_set<PyObject*> seen;
  for (;; value = waiting.back(), waiting.pop_back()) {
    if (PyObject* wrapped = wrapped_token(value)) value = wrapped;
    if (Origin* origin = token(value)) {
      if (is_atom(value)) pin(*origin);
    } else if (has_parts(value) && seen.insert(value).second) {
      waiting.insert(waiting.end(), parts_of(value).rbegin(), parts_of(value).rend());
    }
    if (waiting.empty()) return;
  }
}

void Trace::pin(Origin& token) {
  if (token.is_nowhere()) refuse_address();
  if (std::exchange(token.pinned, true)) return;
  require_constant(token.place, token.original, Adopt::kOutside, false);
}

Ref Trace::derive(PyObject* callee, Args args, PyObject* keywords, PyObject* result, Adopt how) {
  if (std::ranges::all_of(args, [&](PyObject* arg) { return is_at_entry(arg); })) {
    return adopt(apply(callee, args, keywords, selects(callee)), result, how);
  }
  const uint64_t key = mix(machine_.site(), callee);
  return adopt_result(emit_call(ir::Kind::kScalar, callee, args, keywords), result, key, how, true);
}

ValueId Trace::constant(PyObject* object) {
  if (const uint32_t known = constants_.get(object)) return ValueId{(known - 1) | ir::kConstantBit};
  const ValueId id = recording.graph.add_constant(object);
  constants_.set(object, ir::index_of(id) + 1);
  return id;
}

ValueId Trace::input(Source source) {
  if (inputs_[source] != ir::kNoValue) return inputs_[source];
  ir::Value value;
  if (PyObject* object = adopted_[source].value; object != nullptr && adapter::is_tensor(object)) {
    value = {.type = Ref::borrow(Py_TYPE(object)), .tensor = adapter::describe(object), .is_tensor = true};
  }
  PyObject* seen = adopted_[source].value;
  recording.sources.push_back(source);
  recording.addresses.push_back(seen);
  recording.examples.push_back(seen != nullptr ? example_of(original(seen)) : Ref());
  return inputs_[source] = recording.graph.inputs.emplace_back(recording.graph.add_value(std::move(value)));
}

ValueId Trace::value_of(Origin& origin) {
  if (origin.is_nowhere()) refuse_address();
  if (origin.pinned) return constant(origin.original);
  if (!origin.place.at_entry()) return origin.place.value;
  const Step& step = recording.steps[origin.place.source];
  return step.load == Load::kConstant ? constant(step.key.get()) : input(origin.place.source);
}

ValueId Trace::operand(PyObject* object) {
  if (!has_parts(object)) {
    Origin* origin = is_fixed(object) && is_permanent(object) ? nullptr : outside(object);
    return origin != nullptr ? value_of(*origin) : constant(object);
  }
  if (is_constant(object, false)) return constant(frozen_copy(object).get());
  return emit_call(ir::Kind::kPack, as_object(Py_TYPE(object)), parts_of(object), nullptr);
}

ValueId Trace::emit_call(ir::Kind kind, PyObject* callee, Args args, PyObject* keywords, bool has_result) {
  ir::Statement statement{.kind = kind, .keywords = Ref::borrow(keywords)};
  statement.callee =
      kind == ir::Kind::kPack || adapter::owner_of(callee) != nullptr ? constant(callee) : operand(callee);
  std::vector<ValueId> packs;
  for (PyObject* arg : args) {
    const ValueId id = statement.operands.emplace_back(operand(arg));
    if (has_parts(arg) && !ir::is_constant(id)) packs.push_back(id);
  }
  const ValueId result = emit(std::move(statement), has_result);
  for (const ValueId id : packs) release(id);
  return result;
}

ValueId Trace::emit(ir::Statement statement, bool has_result) {
  ir::Graph& graph = recording.graph;
  if (has_result)
    statement.result = graph.add_value({.defined_by = static_cast<uint32_t>(graph.body.statements.size())});
  recording.sites.push_back(machine_.site());
  recording.locations.push_back(statement.kind == ir::Kind::kOp ? location() : Location{});
  return graph.body.statements.emplace_back(std::move(statement)).result;
}

interp::Frame* Trace::blamed_frame() const {
  size_t skipped = 0;
  for (size_t i = machine_.depth(); i-- > 0;) {
    interp::Frame* frame = machine_.stack()[i].frame;
    if (!frame->code->hidden && skipped++ == frames_skipped) return frame;
  }
  return nullptr;
}

Location Trace::location() {
  const interp::Frame* frame = blamed_frame();
  if (frame == nullptr) return {};
  const interp::Frame& users = *users_frame(machine_);
  return {.function = checked(PyWeakref_NewRef(frame->function(), nullptr)),
          .code = Ref::borrow(frame->code->object),
          .offset = frame->instruction().offset,
          .users_code = Ref::borrow(users.code->object),
          .users_offset = users.instruction().offset};
}

void Trace::check(ValueId id, PyObject* expected, bool may_turn_dynamic) {
  const ir::Graph& graph = recording.graph;
  const ir::Statement& maker = graph.body.statements[graph.value(id).defined_by];
  has_dynamic_check_ = has_dynamic_check_ || (maker.kind == ir::Kind::kScalar && token_count_ > 0);
  if (may_turn_dynamic) recording.may_turn_dynamic.insert(recording.graph.body.statements.size());
  emit({.kind = ir::Kind::kCheck, .operands = {id, constant(expected)}}, false);
}

void Trace::require_same(Place left, Place right, bool same) {
  if (left.at_entry() && right.at_entry())
    return test(left.source, same ? Test::kSame : Test::kDifferent, nullptr, right.source);
  ir::Statement statement{.kind = ir::Kind::kScalar, .callee = constant(LEGATO_HELPER("is_"))};
  for (const Place place : {left, right})
    statement.operands.push_back(place.at_entry() ? input(place.source) : place.value);
  check(emit(std::move(statement), true), same ? Py_True : Py_False, false);
}

void Trace::release(ValueId id) {
  std::vector<ir::Statement>& statements = recording.graph.body.statements;
  statements.back().releases.push_back(id);
  recording.graph.value(id).released_by = statements.size() - 1;
}

void Trace::sweep(bool all) {
  constexpr size_t kRecent = 16;
  const size_t first = all || unwatchable_.size() < kRecent ? 0 : unwatchable_.size() - kRecent;
  const auto dead = std::remove_if(unwatchable_.begin() + static_cast<Py_ssize_t>(first), unwatchable_.end(),
                                   [&](const std::pair<Ref, Origin*>& result) {
                                     if (Py_REFCNT(result.first.get()) > 1) return false;
                                     origins_.set(result.first.get(), nullptr);
                                     release(result.second->place.value);
                                     return true;
                                   });
  unwatchable_.erase(dead, unwatchable_.end());
}

PyObject* Trace::on_death(PyObject* capsule, PyObject* weak) {
  return for_python([&] {
    Trace& trace = *static_cast<Trace*>(PyCapsule_GetPointer(capsule, nullptr));
    if (trace.recording.graph.body.statements.empty()) return none();  // the recording has been handed over
    const Origin& origin = *trace.by_weak_reference_.get(weak);
    trace.origins_.set(origin.object, nullptr);
    try {
      trace.release(origin.place.value);
    } catch (const std::bad_alloc&) {
      return none();  // it then ends with the graph
    }
    return none();
  });
}

}  // namespace legato::record

#include "record/adopter.h"

#include <algorithm>

#include "adapter/memory.h"
#include "adapter/registry.h"
#include "base/helpers.h"
#include "base/limits.h"
#include "compat/objects.h"
#include "interp/finalizers.h"

namespace legato::record {

using guard::Load;
using guard::Test;

namespace {

constexpr int kDeepestTuple = 100;
// The items of a longer tuple never turn dynamic.
constexpr Py_ssize_t kLongestWatched = 256;

bool is_fresh(Adopt how) { return how != Adopt::kOutside && how != Adopt::kConstant && how != Adopt::kChanging; }

// Whether `mark_dynamic`, or its framework's own marker, may have marked some of the tensor's axes.
bool may_be_marked(PyObject* tensor) {
  if (PyDict_GET_SIZE(LEGATO_HELPER("dynamic_axes")) > 0) return true;
  PyObject** attributes = compat::dict_place(tensor);
  PyObject* name = adapter::type_info(Py_TYPE(tensor)).adapter->dynamic_axes.get();
  return attributes != nullptr && *attributes != nullptr && PyDict_GetItem(*attributes, name) != nullptr;
}

// One bit for each axis whose size is 0 or 1.
Ref unit_axes(PyObject* tensor) {
  uint64_t bits = 0;
  for (const int64_t size : adapter::describe(tensor).sizes) bits = 2 * bits + (size <= 1 ? 1 : 0);
  return checked(PyLong_FromUnsignedLongLong(bits));
}

// Whether the callee's result is one of its arguments' own objects, or holds them.
bool selects(PyObject* callee) {
  return callee == LEGATO_HELPER("min") || callee == LEGATO_HELPER("max") || callee == LEGATO_HELPER("sorted") ||
         callee == LEGATO_HELPER("tuple_getitem");
}

}  // namespace

Ref Adopter::adopt(Source source, PyObject* value, Adopt how) {
  const bool can_change = guard::reads_heap(recording_.steps, source);
  if (sources_.is_adopted(source)) {
    if (can_change) reads_.again(source, origins_.original(value));
  } else {
    if (can_change) value = reads_.first(source, origins_.original(value));
    if (can_change && value != nullptr) origins_.hold(value);
    parts_seen_ = 0;
    const Ref result = adopt_at({source}, value, recording_.paths[source], how, 0);
    if (result) origins_.hold(result.get());
    sources_.set_adopted(source, result.get());
    if (result && !origins_.finalizables().empty() && interp::is_users_finalizable(result.get())) note_holders(source);
  }
  return adopted_again(source);
}

// An object with a finalizer may die with any of the objects that lead to it, so their deaths are watched too.
void Adopter::note_holders(Source source) {
  for (source = recording_.steps[source].from; source != guard::kNoSource; source = recording_.steps[source].from) {
    PyObject* holder = sources_.adopted(source);
    if (holder == nullptr || PyTuple_Check(holder) || origins_.find(holder) == nullptr || origins_.is_fixed(holder))
      continue;
    if (!origins_.hold_finalizable(holder)) return;
  }
}

Ref Adopter::adopt_result(ValueId id, PyObject* value, uint64_t key, Adopt how, bool known) {
  adopting_known_ = known;
  parts_seen_ = 0;
  return adopt_at({.value = id}, value, key, how, 0);
}

Ref Adopter::adopt_unseen(ValueId id, PyObject* value) {
  return make_token({.value = id}, call(as_object(&PyBaseObject_Type), {}), value);
}

Ref Adopter::adopt_at(Place place, PyObject* value, uint64_t key, Adopt how, int depth) {
  if (value == nullptr) {
    guards_.test(place.source, Test::kAbsent);
    return {};
  }
  if (is_scalar(value)) return adopt_scalar(place, origins_.original(value), key, how);
  if (PyRange_Check(value) && how == Adopt::kDerived) {
    PyObject* range = origins_.original(value);
    const Ref bounds[] = {attribute(range, "start"), attribute(range, "stop"), attribute(range, "step")};
    return make_token(place, call(as_object(&PyRange_Type), {bounds[0].get(), bounds[1].get(), bounds[2].get()}),
                      range);
  }
  if (is_atom(value) || (PyFrozenSet_CheckExact(value) && origins_.is_constant(value, true))) {
    require_constant(place, value, how, false);
    return Ref::borrow(value);
  }
  if (const Origin* copy = place.at_entry() ? copies_.get(value) : nullptr) {
    guards_.test(place.source, Test::kSame, nullptr, copy->place.source);
    return Ref::borrow(copy->object);
  }
  const bool is_tracked = origins_.find(value) != nullptr;
  if (!is_tracked && (PyTuple_Check(value) || PySlice_Check(value) || (is_fresh(how) && PyList_Check(value)))) {
    if (depth > kDeepestTuple) throw Stop{.reason = "a tuple is nested too deeply"};
    return adopt_sequence(place, value, key, how, depth);
  }
  return place.at_entry() ? adopt_object(place, value) : adopt_tensor(place.value, value);
}

bool Adopter::turns_dynamic(PyObject* scalar, uint64_t key, Adopt how) {
  if (how == Adopt::kDerived) return true;
  if (PyLong_CheckExact(scalar)) {
    constexpr uint64_t kLowestAddress = 1U << 22U;
    has_possible_address_ =
        has_possible_address_ || PyLong_AsUnsignedLongLongMask(scalar) - kLowestAddress < (1ULL << 56U);
  }
  if (how == Adopt::kConstant || dynamic_ == Dynamic::kNever) return false;
  if (history_.varies(key, scalar) || how == Adopt::kChanging) return true;
  return how == Adopt::kSizes && PyLong_CheckExact(scalar) &&
         (dynamic_ == Dynamic::kAlways || history_.marked_sizes.contains(PyNumber_AsSsize_t(scalar, nullptr)));
}

Ref Adopter::adopt_scalar(Place place, PyObject* value, uint64_t key, Adopt how) {
  const bool dynamic = turns_dynamic(value, key, how);
  // A NaN gets no token: containers find it only by its address, so they would not find a copy.
  Ref copy = dynamic && !holds_nan(value) ? compat::unshared_copy(value) : Ref();
  if (copy) return make_token(place, std::move(copy), value);
  require_constant(place, value, how, !dynamic && dynamic_ != Dynamic::kNever);
  return Ref::borrow(value);
}

Ref Adopter::make_token(Place place, Ref copy, PyObject* value) {
  require_type(place, value);
  origins_.hold(value);
  origins_.hold(copy.get());
  origins_.make_token(origins_.track(copy.get(), place), value);
  return copy;
}

// Whether the value is plain data of which no part has been seen to change. It notes every part in the history.
bool Adopter::is_steady(PyObject* value, uint64_t key, Adopt how, int depth) {
  // Tuples that share their parts can have more of them than memory holds.
  if (++parts_seen_ > 10 * limits.container_items) throw Stop{.reason = "a tuple has too many parts"};
  if (is_scalar(value)) return !turns_dynamic(value, key, how);
  if (is_atom(value) || (is_fresh(how) && is_set_of_names(value))) return true;
  if (depth > kDeepestTuple || !has_parts(value)) return false;
  if (PyList_Check(value) && !is_fresh(how)) return false;
  const Args parts = parts_of(value);
  if (static_cast<Py_ssize_t>(parts.size()) > kLongestWatched && how != Adopt::kDerived)
    return origins_.is_constant(value, !is_fresh(how));
  bool steady = true;
  for (size_t i = 0; i < parts.size(); ++i) steady = is_steady(parts[i], mix(key, i), how, depth + 1) && steady;
  return steady;
}

Ref Adopter::adopt_sequence(Place place, PyObject* value, uint64_t key, Adopt how, int depth) {
  const Args parts = parts_of(value);
  if (is_steady(value, key, how, depth)) {
    require_constant(place, origins_.frozen_copy(value).get(), how,
                     dynamic_ != Dynamic::kNever && std::ranges::any_of(parts, is_scalar));
    return origins_.frozen_copy(value);
  }
  require_type(place, value);
  if (!place.at_entry()) {
    recording_.graph.value(place.value).length = static_cast<int32_t>(parts.size());
  } else if (!PySlice_Check(value)) {
    guards_.test(place.source, Test::kLength, nullptr, parts.size());
  }
  // A copy would have another `__dict__`, or lose a struct sequence's hidden fields.
  const bool can_copy = has_parts(value) || is_fresh(how) ||
                        (Py_TYPE(value)->tp_dictoffset == 0 && Py_TYPE(value)->tp_new != nullptr &&
                         _PyType_Lookup(Py_TYPE(value), LEGATO_NAME("n_sequence_fields")) == nullptr);
  const Ref kept = Ref::borrow(value);
  std::vector<Ref> adopted;
  std::vector<PyObject*> items;
  bool has_results = false;
  for (size_t i = 0; i < parts.size(); ++i) {
    Place item;
    if (place.at_entry()) {
      item.source = guards_.load_item(place.source, value, i);
    } else {
      item.value = statements_.emit(
          {.kind = graph::Kind::kItem, .index = static_cast<uint32_t>(i), .operands = {place.value}}, true);
    }
    const Adopt item_how = can_copy ? how : Adopt::kConstant;
    if (item.at_entry() && sources_.is_adopted(item.source)) {
      adopted.push_back(adopted_again(item.source));
    } else {
      adopted.push_back(adopt_at(item, parts[i], mix(key, i), item_how, depth + 1));
    }
    items.push_back(adopted.back().get());
    if (item.at_entry()) {
      origins_.hold(items.back());
      if (!sources_.is_adopted(item.source)) reads_.first(item.source, origins_.original(parts[i]));
      sources_.set_adopted(item.source, items.back());
    }
    has_results = has_results || !(is_atom(parts[i]) || origins_.is_constant(parts[i], false));
  }
  if (!place.at_entry() && has_results) statements_.release(place.value);
  const bool same = !PyList_Check(value) && std::ranges::equal(items, parts);
  Ref result = same || !can_copy ? kept : pack(Py_TYPE(value), items);
  if (!place.at_entry() || PyList_Check(value)) return result;
  Origin& origin = origins_.track(result.get(), place);
  if (result.get() != value && !is_fresh(how)) {
    origins_.hold(origin.copy_of = value);
    copies_.set(value, &origin);
  }
  return result;
}

Ref Adopter::adopt_object(Place place, PyObject* value) {
  const adapter::Sort sort = adapter::type_info(Py_TYPE(value)).sort;
  if (sort == adapter::Sort::kSharedScalar) {
    Ref copy = make_token(place, compat::bytewise_copy(value), origins_.original(value));
    origins_.find(copy.get())->known = true;
    return copy;
  }
  Origin* origin = origins_.find(value);
  if (origins_.is_fixed(value)) {
    require_identity(place.source, value);
  } else if (origin != nullptr && origin->place.at_entry()) {
    guards_.test(place.source, Test::kSame, nullptr, origin->place.source);
  } else if (origin != nullptr) {
    // An op has returned this very object.
    require_type(place, value);
    statements_.check_same(origin->place, place, true, true);
  } else {
    require_type(place, value);
    // An immutable scalar from outside is more often a setting than data.
    origins_.track(value, place).known = sort == adapter::Sort::kTensor && Py_TYPE(value)->tp_weaklistoffset == 0;
    if (sort == adapter::Sort::kTensor) note_sizes(place.source, value);
    if (PyCFunction_Check(value)) guards_.test_word(place.source, value, offsetof(PyCFunctionObject, m_ml));
    if (Py_IS_TYPE(value, &PyMemberDescr_Type) || Py_IS_TYPE(value, &PyGetSetDescr_Type)) {
      static_assert(offsetof(PyMemberDescrObject, d_member) == offsetof(PyGetSetDescrObject, d_getset));
      guards_.test_word(place.source, value, offsetof(PyMemberDescrObject, d_member));
      const Source owner =
          guards_.load({.load = Load::kField, .from = place.source, .word = offsetof(PyDescrObject, d_type)});
      adopt(owner, as_object(PyDescr_TYPE(value)));
    }
  }
  return Ref::borrow(value);
}

void Adopter::note_sizes(Source source, PyObject* tensor) {
  if (dynamic_ == Dynamic::kNever) return;
  if (may_be_marked(tensor)) {
    const Ref sizes = call(LEGATO_HELPER("marked_sizes"), {tensor});
    for (PyObject* size : items_of(sizes.get())) history_.marked_sizes.insert(PyNumber_AsSsize_t(size, nullptr));
  }
  uint64_t hash = 0;
  for (const int64_t size : adapter::describe(tensor).sizes) hash = mix(hash, size);
  if (history_.varies(recording_.paths[source], hash)) resized_.emplace_back(source, unit_axes(tensor));
}

void Adopter::finish() {
  // Guards on objects tell their addresses apart as keys. That is not enough if a plain number may be such an address.
  for (size_t i = 0; has_possible_address_ && i < origins_.all().size(); ++i) {
    if (Origin& origin = origins_.all()[i]; origin.is_address && !origin.is_nowhere()) pin(origin);
  }
  // Code tends to take another path for a size of 0 or 1. So where a check depends on dynamic values, inputs with such
  // an axis get a variant of their own, which is cheaper than the split that the check's failure would cause.
  static PyMethodDef definition = {
      "unit_axes", [](PyObject*, PyObject* tensor) { return for_python([&] { return unit_axes(tensor); }); }, METH_O,
      nullptr};
  static PyObject* const read = checked(PyCFunction_New(&definition, nullptr)).release();
  for (const auto& [tensor, axes] : resized_) {
    if (!statements_.has_dynamic_check() || !statements_.is_input(tensor)) continue;
    guards_.test(guards_.load_call(read, {tensor}), Test::kEqual, axes.get());
  }
}

// Adopts any result of a statement that is no plain data: a tensor, a handle or a class.
Ref Adopter::adopt_tensor(ValueId id, PyObject* value) {
  if (PyType_Check(value)) {
    statements_.check(id, value, false);
    return Ref::borrow(value);
  }
  const adapter::Sort sort = adapter::type_info(Py_TYPE(value)).sort;
  Origin* earlier = sort != adapter::Sort::kSharedScalar ? origins_.find(value) : nullptr;
  const ValueId same_as = earlier != nullptr ? statements_.value_of(*earlier) : graph::kNoValue;
  graph::Value& described = recording_.graph.value(id);
  described.type = Ref::borrow(Py_TYPE(value));
  described.same_as = same_as;
  described.is_tensor = sort != adapter::Sort::kHandle;
  if (described.is_tensor && journal_tensors.empty()) {
    described.tensor = adapter::describe(value);
  } else if (described.is_tensor) {
    described.tensor = std::move(journal_tensors.back());
    journal_tensors.pop_back();
  }
  if (earlier != nullptr) {
    statements_.release(id);
    return Ref::borrow(value);
  }
  Ref result = sort == adapter::Sort::kSharedScalar ? compat::bytewise_copy(value) : Ref::borrow(value);
  Origin& origin = origins_.track(result.get(), {.value = id});
  origin.known = adopting_known_;
  if (sort == adapter::Sort::kSharedScalar) origins_.make_token(origin, origins_.original(value));
  statements_.release_on_death(origin);
  return result;
}

void Adopter::require_constant(Place place, PyObject* value, Adopt how, bool may_turn_dynamic) {
  if (!place.at_entry()) return statements_.check(place.value, value, may_turn_dynamic);
  const bool is_singleton = value == Py_None || PyBool_Check(value) || value == done();
  guards_.test(place.source, is_singleton ? Test::kIs : Test::kEqual, value);
  plain_.note(place.source, value, is_fresh(how));
}

void Adopter::require_type(Place place, PyObject* value) {
  if (place.at_entry()) {
    guards_.test(place.source, Test::kType, weak_reference(as_object(Py_TYPE(value))).get());
  } else {
    recording_.graph.value(place.value).type = Ref::borrow(Py_TYPE(value));
  }
}

void Adopter::require_identity(Source source, PyObject* value) {
  const guard::Step& step = recording_.steps[source];
  if (step.load == Load::kConstant || step.load == Load::kWeak) return;
  if (PyType_Check(value) || PyModule_Check(value)) {
    guards_.test(source, Test::kIsWeak, weak_reference(value).get());
  } else if (PyCFunction_Check(value) && PyCFunction_GET_SELF(value) != nullptr &&
             PyType_Check(PyCFunction_GET_SELF(value))) {
    // A class's C method is made anew by each look-up.
    require_type({source}, value);
    guards_.test_word(source, value, offsetof(PyCFunctionObject, m_ml));
    adopt(guards_.load({.load = Load::kField, .from = source, .word = offsetof(PyCFunctionObject, m_self)}),
          PyCFunction_GET_SELF(value));
  } else {
    guards_.test(source, Test::kIs, value);
  }
}

// Lists may be nested without end, and hold themselves.
void Adopter::pin(PyObject* value) {
  if (!origins_.has_tokens()) return;
  std::vector<PyObject*> waiting;
  std::unordered_set<PyObject*> seen;
  for (;;) {
    if (PyObject* wrapped = origins_.wrapped_token(value)) value = wrapped;
    if (Origin* origin = origins_.token(value)) {
      if (is_atom(value)) pin(*origin);
    } else if (has_parts(value) && seen.insert(value).second) {
      waiting.insert(waiting.end(), parts_of(value).rbegin(), parts_of(value).rend());
    }
    if (waiting.empty()) return;
    value = waiting.back();
    waiting.pop_back();
  }
}

void Adopter::pin(Origin& token) {
  if (token.is_nowhere()) refuse_address();
  if (std::exchange(token.pinned, true)) return;
  require_constant(token.place, token.original, Adopt::kOutside, false);
}

Ref Adopter::derive(PyObject* callee, Args args, PyObject* keywords, PyObject* result, Adopt how) {
  if (std::ranges::all_of(args, [&](PyObject* arg) { return sources_.is_at_entry(arg); })) {
    return adopt(sources_.apply(callee, args, keywords, selects(callee)), result, how);
  }
  const uint64_t key = mix(machine_.site(), callee);
  return adopt_result(statements_.emit_call(graph::Kind::kScalar, callee, args, keywords), result, key, how, true);
}

}  // namespace legato::record

// Adoption: the guards and checks that let the recording rely on a value that it did not make.
#include <algorithm>
#include <cstring>

#include "adapter/memory.h"
#include "adapter/registry.h"
#include "base/helpers.h"
#include "base/limits.h"
#include "compat/objects.h"
#include "interp/finalizers.h"
#include "record/trace.h"

namespace legato::record {

using guard::Load;
using guard::Test;

namespace {

constexpr int kDeepestTuple = 100;
// The items of a longer tuple never turn dynamic.
constexpr Py_ssize_t kLongestWatched = 256;

bool is_fresh(Adopt how) { return how != Adopt::kOutside && how != Adopt::kConstant; }

Ref unshared_copy_of_object(PyObject* object) {
  PyTypeObject* type = Py_TYPE(object);
  Ref copy = checked(PyType_GenericAlloc(type, 0));
  std::memcpy(copy.get() + 1, object + 1, type->tp_basicsize - sizeof(PyObject));
  return copy;
}

// By `mark_dynamic`, or by its framework's own marker.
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

}  // namespace

Ref Trace::adopt(Source source, PyObject* value, Adopt how) {
  const bool can_change = guard::reads_heap(recording.steps, source);
  if (adopted_[source].done) {
    if (can_change) reads.again(source, original(value));
  } else {
    if (can_change) value = reads.first(source, original(value));
    if (can_change && value != nullptr) hold(value);
    parts_seen_ = 0;
    const Ref result = adopt_at({source}, value, recording.paths[source], how, 0);
    if (result) hold(result.get());
    adopted_[source] = {true, result.get()};
    if (result && !finalizables_.empty() && interp::is_users_finalizable(result.get())) note_holders(source);
  }
  return adopted_again(source);
}

// What leads to an object with a finalizer may be the last to hold it.
void Trace::note_holders(Source source) {
  for (source = recording.steps[source].from; source != guard::kNoSource; source = recording.steps[source].from) {
    PyObject* holder = adopted_[source].value;
    if (holder == nullptr || PyTuple_Check(holder) || origins_.get(holder) == nullptr || is_fixed(holder)) continue;
    if (std::ranges::count(finalizables_, holder) > 0) return;
    finalizables_.push_back(holder);
  }
}

Ref Trace::adopted_again(Source source) const { return fresh_copy(adopted_[source].value); }

Ref Trace::adopt_result(ValueId id, PyObject* value, uint64_t key, Adopt how, bool known) {
  adopting_known_ = known;
  parts_seen_ = 0;
  return adopt_at({.value = id}, value, key, how, 0);
}

Ref Trace::adopt_unseen(ValueId id, PyObject* value) {
  return make_token({.value = id}, call(as_object(&PyBaseObject_Type), {}), value);
}

Ref Trace::adopt_at(Place place, PyObject* value, uint64_t key, Adopt how, int depth) {
  if (value == nullptr) {
    test(place.source, Test::kAbsent);
    return {};
  }
  if (is_scalar(value)) return adopt_scalar(place, original(value), key, how);
  if (PyRange_Check(value) && how == Adopt::kDerived) {
    PyObject* range = original(value);
    const Ref bounds[] = {attribute(range, "start"), attribute(range, "stop"), attribute(range, "step")};
    return make_token(place, call(as_object(&PyRange_Type), {bounds[0].get(), bounds[1].get(), bounds[2].get()}),
                      range);
  }
  if (is_atom(value) || (PyFrozenSet_CheckExact(value) && is_constant(value, true))) {
    require_constant(place, value, how, false);
    return Ref::borrow(value);
  }
  if (const Origin* copy = place.at_entry() ? copies_.get(value) : nullptr) {
    test(place.source, Test::kSame, nullptr, copy->place.source);
    return Ref::borrow(copy->object);
  }
  const bool is_tracked = origins_.get(value) != nullptr;
  if (!is_tracked && (PyTuple_Check(value) || PySlice_Check(value) || (is_fresh(how) && PyList_Check(value)))) {
    if (depth > kDeepestTuple) throw Stop{.reason = "a tuple is nested too deeply"};
    return adopt_sequence(place, value, key, how, depth);
  }
  return place.at_entry() ? adopt_object(place, value) : adopt_tensor(place.value, value);
}

bool Trace::turns_dynamic(PyObject* scalar, uint64_t key, Adopt how) {
  if (how == Adopt::kDerived) return true;
  if (PyLong_CheckExact(scalar)) {
    constexpr uint64_t kLowestAddress = 1U << 22U;
    has_possible_address_ =
        has_possible_address_ || PyLong_AsUnsignedLongLongMask(scalar) - kLowestAddress < (1ULL << 56U);
  }
  if (how == Adopt::kConstant || dynamic_ == Dynamic::kNever) return false;
  if (history_.varies(key, scalar)) return true;
  return how == Adopt::kSizes && PyLong_CheckExact(scalar) &&
         (dynamic_ == Dynamic::kAlways || history_.marked_sizes.contains(PyNumber_AsSsize_t(scalar, nullptr)));
}

Ref Trace::adopt_scalar(Place place, PyObject* value, uint64_t key, Adopt how) {
  const bool dynamic = turns_dynamic(value, key, how);
  // A copy of a NaN would be another key, and another item.
  Ref copy = dynamic && !holds_nan(value) ? compat::unshared_copy(value) : Ref();
  if (copy) return make_token(place, std::move(copy), value);
  require_constant(place, value, how, !dynamic && dynamic_ != Dynamic::kNever);
  return Ref::borrow(value);
}

Ref Trace::make_token(Place place, Ref copy, PyObject* value) {
  require_type(place, value);
  hold(value);
  hold(copy.get());
  track(copy.get(), place).original = value;
  ++token_count_;
  return copy;
}

// Plain data, none of which has been seen to change. It notes all of it in the history.
bool Trace::is_steady(PyObject* value, uint64_t key, Adopt how, int depth) {
  // Tuples that share their parts can have more of them than memory holds.
  if (++parts_seen_ > 10 * limits.container_items) throw Stop{.reason = "a tuple has too many parts"};
  if (is_scalar(value)) return !turns_dynamic(value, key, how);
  if (is_atom(value) || (is_fresh(how) && is_set_of_names(value))) return true;
  if (depth > kDeepestTuple || !has_parts(value)) return false;
  if (PyList_Check(value) && !is_fresh(how)) return false;
  const Args parts = parts_of(value);
  if (static_cast<Py_ssize_t>(parts.size()) > kLongestWatched && how != Adopt::kDerived)
    return is_constant(value, !is_fresh(how));
  bool steady = true;
  for (size_t i = 0; i < parts.size(); ++i) steady = is_steady(parts[i], mix(key, i), how, depth + 1) && steady;
  return steady;
}

Place Trace::item_of(Place place, PyObject* sequence, size_t index) {
  if (!place.at_entry()) {
    return {.value = emit({.kind = ir::Kind::kItem, .index = static_cast<uint32_t>(index), .operands = {place.value}},
                          true)};
  }
  if (PySlice_Check(sequence)) {
    return {load({.load = Load::kField,
                  .from = place.source,
                  .word = static_cast<Py_ssize_t>(offsetof(PySliceObject, start) + index * sizeof(PyObject*))})};
  }
  return {load({.load = Load::kItem, .from = place.source, .word = static_cast<Py_ssize_t>(index)})};
}

Ref Trace::adopt_sequence(Place place, PyObject* value, uint64_t key, Adopt how, int depth) {
  const Args parts = parts_of(value);
  if (is_steady(value, key, how, depth)) {
    require_constant(place, frozen_copy(value).get(), how,
                     dynamic_ != Dynamic::kNever && std::ranges::any_of(parts, is_scalar));
    return frozen_copy(value);
  }
  require_type(place, value);
  if (!place.at_entry()) {
    recording.graph.value(place.value).length = static_cast<int32_t>(parts.size());
  } else if (!PySlice_Check(value)) {
    test(place.source, Test::kLength, nullptr, parts.size());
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
    const Place item = item_of(place, value, i);
    const Adopt item_how = can_copy ? how : Adopt::kConstant;
    if (item.at_entry() && adopted_[item.source].done) {
      adopted.push_back(adopted_again(item.source));
    } else {
      adopted.push_back(adopt_at(item, parts[i], mix(key, i), item_how, depth + 1));
    }
    items.push_back(adopted.back().get());
    if (item.at_entry()) {
      hold(items.back());
      if (!adopted_[item.source].done) reads.first(item.source, original(parts[i]));
      adopted_[item.source] = {true, items.back()};
    }
    has_results = has_results || !(is_atom(parts[i]) || is_constant(parts[i], false));
  }
  if (!place.at_entry() && has_results) release(place.value);
  const bool same = !PyList_Check(value) && std::ranges::equal(items, parts);
  Ref result = same || !can_copy ? kept : pack(Py_TYPE(value), items);
  if (!place.at_entry() || PyList_Check(value)) return result;
  Origin& origin = track(result.get(), place);
  if (result.get() != value && !is_fresh(how)) {
    hold(origin.copy_of = value);
    copies_.set(value, &origin);
  }
  return result;
}

Ref Trace::adopt_object(Place place, PyObject* value) {
  const adapter::Sort sort = adapter::type_info(Py_TYPE(value)).sort;
  if (sort == adapter::Sort::kSharedScalar) {
    Ref copy = make_token(place, unshared_copy_of_object(value), original(value));
    origins_.get(copy.get())->known = true;
    return copy;
  }
  Origin* origin = origins_.get(value);
  if (is_fixed(value)) {
    require_identity(place.source, value);
  } else if (origin != nullptr && origin->place.at_entry()) {
    test(place.source, Test::kSame, nullptr, origin->place.source);
  } else if (origin != nullptr) {
    // An op has returned this very object.
    require_type(place, value);
    ir::Statement same{.kind = ir::Kind::kScalar, .callee = constant(LEGATO_HELPER("is_"))};
    same.operands = {origin->place.value, input(place.source)};
    check(emit(std::move(same), true), Py_True, true);
  } else {
    require_type(place, value);
    // An immutable scalar from outside is more often a setting than data.
    track(value, place).known = sort == adapter::Sort::kTensor && Py_TYPE(value)->tp_weaklistoffset == 0;
    if (sort == adapter::Sort::kTensor) note_sizes(place.source, value);
    if (PyCFunction_Check(value)) test_word(place.source, value, offsetof(PyCFunctionObject, m_ml));
    if (Py_IS_TYPE(value, &PyMemberDescr_Type) || Py_IS_TYPE(value, &PyGetSetDescr_Type)) {
      static_assert(offsetof(PyMemberDescrObject, d_member) == offsetof(PyGetSetDescrObject, d_getset));
      test_word(place.source, value, offsetof(PyMemberDescrObject, d_member));
      const Source owner = load({.load = Load::kField, .from = place.source, .word = offsetof(PyDescrObject, d_type)});
      adopt(owner, as_object(PyDescr_TYPE(value)));
    }
  }
  return Ref::borrow(value);
}

void Trace::note_sizes(Source source, PyObject* tensor) {
  if (dynamic_ == Dynamic::kNever) return;
  if (may_be_marked(tensor)) {
    const Ref sizes = call(LEGATO_HELPER("marked_sizes"), {tensor});
    for (PyObject* size : items_of(sizes.get())) history_.marked_sizes.insert(PyNumber_AsSsize_t(size, nullptr));
  }
  uint64_t hash = 0;
  for (const int64_t size : adapter::describe(tensor).sizes) hash = mix(hash, size);
  if (history_.varies(recording.paths[source], hash)) resized_.emplace_back(source, unit_axes(tensor));
}

void Trace::guard_unit_axes() {
  static PyMethodDef definition = {
      "unit_axes", [](PyObject*, PyObject* tensor) { return for_python([&] { return unit_axes(tensor); }); }, METH_O,
      nullptr};
  static PyObject* const read = checked(PyCFunction_New(&definition, nullptr)).release();
  for (const auto& [tensor, axes] : resized_) {
    if (!has_dynamic_check_ || inputs_[tensor] == ir::kNoValue) continue;
    test(load({.load = Load::kApply, .from = constant_source(read), .operands = {tensor}}), Test::kEqual, axes.get());
  }
}

// Or a handle, or a class: whatever else a statement may return.
Ref Trace::adopt_tensor(ValueId id, PyObject* value) {
  if (PyType_Check(value)) {
    check(id, value, false);
    return Ref::borrow(value);
  }
  const adapter::Sort sort = adapter::type_info(Py_TYPE(value)).sort;
  Origin* earlier = sort != adapter::Sort::kSharedScalar ? origins_.get(value) : nullptr;
  const ValueId same_as = earlier != nullptr ? value_of(*earlier) : ir::kNoValue;
  ir::Value& described = recording.graph.value(id);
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
    release(id);
    return Ref::borrow(value);
  }
  Ref result = sort == adapter::Sort::kSharedScalar ? unshared_copy_of_object(value) : Ref::borrow(value);
  Origin& origin = track(result.get(), {.value = id});
  origin.known = adopting_known_;
  if (sort == adapter::Sort::kSharedScalar) {
    origin.original = original(value);
    ++token_count_;
  }
  if (Py_TYPE(value)->tp_weaklistoffset == 0) {
    unwatchable_.emplace_back(result, &origin);
    return result;
  }
  if (!death_callback_) {
    static PyMethodDef definition = {"on_death", on_death, METH_O, nullptr};
    death_callback_ = checked(PyCFunction_New(&definition, checked(PyCapsule_New(this, nullptr, nullptr)).get()));
  }
  by_weak_reference_.set(weak_references_.emplace_back(checked(PyWeakref_NewRef(value, death_callback_.get()))).get(),
                         &origin);
  return result;
}

void Trace::require_equal(Place place, PyObject* value, bool may_turn_dynamic) {
  if (!place.at_entry()) return check(place.value, value, may_turn_dynamic);
  const bool is_singleton = value == Py_None || PyBool_Check(value) || value == done();
  test(place.source, is_singleton ? Test::kIs : Test::kEqual, value);
}

void Trace::require_constant(Place place, PyObject* value, Adopt how, bool may_turn_dynamic) {
  require_equal(place, value, may_turn_dynamic);
  if (place.at_entry()) plain.note(place.source, value, is_fresh(how));
}

void Trace::require_type(Place place, PyObject* value) {
  if (place.at_entry()) {
    test(place.source, Test::kType, checked(PyWeakref_NewRef(as_object(Py_TYPE(value)), nullptr)).get());
  } else {
    recording.graph.value(place.value).type = Ref::borrow(Py_TYPE(value));
  }
}

void Trace::require_identity(Source source, PyObject* value) {
  const guard::Step& step = recording.steps[source];
  if (step.load == Load::kConstant || step.load == Load::kWeak) return;
  if (PyType_Check(value) || PyModule_Check(value)) {
    test(source, Test::kIsWeak, checked(PyWeakref_NewRef(value, nullptr)).get());
  } else if (PyCFunction_Check(value) && PyCFunction_GET_SELF(value) != nullptr &&
             PyType_Check(PyCFunction_GET_SELF(value))) {
    // A class's C method is made anew by each look-up.
    require_type({source}, value);
    test_word(source, value, offsetof(PyCFunctionObject, m_ml));
    adopt(load({.load = Load::kField, .from = source, .word = offsetof(PyCFunctionObject, m_self)}),
          PyCFunction_GET_SELF(value));
  } else {
    test(source, Test::kIs, value);
  }
}

}  // namespace legato::record

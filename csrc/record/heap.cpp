#include "record/heap.h"

#include <algorithm>

#include "adapter/registry.h"
#include "base/helpers.h"
#include "base/limits.h"
#include "base/scope.h"
#include "compat/objects.h"
#include "compat/sets.h"
#include "record/actions.h"

namespace legato::record {

using guard::Load;
using guard::Test;

namespace {

Ref real_item(PyObject* dict, PyObject* key) {
  PyObject* value = PyDict_GetItemWithError(dict, key);
  if (value == nullptr && PyErr_Occurred() != nullptr) throw PythonError{};
  return Ref::borrow(value);
}

Ref size_of(PyObject* container) { return call(LEGATO_HELPER("size_of"), {container}); }

// Under `catch_warnings(record=True)`, any op may append to this list.
bool collects_warnings(PyObject* list) {
  PyObject* show = PyDict_GetItem(LEGATO_HELPER("warnings_globals"), LEGATO_NAME("_showwarnmsg_impl"));
  return show != nullptr && PyCFunction_Check(show) && PyCFunction_GET_SELF(show) == list;
}

// Ops read the warnings module's state as they run, and statements change it. A guard would read it too early, and an
// effect would write it too late.
void refuse_warnings_state(PyObject* dict, PyObject* key, bool writes) {
  if (dict != LEGATO_HELPER("warnings_globals") || (!writes && key != LEGATO_NAME("filters"))) return;
  throw Stop{.reason = "the warnings module's " + brief(key) + " is used directly",
             .hint = "use warnings.filterwarnings()"};
}

bool hashes_in_c(PyObject* key, int depth) {
  constexpr int kDeepest = 16;
  if (is_atom(key)) return true;
  for (PyObject* name : {LEGATO_NAME("__hash__"), LEGATO_NAME("__eq__")}) {
    PyObject* method = _PyType_Lookup(Py_TYPE(key), name);
    if (PyFunction_Check(method) && adapter::role_of(method) != adapter::Role::kIdentity && !adapter::is_tensor(key))
      return false;
  }
  return !PyTuple_Check(key) ||
         (depth < kDeepest &&
          std::ranges::all_of(items_of(key), [&](PyObject* item) { return hashes_in_c(item, depth + 1); }));
}

bool has_dict(PyObject* object) { return Py_TYPE(object)->tp_dictoffset != 0; }

bool is_thread_local(PyObject* object) { return derives_from(Py_TYPE(object), as_type(LEGATO_HELPER("thread_local"))); }

// Whether the item is a count, or a rate that a scheduler sets. Taking it for a constant would waste a recording.
bool is_changing(PyObject* dict, PyObject* key) {
  if (!PyUnicode_CheckExact(key)) return false;
  if (Py_IS_TYPE(dict, as_type(LEGATO_HELPER("defaultdict")))) {
    const Ref count = real_item(dict, key);
    return count && PyLong_CheckExact(count.get());
  }
  PyObject* witness = PyDict_GetItem(LEGATO_HELPER("SCHEDULED"), key);
  const Ref rate = witness != nullptr && real_item(dict, witness) ? real_item(dict, key) : Ref();
  return rate && (PyFloat_CheckExact(rate.get()) || PyTuple_CheckExact(rate.get()));
}

}  // namespace

PyTypeObject* container_type(PyObject* object) {
  if (PyList_Check(object)) return &PyList_Type;
  if (PyDict_Check(object)) return &PyDict_Type;
  for (PyTypeObject* type : {&PySet_Type, &PyFrozenSet_Type, as_type(LEGATO_HELPER("deque"))}) {
    if (derives_from(Py_TYPE(object), type)) return type;
  }
  return nullptr;
}

AccessLog* Heap::touch(PyObject* object) {
  Origin* origin = trace_.sources.outside(object);
  if (origin == nullptr) return nullptr;
  if (!origin->place.at_entry()) throw Stop{.reason = "the insides of " + brief(object) + " are read or written"};
  if (PyList_CheckExact(object) && !trace_.recording.graph.body.statements.empty() && collects_warnings(object)) {
    throw Stop{Stop::Kind::kQuiet};
  }
  if (!origin->access_log) origin->access_log = std::make_unique<AccessLog>();
  origin->access_log->in_use = origin->access_log->in_use || has_written_;
  if (origin->access_log->expanded)
    trace_.recording.whole_reads[origin->access_log->whole_read].last = trace_.reads.now();
  return origin->access_log.get();
}

AccessLog* Heap::consult(PyObject* container) {
  AccessLog* access_log = touch(container);
  if (access_log != nullptr) disturbances.rely_on(container, *access_log);
  return access_log;
}

void Heap::add_effect(Ref (*run)(Args, uint64_t), uint64_t word, std::initializer_list<PyObject*> operands) {
  Effect& effect = effects.emplace_back(Effect{run, word});
  for (PyObject* operand : operands) effect.operands.push_back(Ref::borrow(operand));
}

void Heap::add_call(PyObject* callee, Args args, PyObject* keywords) {
  add_effect(actions::call, 0, {keywords, callee});
  for (PyObject* arg : args) effects.back().operands.push_back(Ref::borrow(arg));
}

Ref Heap::field(PyObject* object, Py_ssize_t offset, const char* label) {
  const auto real = [&] { return Ref::borrow(field_at(object, offset)); };
  const AccessLog* access_log = touch(object);
  if (access_log == nullptr) return real();
  const auto written = std::ranges::find(access_log->written_fields, offset, &std::pair<Py_ssize_t, size_t>::first);
  if (written != access_log->written_fields.end()) {
    disturbances.expect(effects[written->second].operands[1].get(), field_at(object, offset));
    return real();
  }
  const Source from = trace_.origins.find(object)->place.source;
  return trace_.adopter.adopt_once(
      trace_.guards.load({.load = Load::kField, .from = from, .word = offset, .label = label}), real);
}

void Heap::set_field(PyObject* object, Py_ssize_t offset, PyObject* value) {
  if (AccessLog* access_log = touch(object)) {
    ordering_.before_write(*trace_.origins.find(object));
    const auto earlier = std::ranges::find(access_log->written_fields, offset, &std::pair<Py_ssize_t, size_t>::first);
    // If the old value may die visibly, it is read, so that a replay can find it by its source.
    if (earlier == access_log->written_fields.end() && dying_.watch(field_at(object, offset)))
      field(object, offset, "<slot>");
    access_log->written = has_written_ = true;
    trace_.guards.stop_verifying();
    if (earlier != access_log->written_fields.end()) {
      effects[earlier->second].operands[1] = Ref::borrow(value);
    } else {
      access_log->written_fields.emplace_back(offset, effects.size());
      add_effect(actions::set_field, offset, {object, value});
    }
  }
  Py_XDECREF(std::exchange(field_at(object, offset), Py_XNewRef(value)));
}

Ref Heap::instance_dict(PyObject* object) {
  if (is_thread_local(object)) return trace_.adopter.adopt_call(LEGATO_HELPER("local_dict"), {&object, 1});
  if (!has_dict(object)) return {};
  const auto real = [&] { return checked(PyObject_GenericGetDict(object, nullptr)); };
  if (touch(object) == nullptr) return real();
  return trace_.adopter.adopt_once(
      trace_.guards.load({.load = Load::kDict, .from = trace_.origins.find(object)->place.source}), real);
}

Ref Heap::instance_attribute(PyObject* object, PyObject* name) {
  const Origin* origin = trace_.origins.find(object);
  if (origin != nullptr && !origin->place.at_entry() && has_dict(object)) {
    // An op's result is new, and so has no attributes but those that were set here.
    const Ref dict = checked(PyObject_GenericGetDict(object, nullptr));
    Ref value = real_item(dict.get(), name);
    if (!value || own_dicts_.get(dict.get())) return value;
  }
  const Ref dict = instance_dict(object);
  return dict ? item(dict.get(), name) : Ref();
}

void Heap::set_instance_attribute(PyObject* object, PyObject* name, PyObject* value) {
  const Origin* origin = trace_.origins.find(object);
  if (origin != nullptr && !origin->place.at_entry()) {
    const Ref dict = checked(PyObject_GenericGetDict(object, nullptr));
    if (PyDict_GET_SIZE(dict.get()) == 0) own_dicts_.set(dict.get(), true);
    if (own_dicts_.get(dict.get())) {
      checked_status(PyObject_GenericSetAttr(object, name, value));
      graph::Graph& graph = trace_.recording.graph;
      graph::Value& result = graph.value(origin->place.value);
      result.must_be_new = graph.body.statements[result.defined_by].kind == graph::Kind::kOp;
      return add_effect(actions::set_instance_attribute, 0, {object, name, value});
    }
  }
  const Ref dict = instance_dict(object);
  PyObject* const args[] = {dict.get(), name, value};
  if (value != nullptr) {
    change_item(LEGATO_HELPER("dict_setitem"), args, true);
  } else {
    change_item(LEGATO_HELPER("dict_delitem"), Args(args).first(2), false);
  }
}

Ref Heap::lookup(PyTypeObject* type, PyObject* name) {
  const auto real = [&] { return Ref::borrow(_PyType_Lookup(type, name)); };
  if (is_immutable(type)) return real();
  if (trace_.origins.is_built_class(as_object(type)) ||
      (written_class_names_ && checked_status(PySet_Contains(written_class_names_.get(), name)) == 1)) {
    for (PyObject* base : items_of(type->tp_mro)) {
      if (Ref value = item(class_dict(as_type(base)).get(), name)) return value;
    }
    return {};
  }
  const Source from = trace_.sources.outside(as_object(type))->place.source;
  return trace_.adopter.adopt_once(trace_.guards.load({.load = Load::kLookup, .from = from, .key = Ref::borrow(name)}),
                                   real);
}

Ref Heap::class_dict(PyTypeObject* type) {
  PyObject* dict = compat::dict_of_type(type);
  if (is_immutable(type) || trace_.origins.is_built_class(as_object(type))) return Ref::borrow(dict);
  Ref result = field(as_object(type), offsetof(PyTypeObject, tp_dict), "__dict__");
  touch(dict)->is_class_dict = true;
  return result;
}

void Heap::set_class_attribute(PyTypeObject* type, PyObject* name, PyObject* value) {
  const Ref dict = class_dict(type);
  if (value == nullptr) item(dict.get(), name);
  let_go_of_item(dict.get(), name);
  const bool is_outside = prepare_write(dict.get());
  checked_status(PyType_Type.tp_setattro(as_object(type), name, value));
  if (!is_outside) return;
  if (!written_class_names_) written_class_names_ = checked(PySet_New(nullptr));
  checked_status(PySet_Add(written_class_names_.get(), name));
  note_key(*touch(dict.get()), name, Py_None);
  add_effect(actions::set_class_attribute, 0, {as_object(type), name, value});
}

bool Heap::is_subtype(PyTypeObject* type, PyTypeObject* base) {
  const bool result = PyType_IsSubtype(type, base) != 0;
  // A class cannot gain or lose a base that C defines: their layouts would differ.
  if (type == base || is_immutable(type) || is_immutable(base) || trace_.origins.is_built_class(as_object(type)) ||
      trace_.origins.is_built_class(as_object(base))) {
    return result;
  }
  const Source wanted = trace_.sources.source_of(as_object(base));
  const Source source = trace_.guards.load(
      {.load = Load::kAgain, .from = trace_.sources.source_of(as_object(type)), .operands = {wanted}});
  trace_.guards.test(source, result ? Test::kSubtype : Test::kNotSubtype, nullptr, wanted);
  return result;
}

bool Heap::was_written(const AccessLog& access_log, PyObject* key) {
  return access_log.written_keys && checked_status(PyDict_Contains(access_log.written_keys.get(), key)) == 1;
}

void Heap::note_key(AccessLog& access_log, PyObject* key, PyObject* note) {
  if (!access_log.written_keys) access_log.written_keys = checked(PyDict_New());
  checked_status(PyDict_SetItem(access_log.written_keys.get(), key, note));
}

Ref Heap::entry_item(PyObject* dict, Source source, PyObject* key) {
  guard::Step step{.load = Load::kDictItem, .from = source};
  if (is_atom(key) && trace_.origins.token(key) == nullptr && !holds_nan(key)) {
    step.key = Ref::borrow(trace_.origins.original(key));
  } else if (trace_.sources.is_at_entry(key)) {
    step.load = Load::kDictItemAt;
    step.operands = {trace_.sources.source_of(key)};
  } else {
    // The key was built here. If it goes by identity, no outside dict can hold it.
    if (!is_atom(key) && Py_TYPE(key)->tp_richcompare != PyBaseObject_Type.tp_richcompare) {
      if (expanding_ == dict) throw Stop{.reason = "an outside dict has a key that no guard can look up"};
      expand(dict);
    }
    return real_item(dict, key);
  }
  return trace_.adopter.adopt_once(
      trace_.guards.load(std::move(step)), [&] { return real_item(dict, key); },
      is_changing(dict, key) ? Adopt::kChanging : Adopt::kOutside);
}

// The key may be the address of a constant, which an earlier segment may have put into an outside container. No guard
// can look that key up, so the recording stops.
void Heap::refuse_address(PyObject* key) {
  if (Origin* token = trace_.origins.token(key); token != nullptr && token->is_nowhere()) trace_.adopter.pin(*token);
}

Ref Heap::item(PyObject* dict, PyObject* key) {
  refuse_warnings_state(dict, key, false);
  AccessLog* access_log = touch(dict);
  if (access_log == nullptr) return real_item(dict, key);
  refuse_address(key);
  if (access_log->expanded) {
    disturbances.rely_on(dict, *access_log);
    return real_item(dict, key);
  }
  if (was_written(*access_log, key)) return written_item(dict, *access_log, key);
  return entry_item(dict, trace_.origins.find(dict)->place.source, key);
}

Ref Heap::written_item(PyObject* dict, const AccessLog& access_log, PyObject* key) {
  Ref value = real_item(dict, key);
  const Ref store = real_item(access_log.written_keys.get(), key);
  if (store.get() != Py_None)
    disturbances.expect(effects[PyLong_AsSize_t(store.get())].operands.back().get(), value.get());
  return value;
}

// If the old item may die visibly, it is read, so that a replay can find it by its source.
void Heap::let_go_of_item(PyObject* dict, PyObject* key) {
  const AccessLog* access_log = touch(dict);
  if (access_log != nullptr && !was_written(*access_log, key) && dying_.watch(real_item(dict, key).get()))
    item(dict, key);
}

// Layers often store a setting that is there already. In a concurrent program each store would end the segment, so
// such a store becomes a guard that the value is still there.
bool Heap::is_needless_store(Args args) {
  PyObject* value = args[2];
  const AccessLog* access_log = ordering_.is_concurrent() ? touch(args[0]) : nullptr;
  if (access_log == nullptr || access_log->written || access_log->expanded || !PyUnicode_CheckExact(args[1]) ||
      trace_.origins.token(args[1]) != nullptr || !is_atom(value) || trace_.origins.find(value) != nullptr ||
      real_item(args[0], args[1]).get() != value) {
    return false;
  }
  return item(args[0], args[1]).get() == value;
}

bool Heap::renews_tensor(PyObject* old, PyObject* value) const {
  const auto is_result = [&](PyObject* object) {
    const Origin* origin = trace_.origins.find(object);
    return origin != nullptr && !origin->place.at_entry();
  };
  return old != nullptr && adapter::is_tensor(old) && !is_result(old) && adapter::is_tensor(value) && is_result(value);
}

// A cache also keeps its length beside its tensors. A second store to one key would hide the first, which may be a
// sign of progress.
bool Heap::may_wait(PyObject* dict, PyObject* key, PyObject* value) {
  constexpr Py_ssize_t kMostFields = 64;
  const AccessLog* access_log = touch(dict);
  if (access_log == nullptr || was_written(*access_log, key)) return false;
  const Ref old = real_item(dict, key);
  if (!old || !PyLong_CheckExact(old.get()) || !PyLong_CheckExact(value)) return renews_tensor(old.get(), value);
  return PyDict_GET_SIZE(dict) <= kMostFields &&
         std::ranges::any_of(items_of(checked(PyDict_Values(dict)).get()), adapter::is_tensor);
}

Ref Heap::change_item(PyObject* mutator, Args args, bool stores) {
  PyObject* dict = args[0];
  refuse_warnings_state(dict, args[1], true);
  if (stores && is_needless_store(args)) return none();
  let_go_of_item(dict, args[1]);
  if (!prepare_write(dict, stores && may_wait(dict, args[1], args[2]))) return call(mutator, args);
  AccessLog& access_log = *touch(dict);
  const Ref earlier = access_log.written_keys ? real_item(access_log.written_keys.get(), args[1]) : Ref();
  const bool is_same = stores && is_atom(args[2]) && same_value(args[2], real_item(dict, args[1]).get());
  Ref result = call(mutator, args);
  // A store that only replaces the value of an earlier one takes its place, and lets that value die.
  if (stores && earlier && earlier.get() != Py_None && !access_log.expanded) {
    effects[PyLong_AsSize_t(earlier.get())].operands.back() = Ref::borrow(args[2]);
    return result;
  }
  note_key(access_log, args[1], (stores ? integer(static_cast<Py_ssize_t>(effects.size())) : none()).get());
  add_call(mutator, args);
  if (is_same) effects.back().word = kStoresSameValue;
  return result;
}

Ref Heap::item_at(PyObject* list, Py_ssize_t index) {
  const auto real = [&] {
    const Py_ssize_t place = index < 0 ? index + Py_SIZE(list) : index;
    return Ref::borrow(place >= 0 && place < Py_SIZE(list) ? PyList_GET_ITEM(list, place) : nullptr);
  };
  AccessLog* access_log = consult(list);
  if (access_log == nullptr || access_log->expanded) return real();
  Py_ssize_t entry_index = index;
  if (access_log->written) {
    const Py_ssize_t appended = Py_SIZE(list) - access_log->entry_size;
    if (index < 0 && -index <= appended) return real();
    if (index >= access_log->entry_size) {
      expand(list);
      return real();
    }
    if (index < 0) entry_index += appended;
  }
  const Source from = trace_.origins.find(list)->place.source;
  return trace_.adopter.adopt_once(trace_.guards.load({.load = Load::kItem, .from = from, .word = entry_index}), real);
}

Ref Heap::length(PyObject* container) {
  AccessLog* access_log = consult(container);
  if (access_log != nullptr && access_log->written && !PyList_Check(container)) expand(container);
  if (access_log == nullptr || access_log->expanded) return size_of(container);
  const Source from = trace_.origins.find(container)->place.source;
  const Source source = trace_.guards.load_call(LEGATO_HELPER("size_of"), {from});
  Ref at_entry = trace_.adopter.adopt_once(
      source, [&] { return access_log->written ? integer(access_log->entry_size) : size_of(container); });
  if (!access_log->written) return at_entry;
  const Ref appended = integer(Py_SIZE(container) - access_log->entry_size);
  PyObject* const terms[] = {at_entry.get(), appended.get()};
  Ref sum = size_of(container);
  return trace_.origins.token(at_entry.get()) != nullptr
             ? trace_.adopter.derive(LEGATO_HELPER("add"), terms, nullptr, sum.get())
             : sum;
}

bool Heap::set_contains(PyObject* set, PyObject* key) {
  const AccessLog* access_log = consult(set);
  if (access_log != nullptr) refuse_address(key);
  const bool result = checked_status(PySet_Contains(set, key)) == 1;
  if (access_log == nullptr || access_log->expanded) return result;
  if (access_log->written || !trace_.sources.is_at_entry(key)) {
    expand(set);
  } else {
    PyObject* const args[] = {set, key};
    PyObject* contains = PySet_Check(set) ? LEGATO_HELPER("set_contains") : LEGATO_HELPER("frozenset_contains");
    trace_.adopter.adopt(trace_.sources.apply(contains, args), result ? Py_True : Py_False);
  }
  return result;
}

void Heap::expand(PyObject* container) {
  AccessLog* access_log = consult(container);
  if (access_log == nullptr || access_log->expanded) return;
  if (compat::is_frozen_dict(Py_TYPE(container))) throw Stop{.reason = "a frozendict is read whole"};
  if (PyLong_AsSize_t(size_of(container).get()) > limits.container_items) {
    throw Stop{.reason = "an outside " + std::string(Py_TYPE(container)->tp_name) +
                         " is read whole, past the limit of " + std::to_string(limits.container_items) + " items",
               .hint = "pass the items as a tensor"};
  }
  const Source source = trace_.origins.find(container)->place.source;
  disturbances.will_change(container, *access_log);
  const bool was_direct = std::exchange(trace_.reads.is_direct, true);
  const AtExit restore([&] { trace_.reads.is_direct = was_direct; });
  if (PyList_Check(container)) {
    expand_list(container, source, *access_log);
  } else {
    if (!access_log->entry_items) access_log->entry_items = contents_of(container);
    if (PyDict_Check(container) && !hashes_in_c(access_log->entry_items.get(), 0)) {
      throw Stop{.reason = "an outside dict is read whole, whose keys hash or compare in Python"};
    }
    trace_.adopter.adopt(trace_.sources.apply(LEGATO_HELPER("contents_of"), {&container, 1}),
                         access_log->entry_items.get(), Adopt::kConstant);
    if (PyDict_Check(container)) {
      expand_dict(container, source, *access_log);
    } else if (!PyAnySet_Check(container)) {
      trace_.adopter.adopt_call(LEGATO_HELPER("deque_maxlen"), {&container, 1}, Adopt::kConstant);
    }
  }
  access_log->expanded = true;
  const Read now = trace_.reads.now();
  access_log->whole_read = trace_.recording.whole_reads.size();
  trace_.recording.whole_reads.push_back({source, now.statements_before, now});
}

// Tokens take the place of the values that they stand for, so that C code hands them on.
void Heap::expand_list(PyObject* list, Source source, AccessLog& access_log) {
  const Py_ssize_t size = access_log.written ? access_log.entry_size : Py_SIZE(list);
  trace_.guards.test(source, Test::kLength, nullptr, size);
  for (Py_ssize_t i = 0; i < size; ++i) {
    if (i >= Py_SIZE(list)) throw Stop{Stop::Kind::kQuiet};  // another thread has shortened it meanwhile
    const Source place = trace_.guards.load({.load = Load::kItem, .from = source, .word = i});
    const Ref found = Ref::borrow(PyList_GET_ITEM(list, i));
    Ref item = trace_.adopter.adopt(place, found.get());
    const bool is_there = i < Py_SIZE(list) && trace_.reads.has_seen(place, PyList_GET_ITEM(list, i));
    if (is_there && item.get() != found.get()) checked_status(PyList_SetItem(list, i, item.release()));
  }
}

void Heap::expand_dict(PyObject* dict, Source source, AccessLog& access_log) {
  expanding_ = dict;
  for (PyObject* key : items_of(access_log.entry_items.get())) {
    if (Origin* origin = trace_.origins.find(key)) origin->compared = true;
    if (was_written(access_log, key)) continue;
    const Ref value = entry_item(dict, source, key);
    if (!value || value.get() == real_item(dict, key).get() || trace_.reads.is_stale()) continue;
    if (access_log.is_class_dict) {
      trace_.adopter.pin(value.get());
    } else {
      checked_status(PyDict_SetItem(dict, key, value.get()));
    }
  }
}

bool Heap::prepare_write(PyObject* container, bool may_wait) {
  AccessLog* access_log = touch(container);
  if (access_log == nullptr) return false;
  ordering_.before_write(*trace_.origins.find(container), may_wait);
  if (container_type(container) != nullptr) {
    dying_.watch_items(container, *access_log);
    disturbances.will_change(container, *access_log);
  }
  if (!access_log->written && PyList_Check(container)) {
    access_log->entry_size = Py_SIZE(container);
  } else if (!access_log->written && !access_log->entry_items && container_type(container) != nullptr) {
    access_log->entry_items = contents_of(container);
  }
  if (!access_log->written && PySet_Check(container)) access_log->entry_layout = compat::layout_of(container);
  access_log->written = has_written_ = true;
  trace_.guards.stop_verifying();
  return true;
}

void Heap::rely_on_expanded() {
  for (const Origin& origin : trace_.origins.all()) {
    if (origin.access_log && origin.access_log->expanded) disturbances.rely_on(origin.object, *origin.access_log);
  }
}

void Heap::guard_aliases() {
  std::vector<Source> sources;
  std::vector<Source> compared;
  std::vector<PyTypeObject*> families;
  for (const Origin& origin : trace_.origins.all()) {
    if (origin.compared && origin.place.at_entry() && !trace_.origins.is_fixed(origin.object))
      compared.push_back(origin.place.source);
    if (!origin.access_log || !origin.access_log->written) continue;
    sources.push_back(origin.place.source);
    if (std::ranges::count(families, family_of(origin.object)) == 0) families.push_back(family_of(origin.object));
  }
  const size_t written = sources.size();
  for (const Origin& origin : trace_.origins.all()) {
    const AccessLog* access_log = origin.access_log.get();
    if (access_log != nullptr && !access_log->written && (access_log->in_use || access_log->expanded) &&
        std::ranges::count(families, family_of(origin.object)) > 0) {
      sources.push_back(origin.place.source);
    }
  }
  trace_.guards.test_distinct(std::move(sources), written);
  const size_t count = compared.size();
  trace_.guards.test_distinct(std::move(compared), count);
}

}  // namespace legato::record

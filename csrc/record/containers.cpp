// The methods of lists, dicts and sets that need only one item, so that the rest of an outside one stays unguarded.
#include "record/emulators.h"

namespace legato::record {
namespace {

void admit_key(Recorder& recorder, const Call& call, PyObject* key) {
  if (admit(recorder, key, 'k')) return;
  throw Stop{.reason = name_of(call.callee) + "() gets the key " + brief(key) +
                       ", whose hash or equality cannot be followed"};
}

Ref find(Recorder& recorder, const Call& call) {
  admit_key(recorder, call, call[1]);
  return recorder.heap.item(call[0], call[1]);
}

// For a mere read. A guard can look a dynamic key up, if it knows the key and the segment has left the dict alone.
Ref read(Recorder& recorder, const Call& call) {
  const bool is_dynamic =
      is_scalar(call[1]) && recorder.origins.token(call[1]) != nullptr && recorder.sources.is_at_entry(call[1]);
  // In a stitched graph the key may be a statement's result, which no guard knows.
  const AccessLog* access_log = is_dynamic && !recorder.forks.have_happened() ? recorder.heap.touch(call[0]) : nullptr;
  return access_log != nullptr && !access_log->written && !access_log->expanded ? recorder.heap.item(call[0], call[1])
                                                                                : find(recorder, call);
}

Ref dict_getitem(Recorder& recorder, const Call& call) {
  if (Ref value = read(recorder, call)) return value;
  const Ref missing = recorder.heap.lookup(Py_TYPE(call[0]), LEGATO_NAME("__missing__"));
  return missing ? call_special(recorder, missing.get(), call[0], call.args.subspan(1)) : call.make();
}

Ref dict_get(Recorder& recorder, const Call& call) {
  const Ref value = read(recorder, call);
  return value ? value : Ref::borrow(call.size() > 2 ? call[2] : Py_None);
}

Ref dict_contains(Recorder& recorder, const Call& call) { return boolean(static_cast<bool>(read(recorder, call))); }

Ref dict_setitem(Recorder& recorder, const Call& call) {
  admit_key(recorder, call, call[1]);
  PyObject* key = recorder.origins.token(call[1]) != nullptr ? call[1] : recorder.origins.original(call[1]);
  PyObject* const args[] = {call[0], key, call[2]};
  return recorder.heap.change_item(call.callee, args, true);
}

Ref dict_delitem(Recorder& recorder, const Call& call) {
  return find(recorder, call) ? recorder.heap.change_item(call.callee, call.args, false) : call.make();
}

Ref dict_pop(Recorder& recorder, const Call& call) {
  Ref value = find(recorder, call);
  if (!value) return call.make();
  recorder.heap.change_item(call.callee, call.args.first(2), false);
  return value;
}

Ref dict_of(Recorder& recorder, const Call& call) {
  for (size_t i = 0; i < call.size(); i += 2) admit_key(recorder, call, call[i]);
  return call.make();
}

Ref set_contains(Recorder& recorder, const Call& call) {
  admit_key(recorder, call, call[1]);
  if (PySet_Check(call[1])) stop_at_unknown(call);
  return boolean(recorder.heap.set_contains(call[0], call[1]));
}

Ref container_length(Recorder& recorder, const Call& call) { return recorder.heap.length(call[0]); }

Ref list_getitem(Recorder& recorder, const Call& call) {
  static const Row whole{"cn", 'v', false, LEGATO_HELPER("with_plain_index")};
  if (!PyLong_CheckExact(call[1])) return follow_row(recorder, call, whole);
  const Origin* index = recorder.origins.token(call[1]);
  const AccessLog* access_log = recorder.heap.touch(call[0]);
  const Py_ssize_t number = PyNumber_AsSsize_t(call[1], nullptr);
  if (index != nullptr && index->place.at_entry() && access_log != nullptr && !access_log->written &&
      !access_log->expanded && number >= -Py_SIZE(call[0]) && number < Py_SIZE(call[0])) {
    const Source list = recorder.origins.find(call[0])->place.source;
    const Source item = recorder.guards.load_call(call.callee, {list, index->place.source});
    return recorder.adopter.adopt(item, call.make().get());
  }
  recorder.adopter.pin(call[1]);
  const Ref item = recorder.heap.item_at(call[0], number);
  return item ? item : call.make();
}

Ref list_setitem(Recorder& recorder, const Call& call) {
  static const Row one{"cvp", 'v', true, LEGATO_HELPER("with_plain_index")};
  static const Row many{"cvs", 'v', true, LEGATO_HELPER("store_in_list")};
  return follow_row(recorder, call, PySlice_Check(call[1]) ? many : one);
}

Ref tuple_getitem(Recorder& recorder, const Call& call) {
  static const Row row{"pn", 'v', false, LEGATO_HELPER("with_plain_index")};
  if (recorder.origins.token(call[1]) != nullptr && recorder.origins.is_constant(call[0], true))
    return follow_pure(recorder, call);
  return follow_row(recorder, call, row);
}

// A context variable's value is a source until the segment sets it.
Ref context_get(Recorder& recorder, const Call& call) {
  if (!recorder.context_sets[call[0]].empty()) return call.make();
  const auto read = [&](Args args) {
    return recorder.adopter.adopt(recorder.sources.apply(call.callee, args), legato::call(call.callee, args).get());
  };
  PyObject* const probe[] = {call[0], done()};
  if (Ref value = read(probe); value.get() != done()) return value;
  return call.size() > 1 ? Ref::borrow(call[1]) : read(call.args);
}

Ref context_set(Recorder& recorder, const Call& call) {
  if (adapter::is_read_by_ops(call[0])) throw Stop{.reason = "a setting that ops read is changed"};
  recorder.guards.stop_verifying();
  Ref token = call.make();
  recorder.note_birth(token.get());
  recorder.context_sets[call[0]].emplace_back(recorder.heap.effects.size(), token);
  recorder.heap.add_call(call.callee, call.args);
  recorder.heap.effects.back().result = token;
  return token;
}

Ref context_reset(Recorder& recorder, const Call& call) {
  auto& sets = recorder.context_sets[call[0]];
  if (sets.empty() || sets.back().second.get() != call[1])
    throw Stop{.kind = Stop::Kind::kQuiet, .sees_only_operands = true};
  Ref result = call.make();
  recorder.heap.effects[sets.back().first] = {};
  sets.pop_back();
  return result;
}

}  // namespace

const Emulators kContainerEmulators = {
    {"dict_getitem", dict_getitem, 2, 2},
    {"dict_get", dict_get, 2, 3},
    {"dict_contains", dict_contains, 2, 2},
    {"dict_setitem", dict_setitem, 3, 3},
    {"dict_delitem", dict_delitem, 2, 2},
    {"dict_pop", dict_pop, 2, 3},
    {"dict_of", dict_of, 0, kMany},
    {"set_contains", set_contains, 2, 2},
    {"container_length", container_length, 1, 1},
    {"list_getitem", list_getitem, 2, 2},
    {"list_setitem", list_setitem, 3, 3},
    {"tuple_getitem", tuple_getitem, 2, 2},
    {"context_get", context_get, 1, 2},
    {"context_set", context_set, 2, 2},
    {"context_reset", context_reset, 2, 2},
};

}  // namespace legato::record

// Finding out what a callable is, and inlining Python functions.
#include <algorithm>

#include "base/limits.h"
#include "interp/handover.h"
#include "record/emulators.h"
#include "record/identity.h"

namespace legato::record {
namespace {

class GuardedDefaults final : public interp::Defaults {
 public:
  explicit GuardedDefaults(Heap& heap) : heap_(heap) {}

  Ref positional(PyObject* function) override {
    return heap_.field(function, offsetof(PyFunctionObject, func_defaults), "__defaults__");
  }
  Ref keyword(PyObject* function, PyObject* name) override {
    const Ref values = heap_.field(function, offsetof(PyFunctionObject, func_kwdefaults), "__kwdefaults__");
    return values ? heap_.item(values.get(), name) : Ref();
  }

 private:
  Heap& heap_;
};

Ref follow_entry(Recorder& recorder, const Call& call, const Entry& entry) {
  if (entry.substitute != nullptr) return inline_function(recorder, {entry.substitute, call.args, call.keywords});
  if (entry.emulator == nullptr) return follow_row(recorder, call, entry.row);
  const Emulator& emulator = *entry.emulator;
  if (call.positional() < emulator.fewest || call.size() > emulator.most ||
      (call.keywords != nullptr && !emulator.takes_keywords)) {
    stop_at_unknown(call);
  }
  if (call.callee == entry.callable) return emulator.follow(recorder, call);
  PyObject* owner = PyCFunction_Check(call.callee) ? PyCFunction_GET_SELF(call.callee) : nullptr;
  return emulator.follow(
      recorder, {owner != nullptr && PyModule_Check(owner) ? entry.callable : call.callee, call.args, call.keywords});
}

// The function of the prelude to inline for one that a framework has marked, or null.
PyObject* marker_on(Recorder& recorder, const Call& call) {
  PyObject* code = PyFunction_GET_CODE(call.callee);
  if (bytecode::code_of(code).hidden) return nullptr;
  PyObject* owner = as_object(Py_TYPE(call.size() > 0 ? call[0] : Py_None));
  // Only an outside function's address is its own for the whole recording.
  const bool is_outside = recorder.origins.find(call.callee) != nullptr;
  const void* key = reinterpret_cast<const void*>(mix(mix(0, is_outside ? call.callee : code), owner) | 1U);
  if (recorder.unmarked.get(key)) return nullptr;
  const Ref marker =
      recorder.unwatched([&] { return legato::call(LEGATO_HELPER("marker_for"), {call.callee, owner}); });
  recorder.unmarked.set(key, marker.get() == Py_None);
  return marker.get() != Py_None ? marker.get() : nullptr;
}

Ref follow_function(Recorder& recorder, const Call& call) {
  if (PyObject* substitute = adapter::substitute_for(call.callee)) {
    recorder.guards.test(recorder.sources.source_of(call.callee), guard::Test::kIs, call.callee);
    return recorder.dispatch(substitute, call.args, call.keywords);
  }
  const adapter::Role role = adapter::role_of(call.callee);
  if (role != adapter::Role::kUnknown && role != adapter::Role::kIdentity && role != adapter::Role::kWhole)
    return follow_framework(recorder, call, role);
  if (PyObject* marker = marker_on(recorder, call))
    return recorder.dispatch(marker, {call.callee}, call.args, call.keywords);
  return inline_function(recorder, call);
}

// For a C method that is bound to a class: its descriptor, from which each look-up makes it anew. Else null.
PyObject* class_method(PyObject* callable) {
  PyObject* owner = PyCFunction_Check(callable) ? PyCFunction_GET_SELF(callable) : nullptr;
  if (owner == nullptr || !PyType_Check(owner)) return nullptr;
  return descriptor_of(callable, as_type(owner), &PyClassMethodDescr_Type);
}

Ref follow_c_callable(Recorder& recorder, const Call& call) {
  const bool is_method = Py_IS_TYPE(call.callee, &PyMethodDescr_Type) || wrapped_slot(call.callee) != nullptr;
  if (is_method && (call.positional() == 0 || PyObject_TypeCheck(call[0], PyDescr_TYPE(call.callee)) == 0)) {
    return call.make();  // a TypeError
  }
  if (const Entry* entry = entry_for(call.callee)) return follow_entry(recorder, call, *entry);
  if (PyObject* substitute = adapter::substitute_for(call.callee))
    return recorder.dispatch(substitute, call.args, call.keywords);
  if (PyObject* method = class_method(call.callee); method != nullptr && adapter::substitute_for(method) != nullptr) {
    return recorder.dispatch(adapter::substitute_for(method), {method, PyCFunction_GET_SELF(call.callee)}, call.args,
                             call.keywords);
  }
  // A framework's own tuple or list, such as a shape.
  if (is_method && is_plain_sequence(call[0]) && !PyTuple_CheckExact(call[0]) && !PyList_CheckExact(call[0])) {
    PyObject* inherited = _PyType_Lookup(Py_TYPE(call[0])->tp_base, PyDescr_NAME(call.callee));
    const Entry* entry = inherited != nullptr ? entry_for(inherited) : nullptr;
    return entry != nullptr ? follow_entry(recorder, call, *entry) : follow_pure(recorder, call);
  }
  const adapter::Role role = recorder.unwatched([&] { return adapter::role_of(call.callee); });
  if (role != adapter::Role::kUnknown) return follow_framework(recorder, call, role);
  if (PyType_Check(call.callee) && !is_value_type(as_type(call.callee))) {
    return instantiate(recorder, as_type(call.callee), call.args, call.keywords);
  }
  // A class of values, or one of its methods.
  const bool on_value = call.positional() > 0 && is_value_type(Py_TYPE(call[0])) &&
                        (is_method || (PyCFunction_Check(call.callee) && PyCFunction_GET_SELF(call.callee) != nullptr &&
                                       !PyModule_Check(PyCFunction_GET_SELF(call.callee))));
  if (on_value || PyType_Check(call.callee)) return follow_pure(recorder, call);
  stop_at_unknown(call);
}

Ref apply(Recorder& recorder, const Call& call) {
  if (!PyTuple_CheckExact(call[1]) && !is_plain_sequence(call[1])) {
    return recorder.dispatch(LEGATO_HELPER("apply_iterable"), call.args);
  }
  if (PyList_Check(call[1])) recorder.heap.expand(call[1]);
  const Ref positional = make_tuple(items_of(call[1]));
  if (call.size() == 2) return recorder.dispatch(call[0], items_of(positional.get()));
  recorder.heap.expand(call[2]);
  const Ref names = tuple_from(call[2]);
  if (!std::ranges::all_of(items_of(names.get()), [](PyObject* name) { return PyUnicode_CheckExact(name); })) {
    stop_at_unknown({call[0]});
  }
  const Ref values = checked(PyDict_Values(call[2]));
  SmallVector<PyObject*, 16> args;
  args.append(items_of(positional.get()));
  args.append(items_of(values.get()));
  return recorder.dispatch(call[0], args, Py_SIZE(names.get()) > 0 ? names.get() : nullptr);
}

Ref emulate_call_special(Recorder& recorder, const Call& call) {
  return call_special(recorder, call[0], call[1], call.args.subspan(2));
}

// `callable.__call__(...)`, for the callables that `dispatch` knows by their type.
Ref call_first(Recorder& recorder, const Call& call) {
  return recorder.dispatch(call[0], call.args.subspan(1), call.keywords);
}

Ref dereference(Recorder& recorder, const Call& call) {
  const Origin* origin = recorder.origins.find(call[0]);
  if (origin == nullptr) stop_at_unknown(call);
  // If only the recording keeps it alive, the program has let go of it.
  PyObject* target = referent(call[0]);
  recorder.guards.stop_verifying();  // which holds references of its own
  if (target != nullptr && Py_REFCNT(target) == 1 && recorder.origins.holds(target)) throw Stop{Stop::Kind::kCut};
  return read_through(recorder, call.callee, call[0]);
}

// Without a callback, a weak reference to an outside object is as good as a source.
Ref refer_weakly(Recorder& recorder, const Call& call) {
  const Origin* origin = recorder.sources.outside(call[0]);
  if (origin == nullptr || !origin->place.at_entry() || PyList_Check(call[0])) stop_at_unknown(call);
  const Ref weak = call.make();
  return recorder.adopter.adopt(recorder.sources.apply(call.callee, call.args), weak.get());
}

// A guard looks the result up in the cache. The call is also an effect, since the cache counts hits and reorders.
Ref call_lru_cache(Recorder& recorder, const Call& call) {
  const Args args = call.args.subspan(1);
  if (recorder.origins.find(call[0]) == nullptr || !std::ranges::all_of(args, [&](PyObject* arg) {
        return admit(recorder, arg, 'k') && recorder.sources.is_at_entry(arg);
      })) {
    throw Stop{.reason = "a function with an lru_cache gets an argument that was made in this call"};
  }
  SmallVector<PyObject*, 8> key;
  key.push_back(call[0]);
  key.push_back(call.keywords != nullptr ? call.keywords : Py_None);
  key.append(args);
  const Ref found = legato::call(LEGATO_HELPER("cached"), key);
  if (found.get() == done()) throw Stop{Stop::Kind::kSetUp, "a function with an lru_cache misses its cache"};
  Ref result = recorder.adopter.adopt(recorder.sources.apply(LEGATO_HELPER("cached"), key), found.get());
  call.make();
  recorder.heap.add_call(call[0], args, call.keywords);
  return result;
}

Ref set_up(Recorder& /*recorder*/, const Call& call) {
  throw Stop{Stop::Kind::kSetUp, name_of(call.callee) + "() loads a module", "import it at the top of the file"};
}

Ref disabled(Recorder& /*recorder*/, const Call& call) {
  throw Stop{.reason = name_of(call[0]) + "() is marked to run in CPython", .hint = "remove the marker"};
}

Ref unrecorded(Recorder& /*recorder*/, const Call& call) {
  throw Stop{.reason = name_of(call[0]) + "() gets arguments that the recorder cannot follow"};
}

Ref apart(Recorder& /*recorder*/, const Call& /*call*/) { throw Stop{Stop::Kind::kApart}; }

// Notes the call of an object whose `__call__` is this Python function. It stops if that is a unit.
void note_call(Recorder& recorder, PyObject* callable, PyObject* method) {
  PyTypeObject* type = Py_TYPE(callable);
  if (recorder.module_types.get(type) == 0) {
    const Ref answer = recorder.unwatched([&] { return call(LEGATO_HELPER("is_model_class"), {as_object(type)}); });
    recorder.module_types.set(type, answer.get() == Py_True ? 1 : 2);
  }
  if (recorder.module_types.get(type) != 1 || recorder.sources.outside(callable) == nullptr) return;
  // Neither a catch-up, nor an override's scope, nor captured control flow can be cut just anywhere.
  const auto may_stop = [&] {
    return !recorder.reads.is_catching_up() && recorder.framework.open_scopes == 0 &&
           !recorder.unwatched([&] { return recorder.forks.is_captured(); });
  };
  const auto has_many_layers = [&] {
    return recorder.unwatched([&] { return call(LEGATO_HELPER("has_many_layers"), {callable}); }).get() == Py_True;
  };
  if (recorder.modules.enter(callable, method, recorder.framework.ops, may_stop, has_many_layers))
    throw Stop{.kind = Stop::Kind::kApart, .unit_method = checked(PyWeakref_NewRef(method, nullptr))};
}

Ref opaque(Recorder& /*recorder*/, const Call& call) { stop_at_opaque(call[0]); }

Ref graph_break(Recorder& recorder, const Call& /*call*/) {
  // A framework's own breaks are meant for its own compiler.
  const interp::Frame* caller = recorder.machine().visible_frame();
  if (caller != nullptr && adapter::is_library_file(caller->code->object->co_filename)) return none();
  throw Stop{.reason = "graph_break() is called", .hint = "remove the call"};
}

// The user vouches that the function touches only its tensors.
Ref leaf(Recorder& recorder, const Call& call) {
  const Origin* origin = recorder.sources.outside(call[0]);
  if (origin == nullptr) throw Stop{.reason = "the leaf " + name_of(call[0]) + "() was made in this call"};
  return recorder.unwatched(
      [&] { return follow_framework(recorder, {call[0], call.args.subspan(1), call.keywords}, adapter::Role::kLeaf); });
}

}  // namespace

const Emulators kCallEmulators = {
    {"apply", apply, 2, 3},
    {"call_special", emulate_call_special, 2, kMany},
    {"call_first", call_first, 1, kMany, true},
    {"dereference", dereference, 1, 1},
    {"refer_weakly", refer_weakly, 1, 1},
    {"call_lru_cache", call_lru_cache, 1, kMany, true},
    {"disabled", disabled, 1, kMany, true},
    {"unrecorded", unrecorded, 1, kMany, true},
    {"apart", apart, 1, kMany, true},
    {"opaque", opaque, 1, kMany, true},
    {"graph_break", graph_break, 0, 0},
    {"leaf", leaf, 1, kMany, true},
    {"warn", follow_warning, 1, 3, true},
    {"set_up", set_up, 0, kMany, true},
};

void stop_at_unknown(const Call& call) {
  if (call.size() > 0 && interp::may_be_handed_over(call[0])) throw Stop{Stop::Kind::kQuiet};
  throw Stop{.reason = name_of(call.callee) + "() is not known to the recorder",
             .hint = "move the call out of the compiled function, or accept the boundary"};
}

void stop_at_opaque(PyObject* callee) {
  throw Stop{.reason = name_of(callee) + "() may run any Python", .hint = "call it outside the compiled function"};
}

void stop_at_lazy_import(PyObject* name) {
  throw Stop{Stop::Kind::kSetUp, "the first use of " + text_of(name) + " loads a module", "import it without `lazy`"};
}

Ref inline_function(Recorder& recorder, const Call& call) {
  const Ref object = recorder.origins.is_fixed(call.callee)
                         ? Ref::borrow(PyFunction_GET_CODE(call.callee))
                         : recorder.heap.field(call.callee, offsetof(PyFunctionObject, func_code), "__code__");
  const bytecode::Code& code = bytecode::code_of(object.get());
  if (!code.rejection.empty()) throw Stop{.reason = name_of(call.callee) + "() runs in CPython: " + code.rejection};
  interp::Machine& machine = recorder.machine();
  if (machine.depth() >= limits.inline_depth || static_cast<int>(machine.depth()) + 8 > compat::recursion_room()) {
    throw Stop{.reason = "the limit on inline depth is reached: calls are nested " + std::to_string(machine.depth()) +
                         " deep"};
  }
  GuardedDefaults guarded(recorder.heap);
  interp::Defaults plain;
  Ref frame = interp::bind(call.callee, code, call.args, call.keywords, code.hidden ? plain : guarded);
  if (!frame && code.hidden) throw Stop{.reason = "a builtin gets arguments that it does not take"};
  if (!frame) return call.make();  // a TypeError
  if (code.is_generator) recorder.note_birth(frame.get());
  if (!code.hidden) recorder.plain.note_code(code.object);
  machine.push(std::move(frame));
  recorder.note_depth();
  return {};
}

Ref call_special(Recorder& recorder, PyObject* method, PyObject* self, Args args, PyObject* keywords) {
  if (PyFunction_Check(method) || Py_IS_TYPE(method, &PyMethodDescr_Type) || wrapped_slot(method) != nullptr ||
      PyInstanceMethod_Check(method)) {
    return recorder.dispatch(method, {self}, args, keywords);
  }
  return recorder.dispatch(LEGATO_HELPER("bind_and_call"), {method, self}, args, keywords);
}

Ref Recorder::dispatch(PyObject* callable, std::initializer_list<PyObject*> first, Args args, PyObject* keywords) {
  SmallVector<PyObject*, 16> all;
  all.append(first);
  all.append(args);
  return dispatch(callable, all, keywords);
}

Ref Recorder::dispatch(PyObject* callable, Args args, PyObject* keywords) {
  const Call call{callable, args, keywords};
  PyTypeObject* type = Py_TYPE(callable);
  if (type == &PyFunction_Type) return follow_function(*this, call);
  if (const Entry* entry = entry_for_function(callable)) return follow_entry(*this, call, *entry);
  if (derives_from(type, &PyCFunction_Type)) {
    PyObject* method = unbound_method(callable);
    if (method == nullptr) return follow_c_callable(*this, call);
    return dispatch(method, {heap.field(callable, offsetof(PyCFunctionObject, m_self), "__self__").get()}, args,
                    keywords);
  }
  if (type == &PyMethod_Type) {
    const Ref function = heap.field(callable, offsetof(PyMethodObject, im_func), "__func__");
    return dispatch(function.get(), {heap.field(callable, offsetof(PyMethodObject, im_self), "__self__").get()}, args,
                    keywords);
  }
  if (type == &PyInstanceMethod_Type) {
    return dispatch(heap.field(callable, offsetof(PyInstanceMethodObject, func), "__func__").get(), args, keywords);
  }
  if (type == as_type(LEGATO_HELPER("method_wrapper"))) {
    // It has two fields: the slot wrapper, and the object.
    const Ref method = heap.field(callable, sizeof(PyObject), "__func__");
    return dispatch(method.get(), {heap.field(callable, sizeof(PyObject) + sizeof(void*), "__self__").get()}, args,
                    keywords);
  }
  const Ref method = heap.lookup(type, LEGATO_NAME("__call__"));
  if (!method) return call.make();  // a TypeError
  const bool is_class = PyType_Check(callable) && wrapped_slot(method.get()) != nullptr;
  if (is_class || (!PyType_Check(callable) && origins.is_fixed(callable))) return follow_c_callable(*this, call);
  // An object that holds itself as its own `__call__` must not overflow the C stack.
  const NestedCall nested;
  if (PyFunction_Check(method.get())) note_call(*this, callable, method.get());
  return call_special(*this, method.get(), callable, args, keywords);
}

}  // namespace legato::record

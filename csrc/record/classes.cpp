// Making instances and classes, and asking about types.
#include <algorithm>

#include "interp/intrinsics.h"
#include "record/actions.h"
#include "record/emulators.h"

namespace legato::record {
namespace {

bool is_exception_class(PyTypeObject* type) { return PyType_FastSubclass(type, Py_TPFLAGS_BASE_EXC_SUBCLASS); }

// Most exceptions only keep their arguments.
Ref make_exception(Recorder& recorder, const Call& call, PyTypeObject* type, size_t first) {
  const auto derives = [&](PyObject* base) { return PyType_IsSubtype(type, as_type(base)) != 0; };
  const char letter = derives(PyExc_OSError) || derives(PyExc_SyntaxError) || derives(PyExc_UnicodeError) ? 'v'
                      : derives(PyExc_BaseExceptionGroup)                                                 ? 'c'
                                                                                                          : 'p';
  for (PyObject* arg : call.args.subspan(first)) {
    if (!admit(recorder, arg, letter)) stop_at_unknown(call);
  }
  return call.make();
}

void refuse_finalizer(Recorder& recorder, PyTypeObject* type) {
  if (is_immutable(type) || !recorder.heap.lookup(type, LEGATO_NAME("__del__"))) return;
  throw Stop{.reason = std::string("an instance of ") + type->tp_name + " is made, which has a __del__ method"};
}

// type.__new__(metaclass, name, bases, names)
Ref make_class(Recorder& recorder, const Call& call) {
  if (call.size() != 4 || !PyTuple_CheckExact(call[2]) || !PyDict_CheckExact(call[3]) ||
      !admit(recorder, call[1], 'v')) {
    stop_at_unknown(call);
  }
  recorder.heap.expand(call[3]);
  bool runs_python = PyDict_GetItemString(call[3], "__module__") == nullptr ||
                     overrides(recorder, as_type(call[0]), {LEGATO_NAME("mro")});
  for (PyObject* base : items_of(call[2])) {
    const Ref hook = PyType_Check(base) ? recorder.heap.lookup(as_type(base), LEGATO_NAME("__init_subclass__")) : Ref();
    runs_python = runs_python || !hook || !Py_IS_TYPE(hook.get(), &PyClassMethodDescr_Type);
  }
  const Ref values = checked(PyDict_Values(call[3]));
  for (PyObject* value : items_of(values.get())) {
    runs_python = runs_python || overrides(recorder, Py_TYPE(value), {LEGATO_NAME("__set_name__")});
  }
  PyObject* slots = PyDict_GetItemString(call[3], "__slots__");
  if (runs_python || (slots != nullptr && !admit(recorder, slots, 'v'))) {
    throw Stop{.reason = "making the class " + text_of(call[1]) + " runs hooks of its bases or attributes",
               .hint = "define the class outside the compiled function"};
  }
  Ref type = call.make();
  recorder.origins.add_built_class(type.get());
  recorder.note_birth(type.get());
  return type;
}

// Whether the call is `__new__(cls, n)`, with an `n` that may change from call to call.
bool takes_dynamic_integer(Recorder& recorder, const Call& call) {
  if (call.size() != 2 || call.keywords != nullptr || !PyLong_CheckExact(call[1])) return false;
  const Origin* token = recorder.origins.token(call[1]);
  return token != nullptr && !token->is_address;
}

// `Base.__new__(cls, ...)`, for the C types.
Ref allocate(Recorder& recorder, const Call& call) {
  PyTypeObject* base = as_type(PyCFunction_GET_SELF(call.callee));
  if (!PyType_Check(call[0])) return call.make();  // a TypeError
  PyTypeObject* type = as_type(call[0]);
  refuse_finalizer(recorder, type);
  if (base == &PyType_Type) return make_class(recorder, call);
  if (is_exception_class(base)) return make_exception(recorder, call, type, 1);
  if (base == &PyLong_Type && type != base && takes_dynamic_integer(recorder, call)) {
    Ref instance = call.make();
    recorder.origins.add_wrapper(instance.get(), call[1]);
    return instance;
  }
  if (PyObject* letters = is_immutable(base) ? PyDict_GetItem(LEGATO_HELPER("ALLOCATORS"), as_object(base)) : nullptr) {
    return follow_row(
        recorder, call,
        {text_of(letters), base == &PyBaseObject_Type || base->tp_init != PyBaseObject_Type.tp_init ? 'p' : 'v'});
  }
  throw Stop{.reason = std::string("an instance of ") + type->tp_name +
                       " is made, whose C type is not known to the recorder"};
}

Ref initialize_exception(Recorder& recorder, const Call& call) {
  if (recorder.origins.find(call[0]) != nullptr) stop_at_unknown(call);
  return make_exception(recorder, call, Py_TYPE(call[0]), 1);
}

Ref call_class(Recorder& recorder, const Call& call) {
  return instantiate(recorder, as_type(call[0]), call.args.subspan(1), call.keywords);
}

Ref type_of(Recorder& recorder, const Call& call) {
  if (call.size() != 1) return instantiate(recorder, &PyType_Type, call.args, call.keywords);
  return Ref::borrow(interp::is_generator(call[0]) ? &PyGen_Type : Py_TYPE(call[0]));
}

Ref is_callable(Recorder& recorder, const Call& call) {
  return boolean(static_cast<bool>(recorder.heap.lookup(Py_TYPE(call[0]), LEGATO_NAME("__call__"))));
}

// `object.__class__` is its type.
bool tells_its_type(Recorder& recorder, PyObject* object) {
  PyTypeObject* type = Py_TYPE(object);
  if (interp::is_generator(object) || PyWeakref_CheckProxy(object)) return false;
  return recorder.heap.lookup(type, LEGATO_NAME("__class__")).get() ==
             _PyType_Lookup(&PyBaseObject_Type, LEGATO_NAME("__class__")) &&
         !overrides(recorder, type, {LEGATO_NAME("__getattribute__")});
}

enum class Verdict : uint8_t { kNo, kYes, kNeedsCall };

Verdict derives(Recorder& recorder, PyTypeObject* type, PyObject* classes, PyObject* hook) {
  if (PyTuple_Check(classes)) {
    for (PyObject* one : items_of(classes)) {
      const Verdict verdict = PyTuple_Check(one) ? Verdict::kNeedsCall : derives(recorder, type, one, hook);
      if (verdict != Verdict::kNo) return verdict;
    }
    return Verdict::kNo;
  }
  if (hook == LEGATO_NAME("__instancecheck__") && classes == as_object(type)) return Verdict::kYes;
  if (!PyType_Check(classes) ||
      recorder.heap.lookup(Py_TYPE(classes), hook).get() != _PyType_Lookup(&PyType_Type, hook)) {
    return Verdict::kNeedsCall;
  }
  return recorder.heap.is_subtype(type, as_type(classes)) ? Verdict::kYes : Verdict::kNo;
}

Ref is_instance(Recorder& recorder, const Call& call) {
  const Verdict verdict = derives(recorder, Py_TYPE(call[0]), call[1], LEGATO_NAME("__instancecheck__"));
  if (verdict == Verdict::kYes) return boolean(true);
  if (verdict == Verdict::kNo && tells_its_type(recorder, call[0])) return boolean(false);
  return recorder.dispatch(LEGATO_HELPER("instance_by_protocol"), call.args);
}

Ref is_subclass(Recorder& recorder, const Call& call) {
  const Verdict verdict = PyType_Check(call[0])
                              ? derives(recorder, as_type(call[0]), call[1], LEGATO_NAME("__subclasscheck__"))
                              : Verdict::kNeedsCall;
  if (verdict != Verdict::kNeedsCall) return boolean(verdict == Verdict::kYes);
  return recorder.dispatch(LEGATO_HELPER("subclass_by_protocol"), call.args);
}

// The abc module caches its answers by class, until something is registered.
Ref ask_abstract_class(Recorder& recorder, const Call& call) {
  const bool of_instance = call.callee == LEGATO_HELPER("abc_instancecheck");
  if (of_instance && !tells_its_type(recorder, call[1]) && !interp::is_generator(call[1])) {
    return recorder.dispatch(LEGATO_HELPER("abstract_instance"), call.args);
  }
  if (!PyType_Check(call[0]) || (!of_instance && !PyType_Check(call[1]))) stop_at_unknown(call);
  PyObject* type = of_instance ? as_object(Py_TYPE(call[1])) : call[1];
  // A protocol refuses the question unless it comes from a frame of the abc module.
  PyObject* asker = of_instance ? LEGATO_HELPER("abc_module_instancecheck") : call.callee;
  const auto ask = [&] { return recorder.unwatched([&] { return legato::call(asker, call.args); }); };
  if (recorder.origins.is_built_class(type) || recorder.origins.is_built_class(call[0]) ||
      interp::is_generator(call[1]))
    return ask();
  Ref result = ask();
  PyObject* const args[] = {call[0], type};
  recorder.adopter.adopt(recorder.sources.apply(LEGATO_HELPER("abc_subclasscheck"), args), result.get());
  return result;
}

Ref is_subtype(Recorder& recorder, const Call& call) {
  if (!PyType_Check(call[0]) || !PyType_Check(call[1])) return call.make();
  return boolean(recorder.heap.is_subtype(as_type(call[0]), as_type(call[1])));
}

Ref exception_matches(Recorder& recorder, const Call& call) {
  for (PyObject* type : PyTuple_Check(call[0]) ? items_of(call[0]) : call.args.first(1)) {
    if (PyType_Check(type)) recorder.heap.is_subtype(Py_TYPE(call[1]), as_type(type));
  }
  return call.make();
}

Ref lookup(Recorder& recorder, const Call& call) {
  recorder.adopter.pin(call[1]);
  const Ref found = recorder.heap.lookup(as_type(call[0]), call[1]);
  return found ? found : Ref::borrow(done());
}

Ref make_super(Recorder& recorder, const Call& call) {
  Ref type = Ref::borrow(call.size() > 0 ? call[0] : nullptr);
  Ref instance = Ref::borrow(call.size() > 1 ? call[1] : nullptr);
  interp::Frame* frame = recorder.machine().visible_frame();
  if (call.size() == 0 && frame != nullptr && frame->code->class_cell >= 0 && frame->code->object->co_argcount > 0) {
    type = recorder.heap.cell_contents(recorder.frames.slot(*frame, frame->code->class_cell));
    instance = Ref::borrow(recorder.frames.slot(*frame, bytecode::kFirstLocal));
    if (frame->code->first_is_cell) instance = recorder.heap.cell_contents(instance.get());
  }
  if (!type || !instance || !PyType_Check(type.get())) stop_at_unknown(call);
  const bool fits =
      (PyType_Check(instance.get()) && recorder.heap.is_subtype(as_type(instance.get()), as_type(type.get()))) ||
      recorder.heap.is_subtype(Py_TYPE(instance.get()), as_type(type.get()));
  if (!fits) stop_at_unknown(call);
  return legato::call(call.callee, {type.get(), instance.get()});
}

Ref run_class_body(Recorder& recorder, const Call& call) {
  const Ref code = recorder.heap.field(call[0], offsetof(PyFunctionObject, func_code), "__code__");
  Ref frame = bytecode::code_of(code.get()).rejection.empty() ? interp::class_body_frame(call[0], call[1]) : Ref();
  if (!frame) stop_at_unknown(call);
  recorder.plain.note_constant(code.get());
  recorder.machine().push(std::move(frame));
  return {};
}

}  // namespace

const Emulators kClassEmulators = {
    {"allocate", allocate, 1, kMany, true},
    {"initialize_exception", initialize_exception, 1, kMany, true},
    {"call_class", call_class, 1, kMany, true},
    {"type_of", type_of, 1, kMany, true},
    {"is_callable", is_callable, 1, 1},
    {"is_instance", is_instance, 2, 2},
    {"is_subclass", is_subclass, 2, 2},
    {"ask_abstract_class", ask_abstract_class, 2, 2},
    {"is_subtype", is_subtype, 2, 2},
    {"exception_matches", exception_matches, 2, 2},
    {"lookup", lookup, 2, 2},
    {"make_super", make_super, 0, 2},
    {"run_class_body", run_class_body, 2, 2},
};

Ref instantiate(Recorder& recorder, PyTypeObject* type, Args args, PyObject* keywords) {
  const Call call{as_object(type), args, keywords};
  if (is_immutable(type) && is_exception_class(type)) return make_exception(recorder, call, type, 0);
  if (type->tp_new == nullptr) return call.make();  // a TypeError
  const Ref create = recorder.heap.lookup(type, LEGATO_NAME("__new__"));
  if (is_immutable(type) && type != &PyType_Type &&
      PyDict_GetItem(LEGATO_HELPER("ALLOCATORS"), call.callee) == nullptr) {
    stop_at_unknown(call);
  }
  refuse_finalizer(recorder, type);
  if (create.get() != _PyType_Lookup(&PyBaseObject_Type, LEGATO_NAME("__new__"))) {
    return recorder.dispatch(LEGATO_HELPER("construct"), {call.callee}, args, keywords);
  }
  const Ref initialize = recorder.heap.lookup(type, LEGATO_NAME("__init__"));
  if (wrapped_slot(initialize.get()) == reinterpret_cast<void*>(PyBaseObject_Type.tp_init)) return call.make();
  const Ref instance = actions::allocate({&call.callee, 1}, 0);
  recorder.note_birth(instance.get());
  return recorder.dispatch(LEGATO_HELPER("initialize"), {initialize.get(), instance.get()}, args, keywords);
}

}  // namespace legato::record

#include "interp/intrinsics.h"

#include "base/helpers.h"
#include "base/values.h"
#include "compat/iterators.h"
#include "compat/objects.h"
#include "compat/sets.h"
#include "interp/generator.h"
#include "interp/machine.h"

namespace legato::interp {
namespace {

PyObject* expect(PyObject* object, PyTypeObject* type) {
  if (PyObject_TypeCheck(object, type) == 0) throw_error(PyExc_TypeError, "expected a %s", type->tp_name);
  return object;
}

PyFunctionObject& as_function(PyObject* object) {
  return *reinterpret_cast<PyFunctionObject*>(expect(object, &PyFunction_Type));
}

[[noreturn]] void throw_name_error(const char* format, PyObject* name) {
  const Ref error = call(PyExc_NameError, {checked(PyUnicode_FromFormat(format, name)).get()});
  checked_status(PyObject_SetAttrString(error.get(), "name", name));
  PyErr_SetObject(PyExc_NameError, error.get());
  throw PythonError{};
}

Ref raise_unbound(Args args) {
  throw_error(PyExc_UnboundLocalError, "cannot access local variable '%S' where it is not associated with a value",
              args[0]);
}

Ref load_global(Args args) {
  for (PyObject* names : {as_function(args[0]).func_globals, as_function(args[0]).func_builtins}) {
    if (PyDict_CheckExact(names)) {
      PyObject* value = PyDict_GetItem(names, args[1]);
      if (compat::is_lazy_import(value)) return compat::load_lazy_global(as_function(args[0]), args[1]);
      if (value != nullptr) return Ref::borrow(value);
      continue;
    }
    if (PyObject* value = PyObject_GetItem(names, args[1])) return Ref::steal(value);
    if (PyErr_ExceptionMatches(PyExc_KeyError) == 0) throw PythonError{};
    PyErr_Clear();
  }
  throw_name_error("name '%S' is not defined", args[1]);
}

Ref load_cell(Args args) {
  if (PyObject* value = PyCell_GET(expect(args[0], &PyCell_Type))) return Ref::borrow(value);
  if (args[2] != Py_True) raise_unbound(args.subspan(1));
  throw_name_error("cannot access free variable '%S' where it is not associated with a value in enclosing scope",
                   args[1]);
}

Ref store_cell(Args args) {
  checked_status(PyCell_Set(args[0], args.size() > 1 ? args[1] : nullptr));
  return none();
}

Ref make_function(Args args) {
  return checked(PyFunction_New(expect(args[0], &PyCode_Type), as_function(args[1]).func_globals));
}

// The flags are those of CPython's MAKE_FUNCTION.
Ref set_function_part(Args args) {
  PyFunctionObject& function = as_function(args[1]);
  const long flag = checked_status(PyLong_AsLong(args[2]));
#if PY_MINOR_VERSION >= 14
  if (flag == 16) {
    Py_XSETREF(function.func_annotate, Py_NewRef(args[0]));
    return Ref::borrow(args[1]);
  }
#endif
  PyObject*& part = flag == 1   ? function.func_defaults
                    : flag == 2 ? function.func_kwdefaults
                    : flag == 4 ? function.func_annotations
                                : function.func_closure;
  Py_XSETREF(part, Py_NewRef(expect(args[0], flag == 2 ? &PyDict_Type : &PyTuple_Type)));
  return Ref::borrow(args[1]);
}

Ref set_of(Args args) { return checked(PySet_New(make_tuple(args).get())); }

Ref dict_of(Args args) {
  Ref dict = checked(PyDict_New());
  for (size_t i = 0; i + 1 < args.size(); i += 2) checked_status(PyDict_SetItem(dict.get(), args[i], args[i + 1]));
  return dict;
}

Ref dict_of_keys(Args args) {
  const Args keys = items_of(expect(args.back(), &PyTuple_Type));
  Ref dict = checked(PyDict_New());
  for (size_t i = 0; i < std::min(keys.size(), args.size()); ++i) {
    checked_status(PyDict_SetItem(dict.get(), keys[i], args[i]));
  }
  return dict;
}

Ref apply(Args args) {
  if (!PyTuple_CheckExact(args[1]) && Py_TYPE(args[1])->tp_iter == nullptr && PySequence_Check(args[1]) == 0) {
    return call_hidden(LEGATO_HELPER("apply_iterable"), args);  // a TypeError
  }
  return checked(
      PyObject_Call(args[0], tuple_from(args[1]).get(), args.size() > 2 ? expect(args[2], &PyDict_Type) : nullptr));
}

Ref advance(Args args) {
  if (PyIter_Check(args[0]) == 0)
    throw_error(PyExc_TypeError, "'%.200s' object is not an iterator", Py_TYPE(args[0])->tp_name);
  if (PyObject* item = PyIter_Next(args[0])) return Ref::steal(item);
  if (PyErr_Occurred() != nullptr) throw PythonError{};
  return Ref::borrow(done());
}

Ref skip(Args args) {
  for (Py_ssize_t i = checked_status(PyLong_AsSsize_t(args[1])); i > 0; --i) advance(args);
  return none();
}

Ref reduced(Args args) {
  const Ref whole = checked(PyObject_CallMethodNoArgs(args[0], LEGATO_NAME("__reduce__")));
  const Args parts = items_of(expect(whole.get(), &PyTuple_Type));
  if (parts.size() < 2) throw_error(PyExc_TypeError, "it cannot be taken apart");
  return make_tuple({parts[1], parts.size() > 2 ? parts[2] : Py_None});
}

Ref product_state(Args args) {
  if (!compat::is_product(args[0])) throw_error(PyExc_TypeError, "expected a product");
  const auto [pools, taken] = compat::product_state(args[0]);
  return make_tuple({pools, integer(taken).get()});
}

Ref peek_into_product(PyObject* product, Py_ssize_t ahead) {
  const auto [pools, taken] = compat::product_state(product);
  Py_ssize_t number = taken + ahead;
  std::vector<PyObject*> items(Py_SIZE(pools));
  for (size_t i = items.size(); taken >= 0 && i-- > 0;) {
    const Args pool = items_of(items_of(pools)[i]);
    if (pool.empty()) return Ref::borrow(done());
    items[i] = pool[number % pool.size()];
    number /= std::ssize(pool);
  }
  return taken >= 0 && number == 0 ? make_tuple(Args(items)) : Ref::borrow(done());
}

Ref peek(Args args) {
  if (compat::is_product(args[0])) return peek_into_product(args[0], checked_status(PyLong_AsSsize_t(args[1])));
  if (walks_in_steps(args[0])) {
    const Ref copy = compat::bytewise_copy(args[0]);
    skip({{copy.get(), args[1]}});
    return advance({{copy.get()}});
  }
  const Ref state = reduced(args);
  PyObject* sequence = items_of(items_of(state.get())[0]).front();
  PyObject* place = items_of(state.get())[1];
  // These read the items themselves, whatever a subclass overrides.
  const bool is_direct = Py_IS_TYPE(args[0], &PyListIter_Type) || Py_IS_TYPE(args[0], &PyTupleIter_Type);
  if (!is_direct && !is_plain_sequence(sequence) && !is_atom(sequence))
    throw_error(PyExc_TypeError, "it cannot be looked into");
  const bool backward = Py_IS_TYPE(args[0], &PyListRevIter_Type) || Py_IS_TYPE(args[0], &PyReversed_Type);
  const Py_ssize_t start = place != Py_None ? PyLong_AsSsize_t(place) : 0;
  const Py_ssize_t ahead = checked_status(PyLong_AsSsize_t(args[1]));
  const Py_ssize_t index = backward ? start - ahead : start + ahead;
  if (is_direct) return Ref::borrow(index >= 0 && index < Py_SIZE(sequence) ? items_of(sequence)[index] : done());
  if (index < 0 || index >= checked_status(PySequence_Size(sequence))) return Ref::borrow(done());
  return checked(PySequence_GetItem(sequence, index));
}

Ref make_iterator(Args args) { return compat::make_iterator(as_type(expect(args[0], &PyType_Type)), args.subspan(1)); }

Ref iterator_field(Args args) { return compat::iterator_field(args[0], checked_status(PyLong_AsSsize_t(args[1]))); }

Ref set_iterator_field(Args args) {
  return compat::set_iterator_field(args[0], checked_status(PyLong_AsSsize_t(args[1])), args[2]);
}

// An object whose `__iter__` gives this iterator, without asking it.
Ref iterable_for(PyObject* iterator) {
  static PyTypeObject* const type = [] {
    const getiterfunc give = [](PyObject* self) { return Py_NewRef(PyTuple_GET_ITEM(self, 0)); };
    static PyType_Slot slots[] = {{Py_tp_iter, reinterpret_cast<void*>(give)}, {}};
    static PyType_Spec spec = {"legato.iterable", 0, 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
    return as_type(checked(PyType_FromSpecWithBases(&spec, as_object(&PyTuple_Type))).release());
  }();
  return make_sequence(type, {&iterator, 1});
}

PyObject* over_iterators(PyObject* /*module*/, PyObject* const* args, Py_ssize_t count, PyObject* keywords) {
  return for_python([&] {
    if (count < 3) throw_error(PyExc_TypeError, "expected at least 3 arguments");
    std::vector<PyObject*> given(args + 3, args + count + (keywords != nullptr ? Py_SIZE(keywords) : 0));
    std::vector<Ref> iterables;
    const Py_ssize_t last = std::min(checked_status(PyLong_AsSsize_t(args[2])), count - 3);
    for (Py_ssize_t i = checked_status(PyLong_AsSsize_t(args[1])); i < last; ++i) {
      if (Py_TYPE(given[i])->tp_iter != PyObject_SelfIter)
        given[i] = iterables.emplace_back(iterable_for(given[i])).get();
    }
    return call(args[0], given, keywords);
  });
}

Ref bump(Args args) { return integer(compat::enumerate_count(expect(args[0], &PyEnum_Type))++); }

Ref held_by(Args args) {
  PyObject* held =
      first_held(args[0], [](PyObject* object) { return !PyType_Check(object) && !PyTuple_Check(object); });
  return Ref::borrow(held != nullptr ? held : Py_None);
}

// The C type whose slots read a container, whatever its class overrides.
PyTypeObject* reader_of(PyObject* container) {
  for (PyTypeObject* type :
       {&PyList_Type, &PyODict_Type, &PyDict_Type, &PySet_Type, &PyFrozenSet_Type, &PyTuple_Type}) {
    if (PyObject_TypeCheck(container, type) != 0) return type;
  }
  PyTypeObject* deque = as_type(LEGATO_HELPER("deque"));
  expect(container, deque);
  return deque;
}

Ref contents_of(Args args) { return tuple_from(checked(reader_of(args[0])->tp_iter(args[0])).get()); }

Ref size_of(Args args) {
  if (PyDict_Check(args[0])) return integer(PyDict_GET_SIZE(args[0]));
  return integer(reader_of(args[0])->tp_as_sequence->sq_length(args[0]));
}

PyObject* expect_set(PyObject* object) { return PyFrozenSet_Check(object) ? object : expect(object, &PySet_Type); }

Ref layout_of(Args args) { return compat::layout_of(expect_set(args[0])); }

Ref fill_set(Args args) {
  Ref frozen = args[0] == Py_None ? checked(PyFrozenSet_New(nullptr)) : Ref();
  PyObject* set = frozen ? frozen.get() : expect(args[0], &PySet_Type);
  if (args[1] != Py_None) {
    compat::arrange(set, expect(args[1], &PyBytes_Type), args.subspan(2));
  } else {
    for (PyObject* item : args.subspan(2)) checked_status(PySet_Add(set, item));
  }
  return frozen ? frozen : none();
}

Ref sort_order(Args args) {
  const Ref count = integer(checked_status(PyList_Size(args[0])));
  const Ref places = checked(PySequence_List(call(as_object(&PyRange_Type), {count.get()}).get()));
  const Ref key = attribute(args[0], "__getitem__");
  PyObject* const all[] = {places.get(), key.get(), args[1]};
  const Ref names = make_tuple({LEGATO_NAME("key"), LEGATO_NAME("reverse")});
  const Ref sorted = Ref::steal(PyObject_Vectorcall(LEGATO_HELPER("list_sort"), all, 1, names.get()));
  return make_tuple({places.get(), (sorted ? none() : take_error()).get()});
}

Ref has_room_for(Args args) { return boolean(checked_status(PyLong_AsSsize_t(args[0])) <= compat::recursion_room()); }

Ref attributes_used(Args args) {
  using bytecode::Op;
  const bytecode::Code& code = bytecode::code_of(expect(args[0], &PyCode_Type));
  if (!code.rejection.empty() || code.first_is_cell || code.object->co_argcount == 0) return none();
  std::vector<PyObject*> read;
  std::vector<PyObject*> written;
  // The code ends with a return or a jump, so a match cannot run past its end.
  for (const bytecode::Instruction& load : code.instructions) {
    const bytecode::Instruction* next = &load + 1;
    if (load.object == LEGATO_NAME("locals") || load.object == LEGATO_NAME("vars")) return none();
    if ((load.op != Op::kLoad && load.op != Op::kLoadRaw) || load.number != bytecode::kFirstLocal) continue;
    if (next[0].op == Op::kConstant && next[1].object == LEGATO_HELPER("getattr")) {
      read.push_back(next[0].object);
    } else if (next[0].op == Op::kSwap && next[1].op == Op::kConstant && next[2].op == Op::kSwap &&
               next[3].object == LEGATO_HELPER("setattr")) {
      written.push_back(next[1].object);
    } else {
      return none();
    }
  }
  return make_tuple({make_tuple(Args(read)).get(), make_tuple(Args(written)).get()});
}

PyObject* expect_exception(PyObject* object) { return expect(object, as_type(PyExc_BaseException)); }

Ref raise(Args args) {
  PyErr_SetObject(as_object(Py_TYPE(expect_exception(args[0]))), args[0]);
  throw PythonError{};
}

Ref reraise(Args args) { throw_error(Ref::borrow(expect_exception(args[0]))); }

Ref report_unraisable(Args args) {
  restore_error(Ref::borrow(expect_exception(args[0])));
  PyErr_WriteUnraisable(args[1]);
  return none();
}

Ref handled(Args /*args*/) {
  PyObject* exception = PyErr_GetHandledException();
  return exception != nullptr ? Ref::steal(exception) : none();
}

Ref exception_matches(Args args) {
  for (PyObject* type : PyTuple_Check(args[0]) ? items_of(args[0]) : args.first(1)) {
    if (!PyExceptionClass_Check(type)) {
      throw_error(PyExc_TypeError, "catching classes that do not inherit from BaseException is not allowed");
    }
  }
  return boolean(PyErr_GivenExceptionMatches(args[1], args[0]) != 0);
}

Ref lookup(Args args) {
  PyObject* found = _PyType_Lookup(as_type(expect(args[0], &PyType_Type)), expect(args[1], &PyUnicode_Type));
  return Ref::borrow(found != nullptr ? found : done());
}

Ref bind_special(Args args) {
  const descrgetfunc get = Py_TYPE(args[0])->tp_descr_get;
  return get != nullptr ? checked(get(args[0], args[1], as_object(Py_TYPE(args[1])))) : Ref::borrow(args[0]);
}

Ref call_special(Args args) { return call(bind_special(args).get(), args.subspan(2)); }

Ref is_subtype(Args args) {
  return boolean(PyType_IsSubtype(as_type(expect(args[0], &PyType_Type)), as_type(expect(args[1], &PyType_Type))) != 0);
}

Ref type_name(Args args) { return checked(PyUnicode_FromString(Py_TYPE(args[0])->tp_name)); }

Ref local_dict(Args args) {
  PyTypeObject* type = as_type(LEGATO_HELPER("thread_local"));
  return checked(type->tp_getattro(expect(args[0], type), LEGATO_NAME("__dict__")));
}

Ref cached(Args args) {
  PyObject* keywords = args[1] != Py_None ? expect(args[1], &PyTuple_Type) : nullptr;
  if (keywords != nullptr && Py_SIZE(keywords) + 2 > static_cast<Py_ssize_t>(args.size())) {
    throw_error(PyExc_TypeError, "there are more names than arguments");
  }
  // By its slot, since each import of `_functools` makes the type anew.
  if (Py_TYPE(args[0])->tp_call != as_type(LEGATO_HELPER("lru_cache_wrapper"))->tp_call)
    throw_error(PyExc_TypeError, "expected an lru_cache");
  Ref found = compat::peek_lru_cache(args[0], args.subspan(2), keywords);
  return found ? found : Ref::borrow(done());
}

Ref resume_generator(Args args) {
  const bool throwing = args[2] == Py_True;
  return resume(expect(args[0], &generator_type), throwing ? expect_exception(args[1]) : args[1], throwing);
}

Ref is_finished(Args args) {
  return boolean(as_frame(expect(args[0], &generator_type)).state.status == Status::kFinished);
}

Ref returned_by(Args args) {
  PyObject* value = as_frame(expect(args[0], &generator_type)).slots[bytecode::kReturnedSlot];
  return Ref::borrow(value != nullptr ? value : Py_None);
}

Ref run_class_body(Args args) {
  const PyFunctionObject& body = as_function(args[0]);
  return checked(PyEval_EvalCodeEx(body.func_code, body.func_globals, args[1], nullptr, 0, nullptr, 0, nullptr, 0,
                                   nullptr, body.func_closure));
}

template <Ref (*kBody)(Args), Py_ssize_t kFewest>
PyObject* entry(PyObject* /*module*/, PyObject* const* args, Py_ssize_t count) {
  return for_python([&] {
    if (count < kFewest) throw_error(PyExc_TypeError, "expected at least %zd arguments", kFewest);
    return kBody({args, static_cast<size_t>(count)});
  });
}

template <Ref (*kBody)(Args), Py_ssize_t kFewest>
PyMethodDef define(const char* name) {
  return {name, reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(entry<kBody, kFewest>)), METH_FASTCALL, nullptr};
}

Ref closure_of(Args args) {
  PyObject* closure = as_function(args[0]).func_closure;
  return closure != nullptr ? Ref::borrow(closure) : none();
}
Ref nothing(Args /*args*/) { return none(); }

// Python takes two builtins with one C function for equal, so each that the tables tell apart needs its own instance.
template <int>
PyObject* call_first(PyObject* /*module*/, PyObject* const* args, Py_ssize_t count, PyObject* keywords) {
  if (count > 0) return PyObject_Vectorcall(args[0], args + 1, count - 1, keywords);
  PyErr_SetString(PyExc_TypeError, "expected a callable");
  return nullptr;
}
PyObject* call_disabled(PyObject* module, PyObject* const* args, Py_ssize_t count, PyObject* keywords) {
  ++disabled_calls;
  PyObject* result = call_first<0>(module, args, count, keywords);
  --disabled_calls;
  return result;
}
template <int kInstance>
PyMethodDef define_call(const char* name) {
  return {name, reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(call_first<kInstance>)),
          METH_FASTCALL | METH_KEYWORDS, nullptr};
}

PyObject* require_truth(PyObject* /*module*/, PyObject* const* args, Py_ssize_t count, PyObject* keywords) {
  return for_python([&] {
    if (count < 2) throw_error(PyExc_TypeError, "expected a bool and a callable");
    const Ref value = checked(PyObject_Vectorcall(args[1], args + 2, count - 2, keywords));
    if ((checked_status(PyObject_IsTrue(value.get())) == 1) != (args[0] == Py_True))
      throw_error(PyExc_AssertionError, "a check of a tensor's value has failed");
    return none();
  });
}

Ref tuple_of(Args args) { return make_tuple(args); }
Ref list_of(Args args) { return make_sequence(&PyList_Type, args); }
Ref string_of(Args args) { return checked(PyUnicode_Join(LEGATO_NAME(""), make_tuple(args).get())); }

PyMethodDef definitions[] = {
    define<advance, 1>("advance"),
    define<apply, 2>("apply"),
    define<attributes_used, 1>("attributes_used"),
    define<bind_special, 2>("bind_special"),
    define<bump, 1>("bump"),
    define<cached, 2>("cached"),
    {"call_disabled", reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(call_disabled)),
     METH_FASTCALL | METH_KEYWORDS, nullptr},
    define_call<1>("call_leaf"),
    define_call<2>("call_unrecorded"),
    define_call<3>("call_opaque"),
    define_call<4>("call_apart"),
    {"require_truth", reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(require_truth)),
     METH_FASTCALL | METH_KEYWORDS, nullptr},
    define<nothing, 0>("graph_break"),
    define<call_special, 2>("call_special"),
    define<closure_of, 1>("closure_of"),
    define<contents_of, 1>("contents_of"),
    define<dict_of, 0>("dict_of"),
    define<dict_of_keys, 1>("dict_of_keys"),
    define<exception_matches, 2>("exception_matches"),
    define<fill_set, 2>("fill_set"),
    define<handled, 0>("handled"),
    define<has_room_for, 1>("has_room_for"),
    define<held_by, 1>("held_by"),
    define<is_finished, 1>("is_finished"),
    define<is_subtype, 2>("is_subtype"),
    define<iterator_field, 2>("iterator_field"),
    define<layout_of, 1>("layout_of"),
    define<list_of, 0>("list_of"),
    define<load_cell, 3>("load_cell"),
    define<load_global, 2>("load_global"),
    define<local_dict, 1>("local_dict"),
    define<lookup, 2>("lookup"),
    define<make_function, 2>("make_function"),
    define<make_iterator, 1>("make_iterator"),
    {"over_iterators", reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(over_iterators)),
     METH_FASTCALL | METH_KEYWORDS, nullptr},
    define<peek, 2>("peek"),
    define<product_state, 1>("product_state"),
    define<raise, 1>("throw"),
    define<raise_unbound, 1>("raise_unbound"),
    define<reduced, 1>("reduced"),
    define<report_unraisable, 2>("report_unraisable"),
    define<reraise, 1>("reraise"),
    define<resume_generator, 3>("resume"),
    define<returned_by, 1>("returned_by"),
    define<run_class_body, 2>("run_class_body"),
    define<set_function_part, 3>("set_function_part"),
    define<set_iterator_field, 3>("set_iterator_field"),
    define<set_of, 0>("set_of"),
    define<size_of, 1>("size_of"),
    define<skip, 2>("skip"),
    define<sort_order, 2>("sort_order"),
    define<store_cell, 1>("store_cell"),
    define<string_of, 0>("string_of"),
    define<tuple_of, 0>("tuple_of"),
    define<type_name, 1>("type_name"),
    {},
};

}  // namespace

bool walks_in_steps(PyObject* iterator) {
  return checked_status(PySet_Contains(LEGATO_HELPER("STEPPING_ITERATORS"), as_object(Py_TYPE(iterator)))) == 1;
}

void add_intrinsics(PyObject* module) {
  checked_status(PyModule_AddFunctions(module, definitions));
  checked_status(PyModule_AddObjectRef(module, "DONE", done()));
  checked_status(PyModule_AddObjectRef(module, "Generator", as_object(&generator_type)));
}

Ref class_body_frame(PyObject* function, PyObject* names) {
  Defaults defaults;
  Ref frame = bind(function, bytecode::code_of(PyFunction_GET_CODE(function)), {}, nullptr, defaults);
  if (frame) as_frame(frame.get()).slots[bytecode::kNamespaceSlot] = Py_NewRef(names);
  return frame;
}

}  // namespace legato::interp

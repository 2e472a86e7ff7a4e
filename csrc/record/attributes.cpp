// Getting and setting attributes: the look-up order of objects, classes, modules and `super`, and descriptors.
#include "compat/objects.h"
#include "record/emulators.h"

namespace legato::record {
namespace {

// Where a look-up ended: at a value, at a descriptor that has yet to be asked, or nowhere.
struct Found {
  Ref value;
  bool is_descriptor = false;
  Ref instance;
  Ref owner;
};

template <class Slot>
bool is_slot(PyObject* method, Slot slot) {
  return wrapped_slot(method) == reinterpret_cast<void*>(slot);
}

PyTypeObject* thread_local_type() { return as_type(LEGATO_HELPER("thread_local")); }

bool has_method(Recorder& recorder, PyObject* object, PyObject* name) {
  return static_cast<bool>(recorder.heap.lookup(Py_TYPE(object), name));
}

bool can_get(Recorder& recorder, PyObject* object) {
  return is_immutable(Py_TYPE(object)) ? Py_TYPE(object)->tp_descr_get != nullptr
                                       : has_method(recorder, object, LEGATO_NAME("__get__"));
}

bool can_set(Recorder& recorder, PyObject* object) {
  if (is_immutable(Py_TYPE(object))) return Py_TYPE(object)->tp_descr_set != nullptr;
  return has_method(recorder, object, LEGATO_NAME("__set__")) ||
         has_method(recorder, object, LEGATO_NAME("__delete__"));
}

Found in_class(Recorder& recorder, Ref value, PyObject* instance, PyTypeObject* owner) {
  const bool is_descriptor = value && can_get(recorder, value.get());
  return {std::move(value), is_descriptor, Ref::borrow(instance), Ref::borrow(owner)};
}

Found find_in_object(Recorder& recorder, PyObject* object, PyObject* name) {
  Found found = in_class(recorder, recorder.heap.lookup(Py_TYPE(object), name), object, Py_TYPE(object));
  if (found.is_descriptor && can_set(recorder, found.value.get())) return found;
  if (PyType_Check(object)) {
    Found own = in_class(recorder, recorder.heap.lookup(as_type(object), name), nullptr, as_type(object));
    return own.value ? own : found;
  }
  Ref own = recorder.heap.instance_attribute(object, name);
  if (PyModule_Check(object) && (own ? compat::is_lazy_import(own.get()) : compat::has_lazy_submodule(object, name))) {
    stop_at_lazy_import(name);
  }
  return own ? Found{std::move(own)} : found;
}

Found find_in_super(Recorder& recorder, PyObject* object, PyObject* name) {
  // Its fields are the class that it skips, the instance, and the instance's class.
  const auto field = [&](size_t index, const char* label) {
    return recorder.heap.field(object, static_cast<Py_ssize_t>(sizeof(PyObject) + index * sizeof(void*)), label);
  };
  const Ref start = field(2, "__self_class__");
  if (!start || PyUnicode_Compare(name, LEGATO_NAME("__class__")) == 0) return find_in_object(recorder, object, name);
  const Ref skipped = field(0, "__thisclass__");
  Ref value;
  bool past = false;
  const Ref order = recorder.heap.field(start.get(), offsetof(PyTypeObject, tp_mro), "__mro__");
  for (PyObject* base : items_of(order.get())) {
    if (past && (value = recorder.heap.item(recorder.heap.class_dict(as_type(base)).get(), name))) break;
    past = past || base == skipped.get();
  }
  if (!value) return find_in_object(recorder, object, name);
  const Ref instance = field(1, "__self__");
  return in_class(recorder, std::move(value), instance.get() == start.get() ? nullptr : instance.get(),
                  as_type(start.get()));
}

// False if `getattribute` is not one that is spelled out here.
bool find(Recorder& recorder, PyObject* getattribute, PyObject* object, PyObject* name, Found& found) {
  if (is_slot(getattribute, PySuper_Type.tp_getattro)) {
    found = find_in_super(recorder, object, name);
  } else if (is_slot(getattribute, thread_local_type()->tp_getattro) &&
             PyUnicode_Compare(name, LEGATO_NAME("__dict__")) == 0) {
    found = {recorder.heap.instance_dict(object)};
  } else if (PyType_Check(object)
                 ? wrapped_slot(getattribute) != nullptr && !is_slot(getattribute, PyObject_GenericGetAttr)
                 : is_slot(getattribute, PyObject_GenericGetAttr) || is_slot(getattribute, PyModule_Type.tp_getattro) ||
                       is_slot(getattribute, PyMethod_Type.tp_getattro) ||
                       is_slot(getattribute, as_type(LEGATO_HELPER("UnionType"))->tp_getattro) ||
                       is_slot(getattribute, thread_local_type()->tp_getattro)) {
    found = find_in_object(recorder, object, name);
  } else {
    return false;
  }
  return true;
}

// What has the last word on a name that was not found: a module's `__getattr__`, or a method's function.
Ref last_resort(Recorder& recorder, PyObject* object) {
  if (PyModule_Check(object)) return recorder.heap.instance_attribute(object, LEGATO_NAME("__getattr__"));
  return PyMethod_Check(object) ? recorder.heap.field(object, offsetof(PyMethodObject, im_func), "__func__") : Ref();
}

// Its `__get__` runs nothing and cannot fail.
bool only_binds(PyObject* descriptor) {
  const PyTypeObject* type = Py_TYPE(descriptor);
  return type == &PyFunction_Type || type == &PyMethodDescr_Type || type == &PyWrapperDescr_Type ||
         type == &PyClassMethodDescr_Type || type == &PyMethod_Type ||
         type == as_type(LEGATO_HELPER("lru_cache_wrapper")) ||
         (PY_MINOR_VERSION >= 14 && type == as_type(LEGATO_HELPER("partial")));
}

Ref take(Recorder& recorder, const Found& found) {
  if (!found.is_descriptor) return found.value;
  return bind_descriptor(recorder, found.value.get(), found.instance.get(), as_type(found.owner.get()));
}

PyObject* checked_name(Recorder& recorder, const Call& call) {
  if (!PyUnicode_CheckExact(call[1])) stop_at_unknown(call);
  recorder.adopter.pin(call[1]);
  return recorder.origins.original(call[1]);
}

Ref getattribute(Recorder& recorder, const Call& call) {
  PyObject* name = checked_name(recorder, call);
  Found found;
  if (!find(recorder, call.callee, call[0], name, found)) stop_at_unknown(call);
  if (found.value) return take(recorder, found);
  const Ref other = last_resort(recorder, call[0]);
  if (!other) return call.make();  // an AttributeError
  return PyModule_Check(call[0]) ? recorder.dispatch(other.get(), {name})
                                 : recorder.dispatch(LEGATO_HELPER("getattr"), {other.get(), name});
}

Ref get(Recorder& recorder, PyObject* object, PyObject* name) {
  const Ref method = recorder.heap.lookup(Py_TYPE(object), LEGATO_NAME("__getattribute__"));
  Found found;
  const bool is_spelled_out = find(recorder, method.get(), object, name, found);
  if (found.value && (!found.is_descriptor || only_binds(found.value.get()))) return take(recorder, found);
  const Ref fallback = recorder.heap.lookup(Py_TYPE(object), LEGATO_NAME("__getattr__"));
  if (!fallback) {
    PyObject* const args[] = {object, name};
    return is_spelled_out ? getattribute(recorder, {method.get(), args})
                          : call_special(recorder, method.get(), object, {&name, 1});
  }
  if (is_spelled_out && !found.value && !last_resort(recorder, object))
    return recorder.dispatch(LEGATO_HELPER("fall_back"), {fallback.get(), object, name});
  return recorder.dispatch(LEGATO_HELPER("get_or_fall_back"), {method.get(), fallback.get(), object, name});
}

// For `hasattr` and a default. False if it takes a call to find out; else the value is in `value`, or null.
bool get_at_once(Recorder& recorder, PyObject* object, PyObject* name, Ref& value) {
  const Ref method = recorder.heap.lookup(Py_TYPE(object), LEGATO_NAME("__getattribute__"));
  Found found;
  if (!find(recorder, method.get(), object, name, found)) return false;
  if (!found.value) return !last_resort(recorder, object) && !has_method(recorder, object, LEGATO_NAME("__getattr__"));
  if (found.is_descriptor && !only_binds(found.value.get())) return false;
  value = take(recorder, found);
  return true;
}

Ref getattr(Recorder& recorder, const Call& call) {
  PyObject* name = checked_name(recorder, call);
  if (call.size() == 2) return get(recorder, call[0], name);
  Ref value;
  if (get_at_once(recorder, call[0], name, value)) return value ? value : Ref::borrow(call[2]);
  return recorder.dispatch(LEGATO_HELPER("get_or_default"), call.args);
}

Ref hasattr(Recorder& recorder, const Call& call) {
  Ref value;
  if (get_at_once(recorder, call[0], checked_name(recorder, call), value)) return boolean(static_cast<bool>(value));
  return recorder.dispatch(LEGATO_HELPER("has_attribute"), call.args);
}

// The definition of a member that holds an object, or null.
const PyMemberDef* object_member(PyObject* descriptor) {
  if (!Py_IS_TYPE(descriptor, &PyMemberDescr_Type)) return nullptr;
  const PyMemberDef* member = reinterpret_cast<PyMemberDescrObject*>(descriptor)->d_member;
  return member->type == T_OBJECT || member->type == T_OBJECT_EX ? member : nullptr;
}

bool is_named(PyObject* descriptor, const char* name) {
  return PyUnicode_CompareWithASCIIString(PyDescr_NAME(descriptor), name) == 0;
}

// Its C attributes only tell of the object itself, and no segment changes them on an outside one.
bool is_transparent(PyObject* descriptor) {
  PyTypeObject* owner = PyDescr_TYPE(descriptor);
  return is_one_of(owner, LEGATO_HELPER("TRANSPARENT")) || PyType_FastSubclass(owner, Py_TPFLAGS_BASE_EXC_SUBCLASS);
}

Ref read_c_attribute(Recorder& recorder, PyObject* descriptor, PyObject* object) {
  const Call call{descriptor, {&object, 1}};
  if (PyObject_TypeCheck(object, PyDescr_TYPE(descriptor)) == 0) return call.make();  // a TypeError
  if (is_named(descriptor, "__class__")) return call.make();
  if (is_atom(object)) return follow_pure(recorder, call);
  if (const PyMemberDef* member = object_member(descriptor); member != nullptr && !PyTuple_Check(object)) {
    const Ref value = recorder.heap.field(object, member->offset, "<slot>");
    return value ? value : call.make();
  }
  if (PyTuple_Check(object) && object_member(descriptor) != nullptr && recorder.origins.find(object) == nullptr)
    return call.make();
  if (is_named(descriptor, "__dict__")) {
    if (!PyType_Check(object)) {
      if (Ref dict = recorder.heap.instance_dict(object)) return dict;
    } else {
      return checked(PyDictProxy_New(recorder.heap.class_dict(as_type(object)).get()));
    }
  }
  if (PyCell_Check(object)) {
    const Ref value = recorder.heap.cell_contents(object);
    return value ? value : call.make();
  }
  if (is_transparent(descriptor) || PyTuple_Check(object)) return read_through(recorder, descriptor, object);
  const adapter::Role role = recorder.unwatched([&] { return adapter::role_of(descriptor); });
  if (role != adapter::Role::kUnknown) return follow_framework(recorder, call, role);
  throw Stop{.reason = "the attribute " + name_of(descriptor) + " is not known to the recorder"};
}

// The function in a property, a classmethod or a staticmethod.
Ref part_of(Recorder& recorder, PyObject* descriptor, PyTypeObject* type, PyObject* name) {
  return recorder.heap.field(descriptor, object_member(_PyType_Lookup(type, name))->offset, PyUnicode_AsUTF8(name));
}

// For the `__get__` slot of a C type.
Ref get_in_c(Recorder& recorder, descrgetfunc get, PyObject* descriptor, PyObject* instance, PyTypeObject* owner) {
  const auto real = [&] { return checked(get(descriptor, instance, as_object(owner))); };
  if (only_binds(descriptor)) return real();
  if (get == PyStaticMethod_Type.tp_descr_get)
    return part_of(recorder, descriptor, &PyStaticMethod_Type, LEGATO_NAME("__func__"));
  if (get == PyClassMethod_Type.tp_descr_get) {
    const Ref function = part_of(recorder, descriptor, &PyClassMethod_Type, LEGATO_NAME("__func__"));
    if (function && can_get(recorder, function.get()) && PY_MINOR_VERSION < 13) {
      return bind_descriptor(recorder, function.get(), as_object(owner), owner);
    }
    return function ? checked(PyMethod_New(function.get(), as_object(owner))) : real();
  }
  if (PyInstanceMethod_Check(descriptor)) {
    const Ref function = recorder.heap.field(descriptor, offsetof(PyInstanceMethodObject, func), "__func__");
    return instance != nullptr ? checked(PyMethod_New(function.get(), instance)) : function;
  }
  // A named tuple's field, or a callable that binds as a function does.
  if (adapter::type_info(Py_TYPE(descriptor)).sort == adapter::Sort::kFixed ||
      Py_IS_TYPE(descriptor, as_type(LEGATO_HELPER("Compiled"))))
    return real();
  const bool is_c_attribute =
      Py_IS_TYPE(descriptor, &PyGetSetDescr_Type) || Py_IS_TYPE(descriptor, &PyMemberDescr_Type);
  if (!is_c_attribute && get != PyProperty_Type.tp_descr_get) {
    throw Stop{.reason = "the descriptor " + brief(descriptor) + " is not known to the recorder"};
  }
  if (instance == nullptr) return Ref::borrow(descriptor);
  if (is_c_attribute) return read_c_attribute(recorder, descriptor, instance);
  const Ref getter = part_of(recorder, descriptor, &PyProperty_Type, LEGATO_NAME("fget"));
  return getter ? recorder.dispatch(getter.get(), {instance}) : real();
}

Ref descriptor_get(Recorder& recorder, const Call& call) {
  PyObject* instance = call[1] != Py_None ? call[1] : nullptr;
  PyObject* owner = call.size() > 2 && call[2] != Py_None ? call[2] : as_object(Py_TYPE(call[1]));
  if (!PyType_Check(owner) || (instance == nullptr && owner == as_object(Py_TYPE(Py_None)))) stop_at_unknown(call);
  return get_in_c(recorder, reinterpret_cast<descrgetfunc>(wrapped_slot(call.callee)), call[0], instance,
                  as_type(owner));
}

Ref bind_special(Recorder& recorder, const Call& call) {
  if (!can_get(recorder, call[0])) return Ref::borrow(call[0]);
  return bind_descriptor(recorder, call[0], call[1], Py_TYPE(call[1]));
}

// `__set__` and `__delete__` of C types: descriptor, object and perhaps a value.
Ref descriptor_set(Recorder& recorder, const Call& call) {
  PyObject* descriptor = call[0];
  PyObject* object = call[1];
  PyObject* value = call.size() > 2 ? call[2] : nullptr;
  if (PyObject_TypeCheck(descriptor, &PyProperty_Type) != 0) {
    const Ref function =
        part_of(recorder, descriptor, &PyProperty_Type, value != nullptr ? LEGATO_NAME("fset") : LEGATO_NAME("fdel"));
    return function ? recorder.dispatch(function.get(), call.args.subspan(1)) : call.make();
  }
  if (PyObject_TypeCheck(object, PyDescr_TYPE(descriptor)) == 0) return call.make();  // a TypeError
  const PyMemberDef* member = object_member(descriptor);
  if (member != nullptr || PyCell_Check(object)) {
    const Py_ssize_t offset = member != nullptr ? member->offset : offsetof(PyCellObject, ob_ref);
    if (member != nullptr && (member->flags & READONLY) != 0) return call.make();
    if (value == nullptr && !recorder.heap.field(object, offset, "<slot>")) return call.make();
    if (recorder.sources.outside(object) == nullptr || !is_transparent(descriptor) || PyCell_Check(object) ||
        PyDescr_TYPE(descriptor) == as_type(PyExc_AttributeError)) {
      recorder.heap.set_field(object, offset, value);
      return none();
    }
  } else if (adapter::is_tensor(object) && !is_named(descriptor, "__class__") && !is_named(descriptor, "__dict__")) {
    return follow_framework(recorder, call, adapter::Role::kWrite);
  } else if (is_transparent(descriptor) && recorder.sources.outside(object) == nullptr &&
             !is_named(descriptor, "__class__") &&
             (value == nullptr || !is_named(descriptor, "args") || admit(recorder, value, 's'))) {
    if (value != nullptr) recorder.adopter.pin(value);
    return call.make();
  }
  throw Stop{.reason = "the attribute " + name_of(descriptor) + " is set"};
}

// `__setattr__` and `__delattr__` of objects, classes and thread-locals.
Ref set_generic(Recorder& recorder, const Call& call) {
  PyObject* object = call[0];
  PyObject* name = checked_name(recorder, call);
  PyObject* value = call.size() > 2 ? call[2] : nullptr;
  const bool is_class = PyType_Check(object);
  if (is_class && (is_immutable(as_type(object)) || is_slot(call.callee, PyObject_GenericSetAttr)))
    return call.make();  // a TypeError
  const Ref descriptor = recorder.heap.lookup(Py_TYPE(object), name);
  if (descriptor && can_set(recorder, descriptor.get())) {
    const Ref method = recorder.heap.lookup(Py_TYPE(descriptor.get()),
                                            value != nullptr ? LEGATO_NAME("__set__") : LEGATO_NAME("__delete__"));
    if (!method) stop_at_unknown(call);
    PyObject* const args[] = {object, value};
    return call_special(recorder, method.get(), descriptor.get(), Args(args).first(call.size() - 1));
  }
  if (is_class) {
    recorder.heap.set_class_attribute(as_type(object), name, value);
  } else if ((Py_TYPE(object)->tp_dictoffset == 0 && PyObject_TypeCheck(object, thread_local_type()) == 0) ||
             (value == nullptr && !recorder.heap.instance_attribute(object, name))) {
    return call.make();  // an AttributeError
  } else {
    recorder.heap.set_instance_attribute(object, name, value);
  }
  return none();
}

Ref setattr(Recorder& recorder, const Call& call) {
  checked_name(recorder, call);
  const Ref method =
      recorder.heap.lookup(Py_TYPE(call[0]), call.size() > 2 ? LEGATO_NAME("__setattr__") : LEGATO_NAME("__delattr__"));
  return call_special(recorder, method.get(), call[0], call.args.subspan(1));
}

Ref emulate_read(Recorder& recorder, const Call& call) { return read_through(recorder, call.callee, call[0]); }

}  // namespace

const Emulators kAttributeEmulators = {
    {"getattr", getattr, 2, 3},
    {"hasattr", hasattr, 2, 2},
    {"setattr", setattr, 3, 3},
    {"delattr", setattr, 2, 2},
    {"getattribute", getattribute, 2, 2},
    {"set_generic", set_generic, 3, 3},
    {"delete_generic", set_generic, 2, 2},
    {"descriptor_get", descriptor_get, 2, 3},
    {"descriptor_set", descriptor_set, 3, 3},
    {"descriptor_delete", descriptor_set, 2, 2},
    {"bind_special", bind_special, 2, 2},
    {"read_through", emulate_read, 1, 1},
};

Ref bind_descriptor(Recorder& recorder, PyObject* descriptor, PyObject* instance, PyTypeObject* owner) {
  if (is_immutable(Py_TYPE(descriptor)))
    return get_in_c(recorder, Py_TYPE(descriptor)->tp_descr_get, descriptor, instance, owner);
  const Ref method = recorder.heap.lookup(Py_TYPE(descriptor), LEGATO_NAME("__get__"));
  return recorder.dispatch(method.get(), {descriptor, instance != nullptr ? instance : Py_None, as_object(owner)});
}

Ref read_through(Recorder& recorder, PyObject* reader, PyObject* object, Adopt how) {
  const Call call{reader, {&object, 1}};
  const bool cannot_change = PyCode_Check(object) || (PyType_Check(object) && is_immutable(as_type(object)));
  if (cannot_change || recorder.sources.outside(object) == nullptr) return call.make();
  if (!recorder.origins.find(object)->place.at_entry()) stop_at_unknown(call);
  Ref value = Ref::steal(invoke(reader, call.args, nullptr));
  if (!value) {
    PyErr_Clear();
    throw Stop{Stop::Kind::kQuiet};  // there is no guard for "it raises"
  }
  return recorder.adopter.adopt(recorder.sources.apply(reader, call.args), value.get(), how);
}

}  // namespace legato::record

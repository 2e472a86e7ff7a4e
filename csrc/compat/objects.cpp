#include "compat/objects.h"

#include <cstring>
#include <vector>

#include "compat/internals.h"

namespace legato::compat {
namespace {

struct Enumerate {
  PyObject base;
  Py_ssize_t count;
};

struct LruLink {
  PyObject base;
  LruLink* previous;
  LruLink* next;
  Py_hash_t hash;
  PyObject* key;
  PyObject* result;
};

struct LruCache {
  LruLink root;
  void* wrapper;
  int typed;
  PyObject* cache;
  Py_ssize_t hits;
  PyObject* function;
  Py_ssize_t most;  // -1 without a bound
  Py_ssize_t misses;
  PyObject* keyword_mark;
};

Ref lru_key(const LruCache& cache, Args args, PyObject* keywords) {
  const Args names = keywords != nullptr ? items_of(keywords) : Args();
  const size_t positional = args.size() - names.size();
  if (cache.typed == 0 && names.empty() && positional == 1 &&
      (PyUnicode_CheckExact(args[0]) || PyLong_CheckExact(args[0]))) {
    return Ref::borrow(args[0]);
  }
  std::vector<PyObject*> parts(args.begin(), args.begin() + static_cast<Py_ssize_t>(positional));
  if (!names.empty()) parts.push_back(cache.keyword_mark);
  for (size_t i = 0; i < names.size(); ++i) parts.insert(parts.end(), {names[i], args[positional + i]});
  if (cache.typed != 0) {
    for (PyObject* arg : args) parts.push_back(as_object(Py_TYPE(arg)));
  }
  return legato::make_tuple(parts);
}

Ref unshared_int(PyObject* number) {
  int overflow = 0;
  const long value = PyLong_AsLongAndOverflow(number, &overflow);
  constexpr long kUnshared = 10000;
  if (overflow != 0) return checked(PyNumber_Negative(checked(PyNumber_Negative(number)).get()));
  if (value <= -kUnshared || value >= kUnshared) return checked(PyLong_FromLong(value));
  // Small ints are shared, so a larger one gets this one's sign and digit.
  Ref copy = checked(PyLong_FromLong(kUnshared));
#if PY_VERSION_HEX < 0x030C0000
  Py_SET_SIZE(copy.get(), Py_SIZE(number));
  reinterpret_cast<PyLongObject*>(copy.get())->ob_digit[0] = std::abs(value);
#else
  auto& digits = reinterpret_cast<PyLongObject*>(copy.get())->long_value;
  digits.lv_tag = value == 0 ? 1 : (1U << 3U) | (value < 0 ? 2 : 0);
  digits.ob_digit[0] = std::abs(value);
#endif
  return copy;
}

}  // namespace

Ref unshared_copy(PyObject* scalar) {
  if (PyLong_CheckExact(scalar)) return unshared_int(scalar);
  if (PyFloat_CheckExact(scalar)) return checked(PyFloat_FromDouble(PyFloat_AS_DOUBLE(scalar)));
  const Py_ssize_t length = PyUnicode_GET_LENGTH(scalar);
  if (length == 0) return {};
  Ref copy = checked(PyUnicode_New(length, PyUnicode_MAX_CHAR_VALUE(scalar)));
  checked_status(PyUnicode_CopyCharacters(copy.get(), 0, scalar, 0, length));
  return copy;
}

// The tag is deprecated since 3.12, and gone in 3.14.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
const void* dict_stamp([[maybe_unused]] PyObject* dict) {
#if PY_MINOR_VERSION <= 13
  const auto& fields = *reinterpret_cast<PyDictObject*>(dict);
  // In 3.13 an instance writes to the values that it shares with its `__dict__`, and may leave the tag alone.
  if (PY_MINOR_VERSION <= 12 || fields.ma_values == nullptr) return &fields.ma_version_tag;
#endif
  return nullptr;
}
#pragma GCC diagnostic pop

// The tag has 32 bits. Padding follows it, so it can be read as a whole word.
const void* type_stamp(PyTypeObject* type) { return type->tp_version_tag != 0 ? &type->tp_version_tag : nullptr; }

PyObject** dict_place([[maybe_unused]] PyObject* object) {
#if LEGATO_HAS_DECODER
  return _PyObject_GetDictPtr(object);
#else
  return nullptr;
#endif
}

void set_dict(PyObject* object, PyObject* dict) {
#if PY_MINOR_VERSION == 13
  // In 3.13.0 the public function leaves the object reading the values that it holds inline.
  if (PyType_HasFeature(Py_TYPE(object), Py_TPFLAGS_MANAGED_DICT)) {
    checked_status(_PyObject_SetManagedDict(object, dict));
    return;
  }
#endif
  checked_status(PyObject_GenericSetDict(object, dict, nullptr));
}

PyObject* dict_of_type(PyTypeObject* type) {
#if PY_VERSION_HEX < 0x030C0000
  return type->tp_dict;
#else
  return Ref::steal(PyType_GetDict(type)).get();
#endif
}

std::span<const size_t> newer_function_fields() {
#if PY_MINOR_VERSION == 11
  return {};
#else
  static constexpr size_t kOffsets[] = {
      offsetof(PyFunctionObject, func_typeparams),
#if PY_MINOR_VERSION >= 14
      offsetof(PyFunctionObject, func_annotate),
#endif
  };
  return kOffsets;
#endif
}

#if LEGATO_HAS_DECODER && PY_MINOR_VERSION >= 15
bool is_lazy_import(PyObject* value) { return value != nullptr && PyLazyImport_CheckExact(value); }

bool has_lazy_submodule(PyObject* module, PyObject* name) {
  PyObject* pending = PySys_GetObject("lazy_modules");
  PyObject* parent = PyDict_GetItem(PyModule_GetDict(module), LEGATO_NAME("__name__"));
  if (pending == nullptr || !PyAnySet_Check(pending) || parent == nullptr || !PyUnicode_Check(parent)) return false;
  return checked_status(PySet_Contains(pending, checked(PyUnicode_FromFormat("%U.%U", parent, name)).get())) == 1;
}

Ref load_lazy_global(const PyFunctionObject& function, PyObject* name) {
  _PyStackRef value = PyStackRef_NULL;
  _PyEval_LoadGlobalStackRef(function.func_globals, function.func_builtins, name, &value);
  return checked(PyStackRef_IsNull(value) ? nullptr : PyStackRef_AsPyObjectSteal(value));
}
#else
bool is_lazy_import(PyObject* /*value*/) { return false; }
bool has_lazy_submodule(PyObject* /*module*/, PyObject* /*name*/) { return false; }
Ref load_lazy_global(const PyFunctionObject& /*function*/, PyObject* /*name*/) { return {}; }
#endif

bool is_frozen_dict([[maybe_unused]] PyTypeObject* type) {
#if PY_MINOR_VERSION >= 15
  return PyType_IsSubtype(type, &PyFrozenDict_Type) != 0;
#else
  return false;
#endif
}

Py_ssize_t& enumerate_count(PyObject* enumerate) { return reinterpret_cast<Enumerate*>(enumerate)->count; }

Ref bytewise_copy(PyObject* object) {
  PyTypeObject* type = Py_TYPE(object);
  Ref copy = checked(PyType_GenericAlloc(type, 0));
  std::memcpy(copy.get() + 1, object + 1, type->tp_basicsize - sizeof(PyObject));
  const auto hold_again = [](PyObject* part, void* own_type) {
    if (part != own_type) Py_INCREF(part);
    return 0;
  };
  if (PyType_IS_GC(type)) type->tp_traverse(copy.get(), hold_again, type);
  return copy;
}

Ref peek_lru_cache(PyObject* wrapper, Args args, PyObject* keywords) {
  const auto& cache = *reinterpret_cast<LruCache*>(wrapper);
  PyObject* found = PyDict_GetItemWithError(cache.cache, lru_key(cache, args, keywords).get());
  if (found == nullptr && PyErr_Occurred() != nullptr) throw PythonError{};
  return Ref::borrow(found != nullptr && cache.most > 0 ? reinterpret_cast<LruLink*>(found)->result : found);
}

}  // namespace legato::compat

#include "base/object.h"

#include <exception>
#include <new>

#include "base/values.h"

namespace legato {
namespace {

constexpr size_t kLongestText = 80;
constexpr size_t kMostItems = 12;
constexpr int kDeepestItems = 3;

bool has_harmless_repr(PyObject* value) {
  if (value == Py_None || value == Py_Ellipsis || value == Py_NotImplemented) return true;
  if (PyBool_Check(value) || PyLong_CheckExact(value) || PyFloat_CheckExact(value) || PyComplex_CheckExact(value) ||
      PyUnicode_CheckExact(value) || PyBytes_CheckExact(value) || PyRange_Check(value)) {
    return true;
  }
  // Dtypes, devices and the like: objects that hold no others, with a repr written in C.
  PyObject* repr = _PyType_Lookup(Py_TYPE(value), LEGATO_NAME("__repr__"));
  return repr != nullptr && !PyFunction_Check(repr) && !PyObject_IS_GC(value) && !PyObject_CheckBuffer(value) &&
         Py_TYPE(value)->tp_repr != PyBaseObject_Type.tp_repr;
}

std::string brief_at(PyObject* value, int depth);

std::string brief_items(Args items, int depth) {
  std::string text;
  for (size_t i = 0; i < items.size(); ++i) {
    if (i > 0) text += ", ";
    if (i == kMostItems || depth == kDeepestItems) return text + "...";
    text += brief_at(items[i], depth + 1);
  }
  return text;
}

std::string brief_at(PyObject* value, int depth) {
  if (value == nullptr) return "absent";
  if (PyTuple_Check(value)) return "(" + brief_items(items_of(value), depth) + (Py_SIZE(value) == 1 ? ",)" : ")");
  if (PyList_Check(value)) return "[" + brief_items(items_of(value), depth) + "]";
  if (PySlice_Check(value)) return "slice(" + brief_items(parts_of(value), depth) + ")";
  if (PyCode_Check(value)) return "<code of " + text_of(reinterpret_cast<PyCodeObject*>(value)->co_qualname) + ">";
  if (PyModule_Check(value)) {
    const Ref name = Ref::steal(PyModule_GetNameObject(value));
    PyErr_Clear();
    return name ? text_of(name.get()) : "<module>";
  }
  if (PyCallable_Check(value) != 0 || Py_IS_TYPE(value, &PyGetSetDescr_Type)) return name_of(value);
  if (has_harmless_repr(value)) {
    if (const Ref repr = Ref::steal(PyObject_Repr(value))) {
      std::string text = text_of(repr.get());
      if (text.size() <= kLongestText) return text;
      size_t cut = kLongestText;
      while ((static_cast<unsigned char>(text[cut]) & 0xC0U) == 0x80U) --cut;  // not inside a UTF-8 sequence
      return text.substr(0, cut) + "...";
    }
    PyErr_Clear();
  }
  return std::string("<") + Py_TYPE(value)->tp_name + ">";
}

}  // namespace

void internal_error(const char* condition, const char* file, int line) {
  throw_error(PyExc_SystemError, "a bug in Legato: `%s` does not hold at %s:%d", condition, file, line);
}

void set_error_from_exception() noexcept {
  try {
    throw;
  } catch (const PythonError&) {
    return;
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const std::exception& error) {
    PyErr_Format(PyExc_SystemError, "a bug in Legato: %s", error.what());
  }
}

Ref imported(const char* module, const char* name) {
  return attribute(checked(PyImport_ImportModule(module)).get(), name);
}

Ref make_tuple(Args items) { return make_sequence(&PyTuple_Type, items); }

Ref make_sequence(PyTypeObject* type, Args items) {
  const auto size = static_cast<Py_ssize_t>(items.size());
  Ref result;
  if (type == &PyTuple_Type) {
    result = checked(PyTuple_New(size));
  } else if (type == &PyList_Type) {
    result = checked(PyList_New(size));
  } else if (PyType_FastSubclass(type, Py_TPFLAGS_LIST_SUBCLASS)) {
    result = checked(type->tp_alloc(type, 0));
    for (PyObject* item : items) checked_status(PyList_Append(result.get(), item));
    return result;
  } else if (_PyType_Lookup(type, LEGATO_NAME("n_sequence_fields")) != nullptr) {
    return call(as_object(type), {make_tuple(items).get()});  // a struct sequence has hidden fields
  } else {
    return checked(PyTuple_Type.tp_new(type, make_tuple({make_tuple(items).get()}).get(), nullptr));
  }
  PyObject** slots = PySequence_Fast_ITEMS(result.get());
  for (PyObject* item : items) *slots++ = Py_NewRef(item);
  return result;
}

Ref take_error() {
  // A framework's C function may fail and set none. CPython then raises this too.
  if (PyErr_Occurred() == nullptr) PyErr_SetString(PyExc_SystemError, "error return without exception set");
  PyObject* type = nullptr;
  PyObject* value = nullptr;
  PyObject* traceback = nullptr;
  PyErr_Fetch(&type, &value, &traceback);
  PyErr_NormalizeException(&type, &value, &traceback);
  PyException_SetTraceback(value, traceback != nullptr ? traceback : Py_None);
  Py_XDECREF(type);
  Py_XDECREF(traceback);
  return Ref::steal(value);
}

void restore_error(Ref exception) {
  PyObject* value = exception.release();
  PyErr_Restore(Py_NewRef(as_object(Py_TYPE(value))), value, PyException_GetTraceback(value));
}

std::string text_of(PyObject* string) {
  const ErrorSetAside aside;
  const Ref bytes = Ref::steal(PyUnicode_AsEncodedString(string, "utf-8", "backslashreplace"));
  PyErr_Clear();
  return bytes ? std::string(PyBytes_AS_STRING(bytes.get()), PyBytes_GET_SIZE(bytes.get())) : "?";
}

std::string name_of(PyObject* callable) {
  const ErrorSetAside aside;
  if (PyType_Check(callable)) return as_type(callable)->tp_name;
  if (PyFunction_Check(callable)) return text_of(reinterpret_cast<PyFunctionObject*>(callable)->func_qualname);
  if (PyMethod_Check(callable)) return name_of(PyMethod_GET_FUNCTION(callable));
  if (PyInstanceMethod_Check(callable)) return name_of(PyInstanceMethod_GET_FUNCTION(callable));
  if (PyCFunction_Check(callable)) {
    const char* name = reinterpret_cast<PyCFunctionObject*>(callable)->m_ml->ml_name;
    return *name != '\0' ? name : "<C property>";
  }
  // Descriptors, ufuncs and other callables of C types. Any other type's look-up might run the user's code.
  if (PyType_HasFeature(Py_TYPE(callable), Py_TPFLAGS_IMMUTABLETYPE)) {
    for (const char* field : {"__qualname__", "__name__"}) {
      const Ref name = Ref::steal(PyObject_GetAttrString(callable, field));
      PyErr_Clear();
      if (name && PyUnicode_Check(name.get())) return text_of(name.get());
    }
  }
  return std::string("<") + Py_TYPE(callable)->tp_name + ">";
}

std::string brief(PyObject* value) {
  const ErrorSetAside aside;
  return brief_at(value, 0);
}

}  // namespace legato

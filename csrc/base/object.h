// Ownership of Python objects, and Python errors as C++ exceptions. A plain `PyObject*` is always borrowed.
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <structmember.h>

#include <initializer_list>
#include <span>
#include <string>
#include <utility>

namespace legato {

using Args = std::span<PyObject* const>;

// Thrown with Python's error indicator set. Whoever catches it clears the indicator or returns it to CPython.
struct PythonError {};

// The base of each class whose instances are tied to a scope or to their address.
struct NonCopyable {
  NonCopyable() = default;
  NonCopyable(const NonCopyable&) = delete;
  NonCopyable& operator=(const NonCopyable&) = delete;
};

// An owning reference, or null.
class Ref {
 public:
  Ref() = default;
  Ref(const Ref& other) : object_(Py_XNewRef(other.object_)) {}
  Ref(Ref&& other) noexcept : object_(other.release()) {}
  Ref& operator=(Ref other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  ~Ref() { Py_XDECREF(object_); }

  static Ref steal(PyObject* object) {
    Ref result;
    result.object_ = object;
    return result;
  }
  template <class T>
  static Ref borrow(T* object) {
    return steal(Py_XNewRef(reinterpret_cast<PyObject*>(object)));
  }

  PyObject* get() const { return object_; }
  PyObject* release() { return std::exchange(object_, nullptr); }
  explicit operator bool() const { return object_ != nullptr; }

 private:
  PyObject* object_ = nullptr;
};

// Takes over the result of a C API call that returns a new reference, or null with an error set.
inline Ref checked(PyObject* result) {
  if (result == nullptr) throw PythonError{};
  return Ref::steal(result);
}

// For C API calls that report an error with a negative number.
template <class Number>
Number checked_status(Number status) {
  if (status < 0) throw PythonError{};
  return status;
}

template <class... Values>
[[noreturn]] void throw_error(PyObject* type, const char* format, Values... values) {
  PyErr_Format(type, format, values...);
  throw PythonError{};
}

// A broken invariant of Legato's own. It reaches the user as a SystemError, not as a crash.
[[noreturn]] void internal_error(const char* condition, const char* file, int line);
#define LEGATO_ASSERT(condition) ((condition) ? void() : ::legato::internal_error(#condition, __FILE__, __LINE__))

// Inside a `catch (...)`: makes sure that the C++ exception in flight is Python's current error.
void set_error_from_exception() noexcept;

// Runs `body`, which returns a Ref, on behalf of CPython: no C++ exception gets past.
template <class Body>
PyObject* for_python(Body&& body) noexcept {
  try {
    return body().release();
  } catch (...) {
    set_error_from_exception();
    return nullptr;
  }
}

template <class T>
PyObject* as_object(T* object) {
  return reinterpret_cast<PyObject*>(object);
}
inline PyTypeObject* as_type(PyObject* object) { return reinterpret_cast<PyTypeObject*>(object); }
inline Ref none() { return Ref::borrow(Py_None); }
inline Ref boolean(bool value) { return Ref::borrow(value ? Py_True : Py_False); }
inline Ref integer(Py_ssize_t value) { return checked(PyLong_FromSsize_t(value)); }

// An interned string that is made once and never freed.
#define LEGATO_NAME(text)                                           \
  ([]() -> PyObject* {                                              \
    static PyObject* const name = PyUnicode_InternFromString(text); \
    return name;                                                    \
  }())

// `args` ends with the values of `keywords`, a tuple of names or null, as in the vectorcall protocol.
inline Ref call(PyObject* callable, Args args, PyObject* keywords = nullptr) {
  const size_t named = keywords != nullptr ? PyTuple_GET_SIZE(keywords) : 0;
  return checked(PyObject_Vectorcall(callable, args.data(), args.size() - named, keywords));
}
inline Ref call(PyObject* callable, std::initializer_list<PyObject*> args) {
  return call(callable, Args(args.begin(), args.size()));
}

inline Ref attribute(PyObject* object, const char* name) { return checked(PyObject_GetAttrString(object, name)); }
Ref imported(const char* module, const char* name);

// The items of a list or a tuple. A list's are valid until it changes.
inline Args items_of(PyObject* sequence) {
  return {PySequence_Fast_ITEMS(sequence), static_cast<size_t>(Py_SIZE(sequence))};
}
Ref make_tuple(Args items);
inline Ref make_tuple(std::initializer_list<PyObject*> items) { return make_tuple(Args(items.begin(), items.size())); }

// An instance of a subtype of tuple or list with these items. No `__new__` or `__init__` runs.
Ref make_sequence(PyTypeObject* type, Args items);

inline Ref weak_reference(PyObject* object) { return checked(PyWeakref_NewRef(object, nullptr)); }
// What a weak reference points to, or null once that has died.
inline PyObject* referent(PyObject* weak) {
  PyObject* target = reinterpret_cast<PyWeakReference*>(weak)->wr_object;
  return target != Py_None && Py_REFCNT(target) > 0 ? target : nullptr;
}

// The current error as one normalised exception object, and back.
Ref take_error();
void restore_error(Ref exception);
[[noreturn]] inline void throw_error(Ref exception) {
  restore_error(std::move(exception));
  throw PythonError{};
}

// Keeps the current error, if there is one, out of the way for a scope.
class ErrorSetAside : NonCopyable {
 public:
  ErrorSetAside() : error_(PyErr_Occurred() != nullptr ? take_error() : Ref()) {}
  ~ErrorSetAside() {
    if (error_) restore_error(std::move(error_));
  }

 private:
  Ref error_;
};

// For reports. These run no code of the user's, read no tensor's data, and never fail.
std::string text_of(PyObject* string);
std::string name_of(PyObject* callable);
std::string brief(PyObject* value);

}  // namespace legato

// What a call of `compat.to_static`'s result does besides being a compiled call. `compat/_static.py` sets it up.
#pragma once

#include "base/object.h"

namespace legato::python {

// A view of the named tuple `legato.compat._calls.DropIn`, which explains the fields.
class DropIn {
 public:
  static bool accepts(PyObject* fields);
  explicit DropIn(PyObject* fields) : fields_(Ref::borrow(fields)) {}

  bool is_enabled() const;
  // Keeps a description of the arguments as the last call of their instance, which is `bound` or else may be the first
  // of them. False if the call is one for `fallback`.
  bool note_call(PyObject* bound, Args args, PyObject* keywords) const;
  bool has_fallback() const { return field(kFallback) != Py_None; }
  // `error` is what the compiled call has raised, or None if that was not made.
  Ref fall_back(PyObject* compiled, PyObject* error, Args args, PyObject* keywords) const;

 private:
  enum Field : uint8_t {
    kEnabled,
    kLastCalls,
    kForget,
    kOwnerType,
    kReadMode,
    kDescribers,
    kConverted,
    kFallback,
    kTakesAll,
    kCount
  };
  struct Walk;

  PyObject* field(Field which) const { return PyTuple_GET_ITEM(fields_.get(), which); }

  Ref fields_;
};

}  // namespace legato::python

// How the recorder follows a call of something written in C: by an emulator, by a row of the tables, or as an op.
#pragma once

#include <string_view>

#include "adapter/registry.h"
#include "base/helpers.h"
#include "record/recorder.h"

namespace legato::record {

struct Call {
  PyObject* callee;
  Args args;
  PyObject* keywords = nullptr;

  PyObject* operator[](size_t index) const { return args[index]; }
  size_t size() const { return args.size(); }
  size_t positional() const { return args.size() - (keywords != nullptr ? Py_SIZE(keywords) : 0); }
  // Really makes it.
  Ref make() const { return checked(invoke(callee, args, keywords)); }
};

inline constexpr size_t kMany = SIZE_MAX;

// An emulator does what one C callable would, step by step, and guards each look-up on the way. `follow` gives the
// result, or null after pushing a frame. It may throw Stop as long as it has changed nothing.
struct Emulator {
  const char* name;  // as `legato._tables` knows it
  Ref (*follow)(Recorder&, const Call&);
  // How many arguments it takes. Any other call is a boundary.
  size_t fewest;
  size_t most;
  bool takes_keywords = false;
};

using Emulators = std::initializer_list<Emulator>;
extern const Emulators kAttributeEmulators, kCallEmulators, kClassEmulators, kContainerEmulators, kIterationEmulators,
    kOperatorEmulators, kVariableEmulators;

// A function that reads its arguments only so deep, and changes nothing but perhaps the first.
// `legato._tables` explains the letters.
struct Row {
  std::string letters;  // the last one stands for any further arguments too
  char keyword_letter = 'v';
  bool writes = false;
  PyObject* fallback = nullptr;  // inlined as fallback(callee, *args) where an argument is more than the row allows
};

struct Entry {
  PyObject* callable = nullptr;  // as the tables have it; a module that is imported afresh has another
  const Emulator* emulator = nullptr;
  Row row;
  PyObject* substitute = nullptr;
};

// The tables of `legato._tables`: dicts by callable.
void set_tables(PyObject* emulators, PyObject* rows, PyObject* substitutes);
const Entry* entry_for(PyObject* callable);
// A short cut, for the very functions of modules that the tables name.
const Entry* entry_for_function(PyObject* callable);

// rows.cpp
Ref follow_row(Recorder& recorder, const Call& call, const Row& row);
// As a pure function of plain values.
Ref follow_pure(Recorder& recorder, const Call& call);
// The same if the arguments are no more than `letter` allows. Otherwise it does nothing, and gives null.
Ref try_pure(Recorder& recorder, const Call& call, char letter);
// Guards all that `letter` may read of the value, and pins its tokens. False if the value is more than it allows.
bool admit(Recorder& recorder, PyObject* value, char letter);
// Whether one of these methods of the type is written in Python.
bool overrides(Recorder& recorder, PyTypeObject* type, std::initializer_list<PyObject*> names);

// settings.cpp
// Makes the call, whose arguments have been admitted. It is a boundary if its outcome depends on more than they do.
Ref make_pure(Recorder& recorder, const Call& call);

// ops.cpp
bool are_operands(Recorder& recorder, Args args);
Ref follow_warning(Recorder& recorder, const Call& call);
Ref follow_framework(Recorder& recorder, const Call& call, adapter::Role role);
// For Role::kScope.
Ref follow_scope(Recorder& recorder, const Call& call);
// For a call whose operand is no plain tensor. Empty unless that is a subclass whose part in it can be followed.
std::optional<Ref> follow_override(Recorder& recorder, const Call& call, adapter::Role role, PyObject* operand);

// calls.cpp
[[noreturn]] void stop_at_unknown(const Call& call);
[[noreturn]] void stop_at_opaque(PyObject* callee);
[[noreturn]] void stop_at_lazy_import(PyObject* name);
// Calls a method that was found in the type of `self`.
Ref call_special(Recorder& recorder, PyObject* method, PyObject* self, Args args, PyObject* keywords = nullptr);
Ref inline_function(Recorder& recorder, const Call& call);

// attributes.cpp
// `instance` is null for a look-up on the class.
Ref bind_descriptor(Recorder& recorder, PyObject* descriptor, PyObject* instance, PyTypeObject* owner);
// `reader(object)`, which depends on nothing that a segment can change.
Ref read_through(Recorder& recorder, PyObject* reader, PyObject* object, Adopt how = Adopt::kOutside);

// iteration.cpp
// Whether it is one of CPython's iterators whose steps the prelude takes, by reading and writing its fields.
bool is_stepped(PyObject* iterator);
// A field of such an iterator: guarded if that is an outside one, and a token if it holds a dynamic number.
Ref field_of(Recorder& recorder, PyObject* iterator, Py_ssize_t index);

// classes.cpp
Ref instantiate(Recorder& recorder, PyTypeObject* type, Args args, PyObject* keywords);

inline bool is_written_in_c(PyObject* method) {
  if (PyInstanceMethod_Check(method)) method = PyInstanceMethod_GET_FUNCTION(method);
  return Py_IS_TYPE(method, &PyWrapperDescr_Type) || Py_IS_TYPE(method, &PyMethodDescr_Type) ||
         PyCFunction_Check(method);
}

// The C function behind a slot wrapper, or null.
inline void* wrapped_slot(PyObject* method) {
  if (method == nullptr || !Py_IS_TYPE(method, &PyWrapperDescr_Type)) return nullptr;
  return reinterpret_cast<PyWrapperDescrObject*>(method)->d_wrapped;
}

// Whether one of the sets of types among the helpers has this one.
inline bool is_one_of(PyTypeObject* type, PyObject* types) {
  return is_immutable(type) && Py_IS_TYPE(type, &PyType_Type) && PySet_Contains(types, as_object(type)) == 1;
}

}  // namespace legato::record

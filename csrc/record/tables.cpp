// What the recorder knows about CPython's own callables.
#include <deque>

#include "compat/objects.h"
#include "record/emulators.h"

namespace legato::record {
namespace {

AddressMap<const Entry*> entries;
AddressMap<const Entry*> functions;

// The C function itself, where there is one: it is wrapped anew for each class, or each time that it is bound.
const void* key_of(PyObject* callable) {
  if (PyCFunction_Check(callable)) return reinterpret_cast<PyCFunctionObject*>(callable)->m_ml;
  if (Py_IS_TYPE(callable, &PyMethodDescr_Type)) return reinterpret_cast<PyMethodDescrObject*>(callable)->d_method;
  // A frozendict shares slots with dict, but nothing here can follow it as a whole.
  if (wrapped_slot(callable) != nullptr && compat::is_frozen_dict(PyDescr_TYPE(callable))) return callable;
  if (void* slot = wrapped_slot(callable); slot != nullptr && slot != reinterpret_cast<void*>(PyVectorcall_Call)) {
    const void* name = reinterpret_cast<PyWrapperDescrObject*>(callable)->d_base;
    return reinterpret_cast<const void*>(mix(mix(0, slot), name) | 1U);
  }
  return callable;
}

const Emulator& emulator_named(PyObject* name) {
  for (const auto emulators : {kAttributeEmulators, kCallEmulators, kClassEmulators, kContainerEmulators,
                               kIterationEmulators, kOperatorEmulators, kVariableEmulators}) {
    for (const Emulator& emulator : emulators) {
      if (PyUnicode_CompareWithASCIIString(name, emulator.name) == 0) return emulator;
    }
  }
  throw_error(PyExc_KeyError, "there is no emulator called %R", name);
}

// From "letters" or ("letters", fallback).
Row parse_row(PyObject* description) {
  Row row;
  if (PyTuple_Check(description)) {
    row.fallback = items_of(description)[1];
    description = items_of(description)[0];
  }
  row.letters = text_of(description);
  row.writes = row.letters.starts_with('!');
  if (row.writes) row.letters.erase(0, 1);
  if (const size_t bar = row.letters.find('|'); bar != std::string::npos) {
    row.keyword_letter = row.letters[bar + 1];
    row.letters.resize(bar);
  }
  return row;
}

template <class Make>
void add_entries(PyObject* table, Make make) {
  static auto* const storage = new std::deque<Entry>;
  Py_INCREF(table);  // for good: the entries point into it
  PyObject* callable = nullptr;
  PyObject* value = nullptr;
  for (Py_ssize_t place = 0; PyDict_Next(table, &place, &callable, &value) != 0;) {
    storage->emplace_back(make(value)).callable = callable;
    entries.set(key_of(callable), &storage->back());
    if (PyCFunction_Check(callable)) functions.set(callable, &storage->back());
  }
}

}  // namespace

void set_tables(PyObject* emulators, PyObject* rows, PyObject* substitutes) {
  add_entries(rows, [](PyObject* row) { return Entry{.row = parse_row(row)}; });
  add_entries(substitutes, [](PyObject* function) { return Entry{.substitute = function}; });
  add_entries(emulators, [](PyObject* name) { return Entry{.emulator = &emulator_named(name)}; });
}

const Entry* entry_for_function(PyObject* callable) { return functions.get(callable); }

const Entry* entry_for(PyObject* callable) { return entries.get(key_of(callable)); }

}  // namespace legato::record

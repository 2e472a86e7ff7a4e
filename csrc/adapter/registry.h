// What the loaded adapters say about objects. `legato.frameworks.adapter` describes each table.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/object.h"

namespace legato::adapter {

enum class Role : uint8_t {
  kUnknown,
  kOp,
  kWrite,
  kRandom,
  kMeasure,
  kMetadata,
  kSizes,
  kStateRead,
  kStateWrite,
  kPure,
  kValueRead,
  kRunsPython,
  kIdentity,
  kTypes,
  kOpaque,
  kSetUp,
  kCounter,
  kWhole,
  kScope,
  kLeaf,  // not an adapter's: a write that may take any outside object, and return plain data
};

struct EntryGuard {
  Ref read;
  Ref arguments;
  Ref expected;
  std::string what;
  std::vector<EntryGuard> usual;  // none or one
};

struct Adapter {
  Ref classify;
  Ref placeholder;
  Ref iterate;         // or null
  Ref holds_objects;   // or null
  Ref overrides;       // or null
  Ref loop_functions;  // or null
  Ref dynamic_axes;
  bool ops_warn;
  std::vector<EntryGuard> entry_guards;
};

enum class Sort : uint8_t {
  kOther,
  kTensor,
  kSharedScalar,  // a tensor whose instances are singletons
  kHandle,
  kFixed,  // made once and never changed, as a C function is
};

struct TypeInfo {
  const Adapter* adapter = nullptr;
  Sort sort = Sort::kOther;
};

// Adapters are never removed.
void add(PyObject* tables);
// Code from this folder may run under an op: a framework's, or the standard library.
void add_trusted_folder(PyObject* folder);

TypeInfo type_info(PyTypeObject* type);
inline bool is_tensor(PyObject* object) {
  const Sort sort = type_info(Py_TYPE(object)).sort;
  return sort == Sort::kTensor || sort == Sort::kSharedScalar;
}

// Of a C callable or the descriptor of a C attribute; or of a Python function, from the adapters' lists.
Role role_of(PyObject* callable);
// The hidden Python function to inline in its place, or null.
PyObject* substitute_for(PyObject* callable);
// The adapter that gave it its role, or null.
const Adapter* owner_of(PyObject* callable);

// Whether this call of an op draws numbers or updates statistics. Empty if its role tells that.
std::optional<bool> is_switched_on(PyObject* op, Args args, PyObject* keywords);

// Those of all adapters so far, as a dict.
Ref loop_functions();

bool is_read_by_ops(PyObject* context_variable);
bool is_library_file(PyObject* filename);

}  // namespace legato::adapter

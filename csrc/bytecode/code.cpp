#include "bytecode/code.h"

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <memory>
#include <string_view>

#include "bytecode/flow.h"
#include "bytecode/lowering.h"
#include "compat/version.h"

#if PY_VERSION_HEX < 0x030C0000
#define PyUnstable_Eval_RequestCodeExtraIndex _PyEval_RequestCodeExtraIndex
#define PyUnstable_Code_GetExtra _PyCode_GetExtra
#define PyUnstable_Code_SetExtra _PyCode_SetExtra
#endif

namespace legato::bytecode {
namespace {

constexpr int32_t kMostSlots = std::numeric_limits<uint16_t>::max();

PyObject* hidden_folder = nullptr;

void describe_variables(Code& code) {
  PyObject* object = as_object(code.object);
  const Ref locals = attribute(object, "co_varnames");
  const Ref cells = attribute(object, "co_cellvars");
  code.names = checked(PySequence_List(locals.get()));
  for (PyObject* name : items_of(cells.get())) {
    if (checked_status(PySequence_Contains(locals.get(), name)) == 0) {
      checked_status(PyList_Append(code.names.get(), name));
    } else if (PyUnicode_Compare(name, items_of(locals.get())[0]) == 0) {
      code.first_is_cell = true;
    }
  }
  const Ref free = attribute(object, "co_freevars");
  for (PyObject* name : items_of(free.get())) {
    if (PyUnicode_CompareWithASCIIString(name, "__class__") == 0) {
      code.class_cell = kFirstLocal + static_cast<int32_t>(Py_SIZE(code.names.get()));
    }
    checked_status(PyList_Append(code.names.get(), name));
  }
  code.stack_start = kFirstLocal + static_cast<int32_t>(Py_SIZE(code.names.get()));
}

// A debugger can only step through a frame of CPython's own.
bool starts_debugger(const Code& code) {
  const char* hook = std::getenv("PYTHONBREAKPOINT");
  if (hook != nullptr && std::string_view(hook) == "0") return false;
  return std::ranges::any_of(items_of(code.object->co_names), [](PyObject* name) {
    return name == LEGATO_NAME("breakpoint") || name == LEGATO_NAME("set_trace");
  });
}

void decode_into(Code& code) {
  const int flags = code.object->co_flags;
  code.is_generator = (flags & CO_GENERATOR) != 0;
  code.hidden = hidden_folder != nullptr &&
                PyUnicode_Tailmatch(code.object->co_filename, hidden_folder, 0, PY_SSIZE_T_MAX, -1) == 1;
  describe_variables(code);
  if ((flags & (CO_COROUTINE | CO_ASYNC_GENERATOR | CO_ITERABLE_COROUTINE)) != 0) {
    code.rejection = "it is a coroutine";
  } else if (!code.hidden && starts_debugger(code)) {
    code.rejection = "it may start a debugger";
  } else {
#if LEGATO_HAS_DECODER
    Lowering(code).run();
#else
    code.rejection = "there is no decoder for this Python";
#endif
  }
  mark_loops(code);
  code.slot_count = code.stack_start + deepest_stack(code, kMostSlots);
  if (code.slot_count > kMostSlots) code.rejection = "it has too many variables";
}

}  // namespace

bool has_decoder() { return LEGATO_HAS_DECODER != 0; }

const Code& code_of(PyObject* code) {
  static const Py_ssize_t index =
      PyUnstable_Eval_RequestCodeExtraIndex([](void* extra) { delete static_cast<Code*>(extra); });
  void* extra = nullptr;
  checked_status(PyUnstable_Code_GetExtra(code, index, &extra));
  if (extra != nullptr) return *static_cast<Code*>(extra);
  auto decoded = std::make_unique<Code>();
  decoded->object = reinterpret_cast<PyCodeObject*>(code);
  decode_into(*decoded);
  // A collection while decoding can let another thread get there first.
  checked_status(PyUnstable_Code_GetExtra(code, index, &extra));
  if (extra != nullptr) return *static_cast<Code*>(extra);
  checked_status(PyUnstable_Code_SetExtra(code, index, decoded.get()));
  return *decoded.release();
}

void set_hidden_folder(PyObject* folder) { hidden_folder = Py_NewRef(folder); }

}  // namespace legato::bytecode

#include "loops/library.h"

#include <algorithm>
#include <map>

#include "adapter/registry.h"
#include "base/helpers.h"
#include "cpu/float_flags.h"
#include "tensor/unsupported.h"

namespace legato::loops::library {
namespace {

// All that it holds is kept alive for good.
struct Table {
  std::map<std::string, PyObject*, std::less<>> functions;
  std::map<PyObject*, std::string> names;
  std::map<std::vector<PyObject*>, std::optional<std::vector<Element>>> resolved;
};

// Empty until the library has been imported and its adapter loaded.
Table& table() {
  static auto* const loaded = new Table;
  if (!loaded->functions.empty()) return *loaded;
  const Ref all = adapter::loop_functions();
  PyObject* name = nullptr;
  PyObject* objects = nullptr;
  for (Py_ssize_t at = 0; PyDict_Next(all.get(), &at, &name, &objects) != 0;) {
    loaded->functions.emplace(text_of(name), items_of(objects).front());
    for (PyObject* object : items_of(objects)) loaded->names.emplace(Py_NewRef(object), text_of(name));
  }
  return *loaded;
}

// Python's numbers adapt to the other operands. An int is given as the integer beside it, whose range is checked later.
PyObject* type_for(const Value& operand, Values all) {
  if (!operand.is_python || operand.element == kBool) return adapter::elements.dtype_of(operand.element);
  if (operand.element != kInt64) return as_object(operand.element == kFloat64 ? &PyFloat_Type : &PyComplex_Type);
  const auto is_integer = [](const Value* other) { return !other->is_python && other->element.is_integer(); };
  const auto beside = std::ranges::find_if(all, is_integer);
  return beside != all.end() ? adapter::elements.dtype_of((*beside)->element) : as_object(&PyLong_Type);
}

std::optional<std::vector<Element>> ask(PyObject* function, Args types) {
  const Ref answer =
      Ref::steal(PyObject_CallMethodOneArg(function, LEGATO_NAME("resolve_dtypes"), make_tuple(types).get()));
  if (!answer) {
    PyErr_Clear();
    return std::nullopt;
  }
  std::vector<Element> elements;
  for (PyObject* dtype : items_of(answer.get())) {
    const std::optional<Element> element = adapter::elements.element_of(dtype);
    if (!element) return std::nullopt;
    elements.push_back(*element);
  }
  return elements;
}

ErrorState read_modes() {
  const Ref modes = call(function("geterr"), {});
  const auto mode = [&](const char* error) { return text_of(PyDict_GetItemString(modes.get(), error)); };
  ErrorState state{.is_unusual = mode("under") != "ignore"};
  for (const auto& [error, flag] :
       {std::pair("divide", cpu::kDivideByZero), {"over", cpu::kOverflow}, {"invalid", cpu::kInvalid}}) {
    if (mode(error) == "ignore") continue;
    state.flags |= flag;
    state.may_raise = state.may_raise || mode(error) != "warn";
  }
  return state;
}

bool warning_may_raise() {
  const auto setting = [](PyObject* name) { return PyDict_GetItem(LEGATO_HELPER("warnings_globals"), name); };
  PyObject* const filters = setting(LEGATO_NAME("filters"));
  PyObject* const goes_by_context = setting(LEGATO_NAME("_use_context"));
  if (filters == nullptr || !PyList_Check(filters) || (goes_by_context != nullptr && Py_IsTrue(goes_by_context)) ||
      setting(LEGATO_NAME("showwarning")) != setting(LEGATO_NAME("_showwarning_orig")))
    return true;
  return std::ranges::any_of(items_of(filters), [](PyObject* filter) {
    if (!PyTuple_Check(filter) || Py_SIZE(filter) < 3) return true;
    const Args fields = items_of(filter);
    return !PyUnicode_Check(fields[0]) || !PyType_Check(fields[2]) ||
           (PyUnicode_CompareWithASCIIString(fields[0], "error") == 0 &&
            PyType_IsSubtype(as_type(PyExc_RuntimeWarning), as_type(fields[2])) != 0);
  });
}

}  // namespace

PyObject* function(const char* name) {
  const Table& all = table();
  const auto found = all.functions.find(name);
  tensor::require(found != all.functions.end(), "the array library lacks a function");
  return found->second;
}

std::string_view name_of(PyObject* callable) {
  const Table& all = table();
  const auto found = all.names.find(callable);
  return found != all.names.end() ? found->second : std::string_view();
}

std::optional<std::vector<Element>> resolve(PyObject* function, Values operands) {
  std::vector<PyObject*> key{function};
  for (const Value* operand : operands) key.push_back(type_for(*operand, operands));
  key.push_back(Py_None);
  auto& resolved = table().resolved;
  if (const auto found = resolved.find(key); found != resolved.end()) return found->second;
  Py_INCREF(function);
  return resolved[key] = ask(function, Args(key).subspan(1));
}

ErrorState error_state() {
  static PyObject* settings = nullptr;  // immutable, and held so that no others can take their address
  static ErrorState modes;
  if (table().functions.empty()) return {};
  PyObject* current = nullptr;
  checked_status(PyContextVar_Get(function("error_state"), Py_None, &current));
  Ref held = Ref::steal(current);
  if (current != settings) {
    modes = read_modes();
    Py_XSETREF(settings, held.release());
  }
  ErrorState state = modes;
  state.may_raise = state.may_raise || (state.flags != 0 && warning_may_raise());
  return state;
}

}  // namespace legato::loops::library

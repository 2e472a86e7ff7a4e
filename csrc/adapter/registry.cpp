#include "adapter/registry.h"

#include <algorithm>
#include <deque>

#include "base/hash.h"
#include "base/packages.h"
#include "base/values.h"

namespace legato::adapter {
namespace {

struct Verdict {
  const Adapter* adapter = nullptr;
  Role role = Role::kUnknown;
  size_t asked = 0;  // how many adapters have had their say
};

// Every key is kept alive, so that no other object can take its address.
struct Registry {
  std::deque<Adapter> adapters;
  std::vector<Ref> folders;
  AddressMap<TypeInfo> types;
  AddressMap<Verdict> verdicts;
  AddressMap<PyObject*> substitutes;
  AddressMap<PyObject*> switches;
  AddressMap<bool> context_variables;
};

Registry& registry() {
  static auto* const instance = new Registry;  // never freed: Python is gone by the time that statics are
  return *instance;
}

template <class Visit>
void for_each_in(PyObject* tables, const char* field, Visit visit) {
  const Ref items = checked(PySequence_List(attribute(tables, field).get()));
  for (PyObject* item : items_of(items.get())) visit(Py_NewRef(item));
}

template <class Visit>
void for_each_pair(PyObject* tables, const char* field, Visit visit) {
  const Ref mapping = attribute(tables, field);
  for_each_in(tables, field,
              [&](PyObject* key) { visit(key, checked(PyObject_GetItem(mapping.get(), key)).release()); });
}

Role to_role(PyObject* number) { return static_cast<Role>(checked_status(PyLong_AsLong(number))); }

EntryGuard to_guard(PyObject* guard) {
  EntryGuard made{attribute(guard, "read"), attribute(guard, "arguments"), attribute(guard, "expected"),
                  text_of(attribute(guard, "what").get())};
  if (const Ref usual = attribute(guard, "usual"); usual.get() != Py_None) made.usual.push_back(to_guard(usual.get()));
  return made;
}

// Whether the registry may keep the callable alive. It must not keep a user's class, nor a method that is bound to one.
bool lasts(PyObject* callable) {
  PyObject* owner = callable;
  if (PyCFunction_Check(callable)) owner = PyCFunction_GET_SELF(callable);
  if (owner == nullptr || !PyType_Check(owner)) return true;
  return !PyType_HasFeature(as_type(owner), Py_TPFLAGS_HEAPTYPE);
}

Verdict verdict_on(PyObject* callable) {
  Registry& all = registry();
  Verdict verdict = all.verdicts.get(callable);
  if (verdict.role != Role::kUnknown || PyFunction_Check(callable) || verdict.asked == all.adapters.size())
    return verdict;
  const bool is_new = verdict.asked == 0;
  for (; verdict.role == Role::kUnknown && verdict.asked < all.adapters.size(); ++verdict.asked) {
    verdict.adapter = &all.adapters[verdict.asked];
    verdict.role = to_role(call(verdict.adapter->classify.get(), {callable}).get());
  }
  if (verdict.role == Role::kUnknown) verdict.adapter = nullptr;
  if (verdict.role != Role::kUnknown || lasts(callable))
    all.verdicts.set(is_new ? Py_NewRef(callable) : callable, verdict);
  return verdict;
}

}  // namespace

void add(PyObject* tables) {
  Registry& all = registry();
  Adapter made{attribute(tables, "classify"),     attribute(tables, "placeholder"),
               attribute(tables, "iterate"),      attribute(tables, "holds_objects"),
               attribute(tables, "overrides"),    attribute(tables, "loop_functions"),
               attribute(tables, "dynamic_axes"), attribute(tables, "ops_warn").get() == Py_True};
  for (Ref* optional : {&made.iterate, &made.holds_objects, &made.overrides, &made.loop_functions}) {
    if (optional->get() == Py_None) *optional = {};
  }
  for_each_in(tables, "entry_guards", [&](PyObject* guard) { made.entry_guards.push_back(to_guard(guard)); });
  const Adapter* adapter = &all.adapters.emplace_back(std::move(made));
  add_trusted_folder(attribute(tables, "home").get());
  for (const auto& [field, sort] : {std::pair("tensor_types", Sort::kTensor),
                                    {"shared_scalars", Sort::kSharedScalar},
                                    {"handle_types", Sort::kHandle},
                                    {"fixed_types", Sort::kFixed}}) {
    for_each_in(tables, field, [&](PyObject* type) { all.types.set(type, {adapter, sort}); });
  }
  for_each_in(tables, "sequence_types", [](PyObject* type) { add_sequence_type(as_type(type)); });
  for_each_in(tables, "context_variables", [&](PyObject* variable) { all.context_variables.set(variable, true); });
  for_each_pair(tables, "value_types", [](PyObject* type, PyObject* equal) { add_value_type(as_type(type), equal); });
  for_each_pair(tables, "substitutes",
                [&](PyObject* callable, PyObject* other) { all.substitutes.set(callable, other); });
  for_each_pair(tables, "switches", [&](PyObject* op, PyObject* which) { all.switches.set(op, which); });
  for_each_pair(tables, "functions",
                [&](PyObject* callable, PyObject* role) { all.verdicts.set(callable, {adapter, to_role(role)}); });
}

void add_trusted_folder(PyObject* folder) { registry().folders.push_back(Ref::borrow(folder)); }

TypeInfo type_info(PyTypeObject* type) { return registry().types.get(type); }

Role role_of(PyObject* callable) { return verdict_on(callable).role; }

const Adapter* owner_of(PyObject* callable) { return registry().verdicts.get(callable).adapter; }

PyObject* substitute_for(PyObject* callable) { return registry().substitutes.get(callable); }

std::optional<bool> is_switched_on(PyObject* op, Args args, PyObject* keywords) {
  PyObject* const which = registry().switches.get(op);
  if (which == nullptr) return std::nullopt;
  const Args fields = items_of(which);
  const Args names = keywords != nullptr ? items_of(keywords) : Args();
  const Py_ssize_t position = PyLong_AsSsize_t(fields[0]);
  if (position < 0) return true;
  const Py_ssize_t positional = std::ssize(args) - std::ssize(names);
  const auto named = std::ranges::find_if(names, [&](PyObject* name) { return same_value(name, fields[1]); });
  if (position >= positional && named == names.end()) return false;
  PyObject* const given = args[position < positional ? position : positional + (named - names.begin())];
  return !is_scalar(given) || (PyObject_IsTrue(given) == 1) != (fields[2] == Py_True);
}

Ref loop_functions() {
  Ref all = checked(PyDict_New());
  for (size_t i = 0; i < registry().adapters.size(); ++i) {  // another thread may add one meanwhile
    if (PyObject* list = registry().adapters[i].loop_functions.get())
      checked_status(PyDict_Update(all.get(), call(list, {}).get()));
  }
  return all;
}

bool is_read_by_ops(PyObject* context_variable) { return registry().context_variables.get(context_variable); }

bool is_library_file(PyObject* filename) {
  return std::ranges::any_of(registry().folders, [&](const Ref& folder) {
    if (PyUnicode_Tailmatch(filename, folder.get(), 0, PY_SSIZE_T_MAX, -1) != 1) return false;
    // The standard library's folder may hold everybody's packages.
    return start_of_package(filename) <= PyUnicode_GET_LENGTH(folder.get());
  });
}

}  // namespace legato::adapter

// Pure functions and mutators: each argument is guarded as deep as the function reads it, and then the call is made.
#include <algorithm>

#include "adapter/arrays.h"
#include "compat/sets.h"
#include "record/emulators.h"

namespace legato::record {
namespace {

constexpr int kDeepestOperand = 24;

bool is_value(char letter) { return letter == 'v' || letter == 'n'; }

bool is_dict_view(PyObject* object) {
  const PyTypeObject* type = Py_TYPE(object);
  return derives_from(type, &PyDictKeys_Type) || derives_from(type, &PyDictValues_Type) ||
         derives_from(type, &PyDictItems_Type);
}

// C code iterates over it with no help from Python, and without using it up.
bool is_collection(PyObject* object) {
  return PyTuple_Check(object) || container_type(object) != nullptr || is_dict_view(object) || is_atom(object);
}

bool is_scalar_subclass(PyObject* object) {
  return PyLong_Check(object) || PyUnicode_Check(object) || PyFloat_Check(object) || PyBytes_Check(object);
}

// The items of a collection, after it has been expanded.
Ref contents(PyObject* object) {
  if (PyTuple_Check(object)) return Ref::borrow(object);
  return container_type(object) != nullptr ? contents_of(object) : tuple_from(object);
}

class Survey {
 public:
  explicit Survey(Recorder& recorder, bool takes_known = false) : recorder_(recorder), takes_known_(takes_known) {}

  bool admit(PyObject* value, char letter) {
    computes = computes || letter == 'v' || letter == 'j';
    if (is_value(letter) || letter == 'j' || letter == 'e' || letter == 'k')
      return deep(value, letter == 'j' ? 'v' : letter, 0);
    derivable = false;
    switch (letter) {
      case 'b':
        return recorder_.sources.outside(value) == nullptr;
      case 'c':
        return !is_collection(value) || shallow(value);
      case 's':
        return is_collection(value) && shallow(value) && !iterates_in_python(value);
      case 'K':
        return admit(value, 's') && (is_atom(value) || all_deep(items_of(contents(value).get()), 'k', 0));
      case 'm':
        return mapping(value);
      default:
        return true;
    }
  }

  void pin() {
    for (Origin* token : tokens) recorder_.adopter.pin(*token);
  }

  std::vector<Origin*> tokens;
  bool derivable = true;  // everything is plain data that a statement can take as operands
  bool has_known_tensor = false;
  bool computes = false;  // some argument is read as a value

 private:
  bool iterates_in_python(PyObject* value) { return overrides(recorder_, Py_TYPE(value), {LEGATO_NAME("__iter__")}); }

  bool shallow(PyObject* value) {
    if (is_dict_view(value)) {
      recorder_.heap.expand(read_through(recorder_, LEGATO_HELPER("held_by"), value).get());
    } else if (container_type(value) != nullptr) {
      recorder_.heap.expand(value);
    } else if (Origin* token = recorder_.origins.token(value)) {
      tokens.push_back(token);
    }
    return true;
  }

  bool mapping(PyObject* value) {
    if (PyDict_Check(value)) {
      return !overrides(recorder_, Py_TYPE(value),
                        {LEGATO_NAME("__iter__"), LEGATO_NAME("keys"), LEGATO_NAME("__getitem__")}) &&
             shallow(value);
    }
    if (!is_plain_sequence(value)) return false;
    shallow(value);
    return std::ranges::all_of(items_of(value), [&](PyObject* pair) {
      return PyTuple_CheckExact(pair) && Py_SIZE(pair) == 2 && deep(PyTuple_GET_ITEM(pair, 0), 'k', 0);
    });
  }

  bool all_deep(Args values, char letter, int depth) {
    return std::ranges::all_of(values, [&](PyObject* value) { return deep(value, letter, depth + 1); });
  }

  bool has_python_protocol(PyTypeObject* type, char letter) {
    if (letter == 'k') return overrides(recorder_, type, {LEGATO_NAME("__eq__"), LEGATO_NAME("__hash__")});
    if (letter == 'e') return overrides(recorder_, type, {LEGATO_NAME("__eq__"), LEGATO_NAME("__ne__")});
    return overrides(recorder_, type, {LEGATO_NAME("__eq__"), LEGATO_NAME("__lt__")}) ||
           (!PyType_FastSubclass(type, Py_TPFLAGS_LONG_SUBCLASS) &&
            overrides(recorder_, type, {LEGATO_NAME("__iter__")})) ||
           (letter == 'v' &&
            overrides(recorder_, type, {LEGATO_NAME("__repr__"), LEGATO_NAME("__str__"), LEGATO_NAME("__format__")}));
  }

  bool tensor(PyObject* value, char letter) {
    Origin* origin = recorder_.origins.find(value);
    if (origin == nullptr) return false;
    if (is_value(letter) && takes_known_ && origin->known) return has_known_tensor = true;
    // As a key it goes by identity: `==` is never reached, since equal hashes mean the same address.
    const Ref hash = recorder_.heap.lookup(Py_TYPE(value), LEGATO_NAME("__hash__"));
    const bool by_identity = hash && (wrapped_slot(hash.get()) == reinterpret_cast<void*>(PyBaseObject_Type.tp_hash) ||
                                      adapter::role_of(hash.get()) == adapter::Role::kIdentity);
    return letter == 'k' && by_identity && identity(value);
  }

  bool identity(PyObject* value) {
    derivable = false;
    Origin* origin = recorder_.origins.find(value);
    if (origin != nullptr) origin->compared = true;
    return origin == nullptr || origin->place.at_entry();
  }

  bool collection(PyObject* value, char letter, int depth) {
    // A defaultdict's repr shows its factory, which is no plain data.
    if (letter == 'v' && PyObject_TypeCheck(value, as_type(LEGATO_HELPER("defaultdict"))) != 0) return false;
    derivable = derivable && is_plain_sequence(value);
    if (!PyTuple_Check(value)) shallow(value);
    if (PyAnySet_Check(value) && is_value(letter)) recorder_.sets.observe(value);
    if (PyDict_Check(value) && !all_deep(items_of(checked(PyDict_Values(value)).get()), letter, depth)) return false;
    const bool holds_keys = PyDict_Check(value) || PyAnySet_Check(value) || PyDictKeys_Check(value);
    return all_deep(items_of(contents(value).get()), holds_keys && letter == 'e' ? 'k' : letter, depth);
  }

  // A number or a string of a subclass, such as an enum's member, is guarded by identity.
  void fix(PyObject* value) {
    derivable = false;
    const Origin* origin = recorder_.origins.find(value);
    if (origin == nullptr) return recorder_.adopter.pin(value);
    if (Py_TYPE(value)->tp_weaklistoffset == 0)
      return recorder_.guards.test(origin->place.source, guard::Test::kIs, value);
    recorder_.guards.test(origin->place.source, guard::Test::kIsWeak, weak_reference(value).get());
  }

  bool deep(PyObject* value, char letter, int depth) {
    if (const Origin* token = recorder_.origins.token(value);
        token != nullptr && (token->is_nowhere() || (token->is_address && letter == 'k'))) {
      derivable = false;
      return !is_value(letter);
    }
    if (is_atom(value)) return shallow(value);
    if (depth > kDeepestOperand) return false;
    if (adapter::is_tensor(value)) return tensor(value, letter);
    if (PySlice_Check(value)) return all_deep(parts_of(value), letter, depth);
    if (has_python_protocol(Py_TYPE(value), letter)) return false;
    if (is_collection(value)) return collection(value, letter, depth);
    // A slot of a C object, bound here, hashes and compares by the addresses of the two.
    if (letter == 'k' && Py_IS_TYPE(value, as_type(LEGATO_HELPER("method_wrapper"))) &&
        recorder_.origins.find(value) == nullptr) {
      derivable = false;
      return recorder_.origins.is_fixed(attribute(value, "__self__").get());
    }
    if (PyWeakref_CheckRefExact(value) && letter == 'k') {
      const Ref target = read_through(recorder_, LEGATO_HELPER("dereference"), value);
      return target.get() != Py_None && deep(target.get(), letter, depth + 1);
    }
    if (is_scalar_subclass(value)) {
      fix(value);
      return true;
    }
    if (recorder_.origins.is_fixed(value) && !PyFunction_Check(value)) {
      derivable = false;
      return true;
    }
    if (is_value(letter)) {
      derivable = false;
      if (recorder_.origins.find(value) != nullptr) return false;
      if (Py_IS_TYPE(value, as_type(LEGATO_HELPER("match_type")))) return true;
      return PyExceptionInstance_Check(value) &&
             deep(reinterpret_cast<PyBaseExceptionObject*>(value)->args, letter, depth + 1);
    }
    const Ref equal = recorder_.heap.lookup(Py_TYPE(value), LEGATO_NAME("__eq__"));
    return wrapped_slot(equal.get()) == reinterpret_cast<void*>(PyBaseObject_Type.tp_richcompare) && identity(value);
  }

  Recorder& recorder_;
  bool takes_known_;
};

bool is_data(PyObject* value, int depth = 0) {
  if (is_atom(value)) return true;
  return depth < kDeepestOperand && is_plain_sequence(value) &&
         std::ranges::all_of(items_of(value), [&](PyObject* item) { return is_data(item, depth + 1); });
}

Ref make_surveyed(Recorder& recorder, const Call& call, Survey& survey) {
  if (!survey.derivable) survey.pin();
  try {
    Ref result = survey.computes ? make_pure(recorder, call) : call.make();
    if (survey.tokens.empty() || !survey.derivable) return result;
    if (is_data(result.get())) return recorder.adopter.derive(call.callee, call.args, call.keywords, result.get());
    survey.pin();
    return result;
  } catch (const PythonError&) {
    const ErrorSetAside aside;
    survey.pin();
    throw;
  }
}

// An effect runs later, when a container that it reads may have changed.
Ref snapshot(PyObject* value, char letter) {
  if (letter == 'p' || is_atom(value) || PyTuple_Check(value) || !is_collection(value)) return Ref::borrow(value);
  // A set takes in another set, or a dict, in another way than a list of their items.
  if ((letter == 'm' && PyDict_Check(value)) || (letter == 'K' && PyDict_CheckExact(value)))
    return call(as_object(&PyDict_Type), {value});
  if (letter != 's' && PyAnySet_Check(value)) return compat::exact_copy(value);
  if (letter == 'm' || letter == 's' || letter == 'K') return contents(value);
  if (PyList_CheckExact(value)) return checked(PyList_GetSlice(value, 0, PY_SSIZE_T_MAX));
  throw Stop{.reason = "a " + std::string(Py_TYPE(value)->tp_name) + " is used to change an outside container"};
}

char letter_at(const Call& call, const Row& row, size_t index) {
  return index >= call.positional() ? row.keyword_letter : row.letters[std::min(index, row.letters.size() - 1)];
}

// A guard against recursion, as in a dataclass's `repr`, adds an object's address to a set and discards it again.
// No set can have held the address of a new object, so the two cancel out.
bool takes_back_address(Recorder& recorder, const Call& call) {
  if (call.callee != LEGATO_HELPER("set_discard")) return false;
  const Args parts = PyTuple_CheckExact(call[1]) ? items_of(call[1]) : call.args.subspan(1);
  const auto is_new = [&](PyObject* part) {
    const Origin* token = recorder.origins.token(part);
    return token != nullptr && token->is_nowhere();
  };
  std::vector<Effect>& effects = recorder.heap.effects;
  const auto added = std::find_if(effects.rbegin(), effects.rend(), [&](const Effect& effect) {
    return effect.operands.size() == 4 && effect.operands[1].get() == LEGATO_HELPER("set_add") &&
           effect.operands[2].get() == call[0] && effect.operands[3].get() == call[1];
  });
  if (!std::ranges::any_of(parts, is_new) || added == effects.rend()) return false;
  *added = {};
  return true;
}

bool renews_item(Recorder& recorder, const Call& call) {
  if (call.callee != _PyType_Lookup(&PyList_Type, LEGATO_NAME("__setitem__")) || !PyLong_CheckExact(call[1]))
    return false;
  const Py_ssize_t index = PyNumber_AsSsize_t(call[1], nullptr);
  return index >= 0 && index < Py_SIZE(call[0]) &&
         recorder.heap.renews_tensor(PyList_GET_ITEM(call[0], index), call[2]);
}

Ref mutate(Recorder& recorder, const Call& call, const Row& row) {
  if (recorder.sources.outside(call[0]) == nullptr) return call.make();
  std::vector<Ref> copies;
  std::vector<PyObject*> args{call[0]};
  for (size_t i = 1; i < call.size(); ++i) {
    const bool is_itself = call[i] == call[0] && PySet_Check(call[0]);
    args.push_back(is_itself ? call[0] : copies.emplace_back(snapshot(call[i], letter_at(call, row, i))).get());
  }
  recorder.heap.prepare_write(call[0], renews_item(recorder, call));
  const Ref size = legato::call(LEGATO_HELPER("size_of"), {call[0]});
  Ref result = Ref::steal(invoke(call.callee, call.args, call.keywords));
  if (!result) {
    Ref error = take_error();
    // No effect can stand for half a change, so a replay makes the call itself.
    if (call.callee == LEGATO_HELPER("list_sort") ||
        !same_value(size.get(), legato::call(LEGATO_HELPER("size_of"), {call[0]}).get())) {
      throw Stop{.kind = Stop::Kind::kUnwinds, .outcome = std::move(error)};
    }
    throw_error(std::move(error));
  }
  if (!takes_back_address(recorder, call)) recorder.heap.add_call(call.callee, args, call.keywords);
  return result;
}

// The callee makes, changes or compares sets, and so does not show the program their order.
bool is_set_algebra(PyObject* callee) {
  if (PyType_Check(callee)) return callee == as_object(&PySet_Type) || callee == as_object(&PyFrozenSet_Type);
  if (!Py_IS_TYPE(callee, &PyMethodDescr_Type) && wrapped_slot(callee) == nullptr) return false;
  const std::string name = text_of(PyDescr_NAME(callee));
  const PyTypeObject* owner = PyDescr_TYPE(callee);
  return (owner == &PySet_Type || owner == &PyFrozenSet_Type || owner == &PyDictKeys_Type) && name != "__iter__" &&
         name != "pop";
}

// Whether the argument is a set that the call goes through. The survey has dealt with one that is read as a value.
bool walks_set(const Call& call, const Row& row, size_t index) {
  return PyAnySet_Check(call[index]) && letter_at(call, row, index) != 'p' && !is_value(letter_at(call, row, index));
}

// Tells `Sets` how the call has made its result, or changed its first argument.
void note_sets(Recorder& recorder, const Call& call, const Row& row, PyObject* result) {
  Sets& sets = recorder.sets;
  const bool makes = PyAnySet_Check(result) && Py_REFCNT(result) == 1;
  const bool changes = row.writes && call.size() > 0 && PySet_Check(call[0]);
  if (!makes && !changes) return;
  for (size_t i = 0; i < call.size(); ++i) {
    if (walks_set(call, row, i)) sets.guard_layout(call[i]);
  }
  PyObject* set = changes ? call[0] : result;
  const bool constructs = call.callee == LEGATO_HELPER("set_of") || (PyType_Check(call.callee) && makes);
  if (constructs) sets.note_new(set);
  const Args operands = call.args.subspan(changes ? 1 : 0);
  if (call.callee == LEGATO_HELPER("set_of") || call.callee == LEGATO_HELPER("set_add"))
    return sets.note_added(set, operands);
  const bool adds_in_turn =
      (constructs || call.callee == LEGATO_HELPER("set_update")) && std::ranges::all_of(operands, is_plain_sequence);
  if (!adds_in_turn) return sets.note_changed(set);
  for (PyObject* operand : operands) sets.note_added(set, items_of(operand));
}

// Whether the prelude must first drain the argument into a list. C reads a method's own object, a set and a dict
// without their `__iter__`.
bool needs_draining(const Call& call, size_t index) {
  const bool is_self = index == 0 && !PyType_Check(call.callee) && !PyCFunction_Check(call.callee);
  PyObject* value = call[index];
  return !is_self && !PyList_CheckExact(value) && !PyAnySet_Check(value) && !PyDict_CheckExact(value);
}

Ref refuse(Recorder& recorder, const Call& call, const Row& row, size_t index) {
  if (row.fallback != nullptr) return recorder.dispatch(row.fallback, {call.callee}, call.args, call.keywords);
  const char letter = letter_at(call, row, index);
  if ((letter == 's' || letter == 'K' || letter == 'j') && index < call.positional() && needs_draining(call, index)) {
    const Ref place = integer(static_cast<Py_ssize_t>(index));
    return recorder.dispatch(letter == 'K' ? LEGATO_HELPER("call_on_keys") : LEGATO_HELPER("call_drained"),
                             {call.callee, place.get()}, call.args, call.keywords);
  }
  if (adapter::is_tensor(call[index])) {
    throw Stop{.reason = name_of(call.callee) + "() reads a tensor's value",
               .hint = "use the framework's own function"};
  }
  throw Stop{.reason = name_of(call.callee) + "() is given " + brief(call[index]) + ", which is not plain data"};
}

}  // namespace

bool overrides(Recorder& recorder, PyTypeObject* type, std::initializer_list<PyObject*> names) {
  return !is_immutable(type) && std::ranges::any_of(names, [&](PyObject* name) {
    const Ref method = recorder.heap.lookup(type, name);
    if (!method || method.get() == Py_None || is_written_in_c(method.get())) return false;
    return !PyFunction_Check(method.get()) || adapter::role_of(method.get()) != adapter::Role::kIdentity;
  });
}

bool admit(Recorder& recorder, PyObject* value, char letter) {
  Survey survey(recorder);
  if (!survey.admit(value, letter)) return false;
  survey.pin();
  return true;
}

Ref try_pure(Recorder& recorder, const Call& call, char letter) {
  Survey survey(recorder);
  if (!std::ranges::all_of(call.args, [&](PyObject* arg) { return survey.admit(arg, letter); })) return {};
  return make_surveyed(recorder, call, survey);
}

Ref follow_pure(Recorder& recorder, const Call& call) {
  static const Row row{"v"};
  return follow_row(recorder, call, row);
}

Ref follow_row(Recorder& recorder, const Call& call, const Row& row) {
  Survey survey(recorder, row.fallback == nullptr && !row.writes && is_value(row.letters[0]));
  for (size_t i = 0; i < call.size(); ++i) {
    if (!survey.admit(call[i], letter_at(call, row, i))) return refuse(recorder, call, row, i);
  }
  if (survey.has_known_tensor) {
    // A scalar may warn when it is made a number, as a complex one does. No guard may make that call.
    const auto is_scalar = [](PyObject* arg) { return adapter::arrays.is_scalar_type(Py_TYPE(arg)); };
    if (std::ranges::any_of(call.args, is_scalar) && !recorder.reads.is_catching_up()) make_pure(recorder, call);
    return follow_framework(recorder, call, adapter::Role::kValueRead);
  }
  for (size_t i = 0; i < call.size(); ++i) {
    if (walks_set(call, row, i) && !is_set_algebra(call.callee)) recorder.sets.observe(call[i]);
  }
  const bool writes = row.writes && call.positional() > 0;
  if (writes) survey.pin();
  Ref result = writes ? mutate(recorder, call, row) : make_surveyed(recorder, call, survey);
  note_sets(recorder, call, row, result.get());
  return result;
}

}  // namespace legato::record

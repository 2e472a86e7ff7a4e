// Operators, truth, length and identity.
#include <algorithm>
#include <optional>

#include "record/emulators.h"

namespace legato::record {
namespace {

using adapter::Role;

// From the helper `OPERATORS`: for each function of the operator module, its symbol and its methods' names.
struct Operator {
  explicit Operator(PyObject* function) {
    const Args row = items_of(PyDict_GetItem(LEGATO_HELPER("OPERATORS"), function));
    const auto at = [&](size_t i) { return i < row.size() ? row[i] : nullptr; };
    std::tie(symbol, forward, reflected, in_place) = std::tuple(at(0), at(1), at(2), at(3));
  }

  PyObject* symbol;
  PyObject* forward;
  PyObject* reflected;
  PyObject* in_place;
};

struct Attempt {
  Ref method;
  bool swapped;
};

bool is_builtin_sequence(PyTypeObject* type) {
  return type == &PyList_Type || type == &PyTuple_Type || type == &PyUnicode_Type || type == &PyBytes_Type ||
         type == as_type(LEGATO_HELPER("deque"));
}

// One of the builtin types' methods that CPython tries last: they raise rather than return NotImplemented.
bool concatenates_or_repeats(const Attempt& attempt) {
  PyObject* method = attempt.method.get();
  if (wrapped_slot(method) == nullptr || !is_builtin_sequence(PyDescr_TYPE(method))) return false;
  const std::string name = text_of(PyDescr_NAME(method));
  return name.ends_with("add__") || name.ends_with("mul__");
}

// A builtin type's method that has no use for an operand of this type, and would return NotImplemented.
bool declines(const Attempt& attempt, PyObject* other) {
  PyObject* method = attempt.method.get();
  if (wrapped_slot(method) == nullptr || concatenates_or_repeats(attempt)) return false;
  PyTypeObject* owner = PyDescr_TYPE(method);
  if (owner == &PyLong_Type || owner == &PyBool_Type) return !PyLong_Check(other);
  if (owner == &PyFloat_Type) return !PyLong_Check(other) && !PyFloat_Check(other);
  if (owner == &PyComplex_Type) return !PyLong_Check(other) && !PyFloat_Check(other) && !PyComplex_Check(other);
  const bool takes_anything = PyUnicode_CompareWithASCIIString(PyDescr_NAME(method), "__mod__") == 0 ||
                              PyUnicode_CompareWithASCIIString(PyDescr_NAME(method), "__ior__") == 0;
  return (is_builtin_sequence(owner) || owner == &PyDict_Type) && !takes_anything &&
         PyObject_TypeCheck(other, owner) == 0;
}

std::vector<Attempt> attempts_for(Recorder& recorder, const Operator& op, PyObject* left, PyObject* right,
                                  bool compares) {
  Heap& heap = recorder.heap;
  std::vector<Attempt> attempts;
  if (op.in_place != nullptr) attempts.push_back({heap.lookup(Py_TYPE(left), op.in_place), false});
  attempts.push_back({heap.lookup(Py_TYPE(left), op.forward), false});
  const bool same_type = Py_TYPE(left) == Py_TYPE(right);
  if (compares || !same_type) {
    Ref reflected = heap.lookup(Py_TYPE(right), op.reflected);
    const bool goes_first = !same_type && reflected && heap.is_subtype(Py_TYPE(right), Py_TYPE(left)) &&
                            (compares || reflected.get() != heap.lookup(Py_TYPE(left), op.reflected).get());
    attempts.insert(attempts.end() - (goes_first ? 1 : 0), {std::move(reflected), true});
  }
  std::erase_if(attempts, [&](const Attempt& attempt) {
    return !attempt.method || declines(attempt, attempt.swapped ? left : right);
  });
  std::ranges::stable_partition(attempts, [](const Attempt& attempt) { return !concatenates_or_repeats(attempt); });
  return attempts;
}

// The token in an instance of a subclass of int that has int's own methods of these names; else the object itself.
PyObject* unwrapped(Recorder& recorder, PyObject* object, std::initializer_list<PyObject*> names) {
  PyObject* token = recorder.origins.wrapped_token(object);
  const auto is_ints = [&](PyObject* name) {
    return name == nullptr || recorder.heap.lookup(Py_TYPE(object), name).get() == _PyType_Lookup(&PyLong_Type, name);
  };
  return token != nullptr && std::ranges::all_of(names, is_ints) ? token : object;
}

Ref operate(Recorder& recorder, const Call& call, bool compares) {
  PyObject* left = call[0];
  PyObject* right = call[1];
  if (is_scalar(left) && is_scalar(right) && recorder.origins.token(left) == nullptr &&
      recorder.origins.token(right) == nullptr) {
    return call.make();
  }
  if (is_atom(left) && is_atom(right)) return follow_pure(recorder, call);
  const Operator op(call.callee);
  PyObject* const numbers[] = {unwrapped(recorder, left, {op.forward, op.reflected, op.in_place}),
                               unwrapped(recorder, right, {op.forward, op.reflected, op.in_place})};
  if (std::ranges::all_of(numbers, [](PyObject* one) { return PyLong_CheckExact(one) || PyFloat_CheckExact(one); }))
    return follow_pure(recorder, {call.callee, numbers});
  const std::vector<Attempt> attempts = attempts_for(recorder, op, left, right, compares);
  const bool has_tensor = adapter::is_tensor(left) || adapter::is_tensor(right);
  if (has_tensor && !attempts.empty()) {
    const Attempt& first = attempts.front();
    if (is_written_in_c(first.method.get()) && adapter::is_tensor(first.swapped ? right : left) &&
        are_operands(recorder, call.args) && !std::ranges::any_of(attempts, concatenates_or_repeats)) {
      const bool writes = op.in_place != nullptr && recorder.heap.lookup(Py_TYPE(left), op.in_place);
      return follow_framework(recorder, call, writes ? Role::kWrite : Role::kOp);
    }
  }
  const bool in_c =
      std::ranges::all_of(attempts, [](const Attempt& attempt) { return is_written_in_c(attempt.method.get()); });
  const bool is_equality = call.callee == LEGATO_HELPER("eq") || call.callee == LEGATO_HELPER("ne");
  if (compares && in_c && !has_tensor) {
    if (Ref result = try_pure(recorder, call, is_equality ? 'e' : 'n')) return result;
  }
  SmallVector<PyObject*, 9> args;
  args.append({{op.symbol, left, right}});
  for (const Attempt& attempt : attempts) {
    const bool lacks_count = concatenates_or_repeats(attempt) && op.forward == LEGATO_NAME("__mul__") &&
                             !recorder.heap.lookup(Py_TYPE(attempt.swapped ? left : right), LEGATO_NAME("__index__"));
    args.append(
        {{lacks_count ? LEGATO_HELPER("refuse_repeat") : attempt.method.get(), attempt.swapped ? Py_True : Py_False}});
  }
  return recorder.dispatch(compares ? LEGATO_HELPER("compare") : LEGATO_HELPER("operate"), args);
}

Ref binary(Recorder& recorder, const Call& call) { return operate(recorder, call, false); }
Ref comparison(Recorder& recorder, const Call& call) { return operate(recorder, call, true); }

// The operators that only ask their first operand: the unary ones, and getting, setting and deleting an item.
Ref one_sided(Recorder& recorder, const Call& call) {
  const Operator op(call.callee);
  const Ref method = recorder.heap.lookup(Py_TYPE(call[0]), op.forward);
  if (!method && PyType_Check(call[0]) && call.callee == LEGATO_HELPER("getitem")) {
    return recorder.dispatch(LEGATO_HELPER("subscript_class"), call.args);
  }
  if (!method) return call.make();  // a TypeError
  if (adapter::is_tensor(call[0]) && wrapped_slot(method.get()) != nullptr) {
    const bool writes = call.callee == LEGATO_HELPER("setitem") || call.callee == LEGATO_HELPER("delitem");
    return follow_framework(recorder, call, writes ? Role::kWrite : Role::kOp);
  }
  return call_special(recorder, method.get(), call[0], call.args.subspan(1));
}

Ref truth(Recorder& recorder, const Call& call) {
  if (call.size() == 0) return call.make();
  PyObject* object = call[0];
  if (object == Py_NotImplemented) stop_at_unknown(call);  // it warns
  object = unwrapped(recorder, object, {LEGATO_NAME("__bool__")});
  if (is_atom(object)) return follow_pure(recorder, {LEGATO_HELPER("truth"), {&object, 1}});
  if (const Ref method = recorder.heap.lookup(Py_TYPE(object), LEGATO_NAME("__bool__"))) {
    if (is_written_in_c(method.get())) return call_special(recorder, method.get(), object, {});
    return recorder.dispatch(LEGATO_HELPER("truth_by_method"), {method.get(), object});
  }
  const Ref method = recorder.heap.lookup(Py_TYPE(object), LEGATO_NAME("__len__"));
  if (!method) return boolean(true);
  if (wrapped_slot(method.get()) == nullptr || !(PyTuple_Check(object) || container_type(object) != nullptr)) {
    return recorder.dispatch(LEGATO_HELPER("truth_by_length"), {object});
  }
  if (PyTuple_Check(object)) return boolean(Py_SIZE(object) > 0);
  const Ref length = recorder.heap.length(object);
  return recorder.dispatch(LEGATO_HELPER("truth"), {length.get()});
}

Ref negation(Recorder& recorder, const Call& call) {
  return PyBool_Check(call[0]) ? call.make() : recorder.dispatch(LEGATO_HELPER("negate"), call.args);
}

Ref length(Recorder& recorder, const Call& call) {
  const Ref method = recorder.heap.lookup(Py_TYPE(call[0]), LEGATO_NAME("__len__"));
  if (!method) return call.make();  // a TypeError
  if (wrapped_slot(method.get()) != nullptr) return call_special(recorder, method.get(), call[0], {});
  return recorder.dispatch(LEGATO_HELPER("length_by_method"), {method.get(), call[0]});
}

Ref contains(Recorder& recorder, const Call& call) {
  const Ref method = recorder.heap.lookup(Py_TYPE(call[0]), LEGATO_NAME("__contains__"));
  if (method && is_written_in_c(method.get()))
    return call_special(recorder, method.get(), call[0], call.args.subspan(1));
  return recorder.dispatch(LEGATO_HELPER("contains_by_protocol"), call.args);
}

// Where replay will find this very object. Nothing for one that the segment has made.
std::optional<Place> place_of(Recorder& recorder, PyObject* object) {
  if (Origin* origin = recorder.origins.find(object)) {
    if (origin->is_nowhere()) recorder.adopter.pin(*origin);
    return origin->place;
  }
  const Source source = recorder.origins.is_constant(object, true) ? recorder.plain.locate(object) : guard::kNoSource;
  return source != guard::kNoSource ? std::optional(Place{source}) : std::nullopt;
}

// `deepcopy` looks at the identity of all that it meets, and then gives plain data back as it is.
bool is_in_deepcopy(Recorder& recorder) {
  return PyFunction_GET_GLOBALS(recorder.machine().top().function()) == LEGATO_HELPER("copy_globals");
}

// The prelude asks `a is b` only as a short cut before `a == b`. That needs no guard, unless both may be NaN.
bool is_left_to_equality(Recorder& recorder, PyObject* left, PyObject* right) {
  const interp::Frame& frame = recorder.machine().top();
  const auto equals_itself = [&](PyObject* value) {
    return recorder.origins.is_constant(value, true) ? !holds_nan(value) : is_atom(value) && !PyFloat_CheckExact(value);
  };
  return frame.code->hidden && frame.instruction().object == LEGATO_HELPER("is_") &&
         (equals_itself(left) || equals_itself(right));
}

bool are_same(Recorder& recorder, PyObject* left, PyObject* right) {
  if (Py_TYPE(left) != Py_TYPE(right) || left == Py_None || PyBool_Check(left) || left == done()) return left == right;
  if (recorder.origins.is_fixed(left) || recorder.origins.is_fixed(right)) return left == right;
  const bool has_origin = recorder.origins.find(left) != nullptr || recorder.origins.find(right) != nullptr;
  if (left == right && (has_origin || is_in_deepcopy(recorder))) return true;
  if (is_left_to_equality(recorder, left, right)) return left == right;
  const bool result = recorder.origins.real(left) == recorder.origins.real(right);
  const auto is_constant = [&](PyObject* value) { return recorder.origins.is_constant(value, true); };
  if (!has_origin && !(is_constant(left) && is_constant(right) && same_value(left, right))) return result;
  const std::optional<Place> first = place_of(recorder, left);
  const std::optional<Place> second = place_of(recorder, right);
  if (left == right || (!result && !(first && second))) return result;
  // What the segment has made can be a token's value too, as the result of `max` is.
  const Place one = first ? *first : Place{recorder.guards.constant_source(left)};
  const Place other = second ? *second : Place{recorder.guards.constant_source(right)};
  if (one.at_entry() && other.at_entry()) {
    recorder.guards.test(one.source, result ? guard::Test::kSame : guard::Test::kDifferent, nullptr, other.source);
  } else {
    recorder.statements.check_same(one, other, result, false);
  }
  return result;
}

Ref is(Recorder& recorder, const Call& call) { return boolean(are_same(recorder, call[0], call[1])); }
Ref is_not(Recorder& recorder, const Call& call) { return boolean(!are_same(recorder, call[0], call[1])); }

// `id`, and a hash that goes by it.
Ref address(Recorder& recorder, const Call& call) {
  if (recorder.origins.is_fixed(call[0]) || call[0] == Py_None || PyBool_Check(call[0])) return call.make();
  Origin* origin = recorder.origins.find(call[0]);
  Ref number = legato::call(call.callee, {recorder.origins.real(call[0])});
  const bool is_plain = origin == nullptr || origin->original != nullptr;
  const bool may_be_shared = (is_plain || PyTuple_Check(call[0])) && !is_in_deepcopy(recorder);
  if (const std::optional<Place> place = may_be_shared ? place_of(recorder, call[0]) : std::nullopt) {
    if (!place->at_entry()) throw Stop{.reason = name_of(call.callee) + "() takes the address of a computed value"};
    recorder.plain.distinguish(place->source, recorder.origins.real(call[0]));
  }
  if (is_plain) {
    recorder.origins.add_address(number.get());
    recorder.note_birth(number.get());
    return number;
  }
  if (!origin->place.at_entry()) throw Stop{.reason = name_of(call.callee) + "() takes the address of an op's result"};
  origin->compared = true;
  const Source source = recorder.guards.load_call(call.callee, {origin->place.source});
  Ref token = recorder.adopter.adopt(source, number.get(), Adopt::kDerived);
  recorder.origins.find(token.get())->is_address = true;
  return token;
}

}  // namespace

const Emulators kOperatorEmulators = {
    {"binary", binary, 2, 2},       {"comparison", comparison, 2, 2},
    {"one_sided", one_sided, 1, 3}, {"truth", truth, 0, 1},
    {"negation", negation, 1, 1},   {"length", length, 1, 1},
    {"contains", contains, 2, 2},   {"is", is, 2, 2},
    {"is_not", is_not, 2, 2},       {"address", address, 1, 1},
};

}  // namespace legato::record

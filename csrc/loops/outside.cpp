#include "loops/outside.h"

#include <algorithm>

#include "adapter/registry.h"
#include "base/helpers.h"
#include "base/values.h"
#include "interp/iterator_state.h"
#include "loops/library.h"
#include "record/users_code.h"

namespace legato::loops {
namespace {

using guard::Load;

constexpr Py_ssize_t kLongestTuple = 32;

PyObject* state_reader() {
  static PyMethodDef definition = {
      "iterator_state",
      [](PyObject*, PyObject* iterator) { return for_python([&] { return interp::iterator_state(iterator); }); },
      METH_O, nullptr};
  static PyObject* const function = checked(PyCFunction_New(&definition, nullptr)).release();
  return function;
}

// It is made once, never changes, and keeps nothing of the user's alive.
bool is_fixed(PyObject* object) {
  if (PyType_Check(object)) return is_immutable(as_type(object));
  if (PyFunction_Check(object))
    return adapter::role_of(object) != adapter::Role::kUnknown || !library::name_of(object).empty();
  PyObject* const owner = PyCFunction_Check(object) ? PyCFunction_GET_SELF(object) : object;
  return owner == nullptr || (owner != object && PyModule_Check(owner)) || Py_IS_TYPE(object, &PyMethodDescr_Type) ||
         object == Py_None || object == Py_Ellipsis ||
         adapter::type_info(Py_TYPE(object)).sort == adapter::Sort::kFixed;
}

}  // namespace

bool is_inlined(PyObject* function) {
  if (!PyFunction_Check(function)) return false;
  const bytecode::Code& code = bytecode::code_of(PyFunction_GET_CODE(function));
  return code.rejection.empty() && !code.is_generator && record::is_users(code);
}

Outside::Outside(Emitter& emitter, interp::Frame& frame) : emitter_(emitter), steps_(emitter.made.entry.steps) {
  steps_.push_back({.load = Load::kRoot});
  examples_.push_back(Ref::borrow(&frame));
  test(field(0, interp::Frame::offset_of(bytecode::kCodeSlot)), guard::Test::kIs, as_object(frame.code->object));
}

guard::Source Outside::load(Load load, Source from, Py_ssize_t word, PyObject* key, Source operand) {
  const auto [place, is_new] = loads_.try_emplace({load, from, word, key, operand}, steps_.size());
  if (!is_new) return place->second;
  guard::Step step{.load = load, .from = from, .word = word, .key = Ref::borrow(key)};
  std::vector<PyObject*> operands;
  if (operand != guard::kNoSource) {
    step.operands.push_back(operand);
    operands.push_back(example(operand));
  }
  PyObject* value = nullptr;
  if (!guard::load_from(step, from != guard::kNoSource ? example(from) : nullptr, operands, value)) {
    PyErr_Clear();
    loads_.erase(place);
    throw Unsupported("a read from outside fails");
  }
  examples_.push_back(Ref::steal(value));
  steps_.push_back(std::move(step));
  return place->second;
}

// Each source is tested once, before anything is loaded from it.
void Outside::test(Source source, guard::Test test, PyObject* expected, uint64_t number) {
  if (steps_[source].test != guard::Test::kNone) {
    if (steps_[source].test == test) return;
    source = load(Load::kAgain, source, static_cast<int>(test));
  }
  steps_[source].test = test;
  steps_[source].expected = Ref::borrow(expected);
  steps_[source].number = number;
}

void Outside::test_type(Source source) {
  test(source, guard::Test::kType, weak_reference(as_object(Py_TYPE(example(source)))).get());
}

guard::Source Outside::apply(PyObject* function, Source operand) {
  return load(Load::kApply, load(Load::kConstant, guard::kNoSource, 0, function), 0, nullptr, operand);
}

const Value* Outside::resolve(const Value* value) {
  return value->kind == Kind::kUnread ? adopt(field(0, interp::Frame::offset_of(value->slot))) : value;
}

const Value* Outside::iterator_in(int32_t slot) { return adopt_iterator(field(0, interp::Frame::offset_of(slot)), 2); }

const Value* Outside::adopt(Source source) {
  const auto known = adopted_.find(source);
  return known != adopted_.end() ? known->second : adopted_[source] = take_apart(source);
}

const Value* Outside::input(Source source, const Pattern& pattern) {
  int32_t slot = emitter_.code.new_slots(pattern.word_count());
  emitter_.made.entry.inputs.push_back({source, pattern, slot});
  return emitter_.from_slots(pattern, slot, true);
}

Reg Outside::adopt_int(Source source, bool fixes_unit) {
  std::optional<Pattern> pattern = pattern_of(example(source), false);
  if (!pattern || !pattern->is_index()) throw Unsupported("a count is too large");
  const Py_ssize_t value = PyLong_AsSsize_t(example(source));
  if (fixes_unit && (value == 1 || value == -1)) pattern->words[0] = value;
  return input(source, *pattern)->leaves[0];
}

const Value* Outside::take_apart(Source source) {
  PyObject* const object = example(source);
  if (object == nullptr || is_fixed(object)) {
    test(source, object != nullptr ? guard::Test::kIs : guard::Test::kAbsent, object);
    return emitter_.constant(object);
  }
  if (const std::optional<Pattern> pattern = pattern_of(object, emitter_.options.fixes_small_sizes);
      pattern && pattern->is_numeric())
    return input(source, *pattern);
  if (PyUnicode_CheckExact(object) || adapter::elements.element_of(object)) {
    test(source, guard::Test::kEqual, object);
    return emitter_.constant(object);
  }
  test_type(source);
  if (PyList_CheckExact(object) || (PyTuple_CheckExact(object) && Py_SIZE(object) > kLongestTuple))
    return adopt_sequence(source);
  if (PySlice_Check(object) || PyTuple_CheckExact(object)) return adopt_tuple(source);
  if (PyMethod_Check(object) || PyCFunction_Check(object) || Py_IS_TYPE(object, as_type(LEGATO_HELPER("Compiled"))))
    return adopt_method(source);
  if (PyRange_Check(object)) {
    const auto read = [&](PyObject* name) { return apply(_PyType_Lookup(&PyRange_Type, name), source); };
    return emitter_.add({{Kind::kRange},
                         {adopt_int(read(LEGATO_NAME("start"))), adopt_int(read(LEGATO_NAME("stop"))),
                          adopt_int(read(LEGATO_NAME("step")), true)}});
  }
  Value value{{Kind::kOutside}};
  if (PyFunction_Check(object))
    test(field(source, offsetof(PyFunctionObject, func_code)), guard::Test::kIs, PyFunction_GET_CODE(object));
  value.object = object;
  value.source = source;
  return emitter_.add(std::move(value));
}

const Value* Outside::adopt_sequence(Source source) {
  PyObject* const object = example(source);
  const Form form{.kind = Kind::kSequence, .is_writable = PyList_CheckExact(object) != 0};
  const Value* const sequence = input(source, {form, {Pattern::kAny, Pattern::kAny}});
  if (Py_SIZE(object) > 0) emitter_.first_items[sequence->address()] = pattern_of(items_of(object)[0], false);
  return sequence;
}

const Value* Outside::adopt_tuple(Source source) {
  PyObject* const object = example(source);
  Value value{{PySlice_Check(object) ? Kind::kSlice : Kind::kTuple}};
  value.source = source;
  if (value.kind == Kind::kTuple) test(source, guard::Test::kLength, nullptr, Py_SIZE(object));
  for (Py_ssize_t i = 0; i < std::ssize(parts_of(object)); ++i) {
    const auto offset = static_cast<Py_ssize_t>(offsetof(PySliceObject, start) + i * sizeof(PyObject*));
    value.parts.push_back(adopt(value.kind == Kind::kTuple ? load(Load::kItem, source, i) : field(source, offset)));
  }
  return emitter_.add(std::move(value));
}

// A compiled function is taken for a method with no first argument.
const Value* Outside::adopt_method(Source source) {
  PyObject* const object = example(source);
  Value value{{Kind::kMethod}};
  value.source = source;
  if (PyMethod_Check(object)) {
    value.parts = {adopt(field(source, offsetof(PyMethodObject, im_func))),
                   adopt(field(source, offsetof(PyMethodObject, im_self)))};
  } else if (PyCFunction_Check(object)) {
    PyMethodDef* const method = reinterpret_cast<PyCFunctionObject*>(object)->m_ml;
    const Ref name = checked(PyUnicode_InternFromString(method->ml_name));
    PyObject* const descriptor = _PyType_Lookup(Py_TYPE(PyCFunction_GET_SELF(object)), name.get());
    require(descriptor != nullptr && Py_IS_TYPE(descriptor, &PyMethodDescr_Type) &&
                reinterpret_cast<PyMethodDescrObject*>(descriptor)->d_method == method,
            "a method of C code is unknown");
    const Source again = load(Load::kAgain, source, offsetof(PyCFunctionObject, m_ml));
    test(again, guard::Test::kWord, descriptor, reinterpret_cast<uintptr_t>(method));
    value.parts = {emitter_.constant(descriptor), adopt(field(source, offsetof(PyCFunctionObject, m_self)))};
  } else {
    value.parts = {adopt(apply(_PyType_Lookup(Py_TYPE(object), LEGATO_NAME("_target")), source))};
  }
  return emitter_.add(std::move(value));
}

// Only its owner and the guards may hold it, since an exit makes a new one in its place.
const Value* Outside::adopt_iterator(Source source, Py_ssize_t references) {
  constexpr Py_ssize_t kOfAnInnerOne = 3;
  const Source state = apply(state_reader(), source);
  require(example(state) != Py_None, "it iterates over something else than a range, an array, a list or a tuple");
  emitter_.made.entry.iterators.emplace_back(source, references);
  test_type(state);
  const auto item = [&](Source tuple, Py_ssize_t index) { return load(Load::kItem, tuple, index); };
  test(item(state, 0), guard::Test::kEqual, items_of(example(state))[0]);
  constexpr Kind kKinds[] = {Kind::kCounter, Kind::kCursor, Kind::kEnumerate, Kind::kZip};
  Value value{{kKinds[static_cast<int>(interp::walk_in(example(state)))]}};
  if (value.kind == Kind::kCounter) {
    value.leaves = {adopt_int(item(state, 1)), adopt_int(item(state, 2)), adopt_int(item(state, 3), true)};
  } else if (value.kind == Kind::kZip) {
    const Source all = item(state, 1);
    test(all, guard::Test::kLength, nullptr, Py_SIZE(example(all)));
    test(item(state, 2), guard::Test::kIs, items_of(example(state))[2]);
    value.is_strict = items_of(example(state))[2] == Py_True;
    for (Py_ssize_t i = 0; i < Py_SIZE(example(all)); ++i) value.parts.push_back(adopt_iterator(item(all, i), 2));
  } else {
    value.parts = {value.kind == Kind::kCursor ? adopt(item(state, 1)) : adopt_iterator(item(state, 1), kOfAnInnerOne)};
    value.leaves = {adopt_int(item(state, 2))};
  }
  return emitter_.add(std::move(value));
}

const Value* Outside::global(const Value& function, PyObject* name) {
  for (const size_t offset : {offsetof(PyFunctionObject, func_globals), offsetof(PyFunctionObject, func_builtins)}) {
    const Source names = field(function.source, static_cast<Py_ssize_t>(offset));
    require(PyDict_CheckExact(example(names)), "the globals are no plain dict");
    test_type(names);
    const Value* const value = adopt(load(Load::kDictItem, names, 0, name));
    if (value->kind != Kind::kNull) return value;
  }
  throw Unsupported("a name is not defined");
}

const Value* Outside::field(const Value& object, Py_ssize_t offset) { return adopt(field(object.source, offset)); }

const Value* Outside::attribute(const Value& object, PyObject* name) {
  PyTypeObject* const type = Py_TYPE(object.object);
  const auto look_up = [&](PyObject* key) {
    return load(Load::kLookup, field(object.source, offsetof(PyObject, ob_type)), 0, key);
  };
  require(type->tp_getattro == PyObject_GenericGetAttr || type == &PyModule_Type, "an attribute is read by a hook");
  const Source reader = look_up(LEGATO_NAME("__getattribute__"));
  test(reader, guard::Test::kIs, example(reader));
  const Source inherited = look_up(name);
  PyObject* const found = example(inherited);
  if (found != nullptr && Py_IS_TYPE(found, &PyMemberDescr_Type)) {
    test_type(inherited);
    return adopt(load(Load::kApply, inherited, 0, nullptr, object.source));
  }
  const Value* const fallback = adopt(inherited);
  const bool binds = found != nullptr && Py_TYPE(found)->tp_descr_get != nullptr;
  require(
      !binds || PyType_HasFeature(Py_TYPE(found), Py_TPFLAGS_METHOD_DESCRIPTOR) || fallback->kind == Kind::kConstant,
      "an attribute is computed");
  if (type->tp_dictoffset != 0) {
    const Value* const own = adopt(load(Load::kDictItem, load(Load::kDict, object.source, 0), 0, name));
    if (own->kind != Kind::kNull) return own;
  }
  require(found != nullptr, "an attribute is missing");
  return binds ? emitter_.pack(Kind::kMethod, {{fallback, &object}}) : fallback;
}

const Value* Outside::dict_item(const Value& dict, PyObject* key) {
  const Value* const item = adopt(load(Load::kDictItem, dict.source, 0, key));
  require(item->kind != Kind::kNull, "a key is missing");
  return item;
}

}  // namespace legato::loops

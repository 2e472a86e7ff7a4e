#include "loops/dispatch.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <map>

#include "adapter/registry.h"
#include "base/helpers.h"
#include "base/values.h"
#include "loops/array_functions.h"
#include "loops/elementwise.h"
#include "loops/indexing.h"
#include "loops/iterators.h"
#include "loops/library.h"
#include "loops/numbers.h"
#include "loops/products.h"
#include "loops/run.h"
#include "loops/sweeps.h"

namespace legato::loops {
namespace {

using enum Formula;

struct Operator {
  Formula formula;
  size_t operands;
  bool is_in_place;
};

const Operator* operator_for(PyObject* callee) {
  static const std::map<PyObject*, Operator> operators = [] {
    using Row = std::pair<const char*, Formula>;
    std::map<PyObject*, Operator> all;
    for (const auto& [name, formula] : {Row{"add", kAdd},
                                        {"sub", kSubtract},
                                        {"mul", kMultiply},
                                        {"truediv", kDivide},
                                        {"floordiv", kFloorDivide},
                                        {"mod", kRemainder},
                                        {"pow", kPower},
                                        {"matmul", kMatmul},
                                        {"lshift", kShiftLeft},
                                        {"rshift", kShiftRight},
                                        {"and_", kAnd},
                                        {"or_", kOr},
                                        {"xor", kXor}}) {
      const std::string stem(name, std::string_view(name).ends_with('_') ? std::strlen(name) - 1 : std::strlen(name));
      all[helper(name)] = {formula, 2, false};
      all[helper(("i" + stem).c_str())] = {formula, 2, true};
    }
    for (const auto& [name, formula] : {Row{"lt", kLess},
                                        {"le", kLessEqual},
                                        {"eq", kEqual},
                                        {"ne", kNotEqual},
                                        {"gt", kGreater},
                                        {"ge", kGreaterEqual}})
      all[helper(name)] = {formula, 2, false};
    for (const auto& [name, formula] :
         {Row{"neg", kNegative}, {"pos", kPositive}, {"invert", kInvert}, {"abs", kAbsolute}})
      all[helper(name)] = {formula, 1, false};
    all[helper("builtin_abs")] = {kAbsolute, 1, false};
    return all;
  }();
  const auto found = operators.find(callee);
  return found != operators.end() ? &found->second : nullptr;
}

// The name of a C function of that module. Otherwise nothing.
std::string_view name_in(const char* module, PyObject* callee) {
  PyObject* const owner = PyCFunction_Check(callee) ? PyCFunction_GET_SELF(callee) : nullptr;
  const PyModuleDef* const home = owner != nullptr && PyModule_Check(owner) ? PyModule_GetDef(owner) : nullptr;
  if (home == nullptr || std::string_view(home->m_name) != module) return {};
  return reinterpret_cast<PyCFunctionObject*>(callee)->m_ml->ml_name;
}

const Value* apply(Emitter& emitter, const Operator& op, Values args) {
  if (args.size() != op.operands || !std::ranges::all_of(args, &Value::is_numeric)) return nullptr;
  if (op.formula == kMatmul) return op.is_in_place ? nullptr : multiply_matrices(emitter, args);
  if (op.is_in_place && args[0]->has_axes())
    return apply_in_place(emitter, op.formula, *materialize(emitter, args[0]), args[1]);
  return are_pythons(args) ? apply_python_operator(emitter, op.formula, args)
                           : apply_operator(emitter, op.formula, args);
}

const Value* attribute_of(Emitter& emitter, Outside& outside, const Value* object, const Value& name) {
  require(name.kind == Kind::kConstant && PyUnicode_CheckExact(name.object), "an attribute's name varies");
  if (object->is_numeric()) return numeric_attribute(emitter, object, name.object);
  if (object->kind == Kind::kOutside) return outside.attribute(*object, name.object);
  if (object->is_list() && name.object == LEGATO_NAME("append"))
    return emitter.pack(Kind::kMethod, {{emitter.constant(LEGATO_HELPER("list_append")), object}});
  const bool is_function = object->kind == Kind::kConstant && adapter::elements.arity_of(object->object) != 0;
  PyObject* const found = is_function ? _PyType_Lookup(Py_TYPE(object->object), name.object) : nullptr;
  if (found == nullptr || !Py_IS_TYPE(found, &PyMethodDescr_Type)) return nullptr;
  return emitter.pack(Kind::kMethod, {{emitter.constant(found), object}});
}

const Value* pack(Emitter& emitter, Kind kind, Values items) {
  std::vector<const Value*> parts;
  for (const Value* item : items) {
    require(!item->is_iterator() && (item->kind != Kind::kDisplay || kind == Kind::kDisplay),
            "a list or an iterator is kept");
    parts.push_back(materialize(emitter, item));
  }
  if (kind == Kind::kSlice && parts.size() == 1) parts.insert(parts.begin(), emitter.none());
  if (kind == Kind::kSlice) parts.resize(3, emitter.none());
  return emitter.pack(kind, parts);
}

const Value* unpack(Emitter& emitter, const Value* sequence, Word count) {
  sequence = materialize(emitter, sequence);
  if (sequence->kind != Kind::kArray) return nullptr;
  emitter.exit_if(!equal(sequence->sizes()[0], emitter.code.integer(count)));
  std::vector<const Value*> items;
  for (Word i = 0; i < count; ++i) items.push_back(item_at(emitter, *sequence, emitter.code.integer(i)));
  return emitter.pack(Kind::kTuple, items);
}

const Value* truth(Emitter& emitter, const Value* value) {
  if (value->is(Py_None)) return emitter.constant(Py_False);
  if (value->kind == Kind::kTuple || value->kind == Kind::kSequence)
    return emitter.python_bool(emitter.code.is_nonzero(length_of(emitter, *value)));
  return make_python_number(emitter, kBool, {&value, 1});
}

// What the decoders have lowered instructions to.
const Value* call_intrinsic(Emitter& emitter, Outside& outside, PyObject* callee, Values args) {
  if (callee == LEGATO_HELPER("load_global")) return outside.global(*args[0], args[1]->object);
  if (callee == LEGATO_HELPER("closure_of")) return outside.field(*args[0], offsetof(PyFunctionObject, func_closure));
  if (callee == LEGATO_HELPER("load_cell") && args[0]->kind == Kind::kOutside) {
    const Value* const value = outside.field(*args[0], offsetof(PyCellObject, ob_ref));
    return value->kind != Kind::kNull ? value : nullptr;
  }
  if (callee == LEGATO_HELPER("tuple_of")) return pack(emitter, Kind::kTuple, args);
  if (callee == LEGATO_HELPER("list_of")) return pack(emitter, Kind::kDisplay, args);
  if (callee == LEGATO_HELPER("unpack")) return unpack(emitter, args[0], emitter.known_int(*args[1]).value_or(0));
  return nullptr;
}

const Value* call_on_one(Emitter& emitter, PyObject* callee, const Value* operand) {
  if (callee == LEGATO_HELPER("truth") || callee == as_object(&PyBool_Type)) return truth(emitter, operand);
  if (callee == LEGATO_HELPER("round")) return round_to_int(emitter, kRound, *operand);
  if (callee == LEGATO_HELPER("not_") && operand->kind == Kind::kNumber)
    return emitter.python_bool(!truth_of(emitter, item_of(*operand)));
  if (callee == LEGATO_HELPER("len")) {
    const Reg length = length_of(emitter, *materialize(emitter, operand));
    return length != kNoReg ? emitter.python_int(length) : nullptr;
  }
  const std::optional<Element> element = PyType_Check(callee) ? adapter::elements.element_of(callee) : std::nullopt;
  const bool converts = element && operand->kind == Kind::kNumber && can_convert(operand->element, *element);
  return converts ? cast(emitter, operand, *element) : nullptr;
}

const Value* call_on_two(Emitter& emitter, Outside& outside, PyObject* callee, const Value* first,
                         const Value* second) {
  if (callee == LEGATO_HELPER("getattr")) return attribute_of(emitter, outside, first, *second);
  if (callee == LEGATO_HELPER("getitem")) {
    const bool is_dict = first->kind == Kind::kOutside && PyDict_CheckExact(first->object);
    if (is_dict && second->kind == Kind::kConstant && PyUnicode_CheckExact(second->object))
      return outside.dict_item(*first, second->object);
    return get_item(emitter, first, second);
  }
  if (callee == LEGATO_HELPER("list_append") && first->is_list()) {
    append(emitter, *first, second);
    return emitter.none();
  }
  if ((callee == LEGATO_HELPER("is_") || callee == LEGATO_HELPER("is_not")) && second->is(Py_None)) {
    materialize(emitter, first);
    return emitter.constant(first->is(Py_None) == (callee == LEGATO_HELPER("is_")) ? Py_True : Py_False);
  }
  const auto is_text = [](const Value* value) {
    return value->kind == Kind::kConstant && PyUnicode_CheckExact(value->object);
  };
  if ((callee == LEGATO_HELPER("eq") || callee == LEGATO_HELPER("ne")) && is_text(first) && is_text(second))
    return emitter.constant(same_value(first->object, second->object) == (callee == LEGATO_HELPER("eq")) ? Py_True
                                                                                                         : Py_False);
  return nullptr;
}

const Value* call_known(Emitter& emitter, Outside& outside, const Call& call) {
  PyObject* const callee = call.callee->object;
  const Values args = call.args;
  if (call.keywords == nullptr) {
    const Value* result = call_intrinsic(emitter, outside, callee, args);
    if (result == nullptr && args.size() == 1) result = call_on_one(emitter, callee, args[0]);
    if (result == nullptr && args.size() == 2) result = call_on_two(emitter, outside, callee, args[0], args[1]);
    if (result != nullptr) return result;
    if (const Operator* op = operator_for(callee)) return apply(emitter, *op, args);
    if (callee == LEGATO_HELPER("setitem") && args.size() == 3)
      return set_item(emitter, *materialize(emitter, args[0]), args[1], args[2]) ? emitter.none() : nullptr;
    if (callee == as_object(&PySlice_Type) && !args.empty() && args.size() <= 3)
      return pack(emitter, Kind::kSlice, args);
    for (const auto& [type, element] :
         {std::pair(&PyLong_Type, kInt64), {&PyFloat_Type, kFloat64}, {&PyComplex_Type, kComplex}}) {
      if (callee == as_object(type)) return make_python_number(emitter, element, args);
    }
    if (const std::string_view name = name_in("math", callee); !name.empty()) return apply_math(emitter, name, args);
    if (!args.empty() && std::ssize(args) == adapter::elements.arity_of(callee))
      return apply_function(emitter, callee, args);
  }
  const std::string_view name = library::name_of(callee);
  return name.empty() ? call_iterator_function(emitter, call) : call_array_function(emitter, name, call);
}

// A method of the array library's generators, or of the standard library's.
bool draws_numbers(const Call& call) {
  PyObject* const callee = call.callee->object;
  if (call.args.empty() || call.args[0]->kind != Kind::kOutside || callee == nullptr) return false;
  PyTypeObject* const type = Py_TYPE(call.args[0]->object);
  if (as_object(type) == LEGATO_HELPER("Random"))
    return Py_IS_TYPE(callee, &PyMethodDescr_Type) ||
           (PyFunction_Check(callee) && !is_inlined(callee) && name_of(callee).starts_with("Random."));
  const adapter::TypeInfo info = adapter::type_info(type);
  return info.sort == adapter::Sort::kHandle && info.adapter->loop_functions &&
         adapter::role_of(callee) == adapter::Role::kRandom;
}

// None of the user's code can run because of it.
bool is_plain(const Value* value) {
  if (value->kind == Kind::kConstant) {
    return is_atom(value->object) || value->object == Py_Ellipsis || PyType_Check(value->object) ||
           adapter::elements.arity_of(value->object) != 0;
  }
  if (value->kind == Kind::kTuple || value->kind == Kind::kDisplay || value->kind == Kind::kSlice)
    return std::ranges::all_of(value->parts, is_plain);
  return value->is_numeric() || value->kind == Kind::kRange;
}

bool is_harmless(const Call& call) {
  if (call.callee->kind != Kind::kConstant) return false;
  PyObject* const callee = call.callee->object;
  if (operator_for(callee) != nullptr || !name_in("math", callee).empty() || !name_in("cmath", callee).empty() ||
      checked_status(PySet_Contains(LEGATO_HELPER("PURE_ON_NUMBERS"), callee)) == 1 ||
      !library::name_of(callee).empty())
    return true;
  if (callee == LEGATO_HELPER("setitem")) return !call.args.empty() && call.args[0]->has_axes();
  const adapter::Role role = adapter::role_of(callee);
  return (role == adapter::Role::kOp || role == adapter::Role::kRandom) && adapter::owner_of(callee)->loop_functions;
}

// The snapshot is taken just before the call, so that the machine can finish the instruction with its outcome.
const Value* call_through_api(Emitter& emitter, const Call& call) {
  codegen::Builder& code = emitter.code;
  const bool draws = draws_numbers(call);
  if (!(draws || is_harmless(call)) || !std::ranges::all_of(Values(call.args).subspan(draws ? 1 : 0), is_plain)) {
    const bool has_name = call.callee->kind == Kind::kConstant || call.callee->kind == Kind::kOutside;
    throw Unsupported((has_name ? name_of(call.callee->object) + "()" : "a call") + " has no code for these operands");
  }
  const Pattern pattern =
      call.callee->is(LEGATO_HELPER("setitem")) ? Pattern{{Kind::kConstant}} : emitter.result_pattern();
  materialize_stack(emitter);
  std::vector<const Value*> operands{call.callee};
  for (const Value* argument : call.args) operands.push_back(materialize(emitter, argument));
  emitter.take_snapshot();
  Regs arguments = emitter.live_owners();
  const CallSite& site = emitter.made.calls.emplace_back(
      CallSite{operands, call.keywords, emitter.path.snapshot, pattern, arguments.size()});
  arguments.insert(arguments.begin(), code.integer(std::bit_cast<Word>(&site)));
  for (const Value* operand : operands) {
    for_each_built(*operand, [&](const Value& part) {
      arguments.insert(arguments.end(), part.leaves.begin(), part.leaves.end());
    });
  }
  int32_t slot = 0;
  emitter.exit_if(equal(code.call(Run::call, arguments, pattern.word_count(), slot), code.integer(0)), Why::kAfterCall);
  emitter.has_effect = emitter.is_slow_turn = true;
  emitter.made.is_straight = false;
  return emitter.from_slots(pattern, slot, false);
}

}  // namespace

Condition compare_numbers(Emitter& emitter, PyObject* comparison, Values operands) {
  const Value* const result = apply(emitter, *operator_for(comparison), operands);
  if (result == nullptr) throw Unsupported("two numbers cannot be compared");
  return emitter.code.is_nonzero(result->leaves[0]);
}

const Value* dispatch(Emitter& emitter, Outside& outside, const Call& call) {
  const Value* const result = call.callee->kind == Kind::kConstant ? call_known(emitter, outside, call) : nullptr;
  return result != nullptr ? result : call_through_api(emitter, call);
}

}  // namespace legato::loops

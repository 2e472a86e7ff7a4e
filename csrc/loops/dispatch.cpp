#include "loops/dispatch.h"

#include <algorithm>
#include <cstring>
#include <map>

#include "base/helpers.h"
#include "base/values.h"
#include "loops/api_calls.h"
#include "loops/array_functions.h"
#include "loops/elementwise.h"
#include "loops/indexing.h"
#include "loops/iterators.h"
#include "loops/library.h"
#include "loops/numbers.h"
#include "loops/products.h"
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
  const bool is_function = object->kind == Kind::kConstant && adapter::elements.arity_of(object->object) != 0;
  if (!is_function && !object->is_list()) return nullptr;
  PyObject* const found = _PyType_Lookup(is_function ? Py_TYPE(object->object) : &PyList_Type, name.object);
  if (found == nullptr || !Py_IS_TYPE(found, &PyMethodDescr_Type)) return nullptr;
  return emitter.pack(Kind::kMethod, {{emitter.constant(found), object}});
}

const Value* pack(Emitter& emitter, Kind kind, Values items) {
  std::vector<const Value*> parts;
  for (const Value* item : items) {
    parts.push_back(item->kind == Kind::kDisplay && kind == Kind::kDisplay ? item : kept(emitter, item));
  }
  if (kind == Kind::kSlice && parts.size() == 1) parts.insert(parts.begin(), emitter.none());
  if (kind == Kind::kSlice) parts.resize(3, emitter.none());
  return emitter.pack(kind, parts);
}

const Value* unpack(Emitter& emitter, const Value* sequence, Word count) {
  sequence = materialize(emitter, sequence);
  if (!sequence->has_owner()) return nullptr;
  emitter.exit_if(!equal(length_of(emitter, *sequence), emitter.code.integer(count)));
  std::vector<const Value*> items(count);
  for (Word i = 0; i < count; ++i) items[i] = item_at(emitter, *sequence, emitter.code.integer(i));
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
  if (callee == LEGATO_HELPER("sum") && operand->rank() == 1 && operand->element == kFloat64) {
    emitter.exit_if(equal(operand->sizes()[0], emitter.code.integer(0)));  // that sum is Python's zero
    return reduce(emitter, kAdd, *operand, 1, false);
  }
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
  if (callee == LEGATO_HELPER("divmod") && first->is_index() && second->is_index()) {
    const auto part = [&](Formula formula) { return apply(emitter, {formula, 2, false}, {{first, second}}); };
    const Value* const parts[] = {part(kFloorDivide), part(kRemainder)};
    return parts[0] != nullptr ? emitter.pack(Kind::kTuple, parts) : nullptr;
  }
  if (callee == LEGATO_HELPER("getattr")) return attribute_of(emitter, outside, first, *second);
  if (callee == LEGATO_HELPER("getitem")) {
    const bool is_dict = first->kind == Kind::kOutside && PyDict_CheckExact(first->object);
    if (is_dict && second->kind == Kind::kConstant && PyUnicode_CheckExact(second->object))
      return outside.dict_item(*first, second->object);
    return get_item(emitter, first, second);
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
    if (result == nullptr) result = call_list_method(emitter, callee, args);
    if (result != nullptr) return result;
    if (const Operator* op = operator_for(callee)) return apply(emitter, *op, args);
    if (callee == LEGATO_HELPER("setitem") && args.size() == 3)
      return set_item(emitter, *materialize(emitter, args[0]), args[1], args[2]) ? emitter.none() : nullptr;
    if (callee == as_object(&PySlice_Type) && !args.empty() && args.size() <= 3)
      return pack(emitter, Kind::kSlice, args);
    if (const std::optional<Element> element = element_of_python_type(callee); element && *element != kBool)
      return make_python_number(emitter, *element, args);
    if (const std::string_view name = name_in("math", callee); !name.empty()) return apply_math(emitter, name, args);
    if (!args.empty() && std::ssize(args) == adapter::elements.arity_of(callee))
      return apply_function(emitter, callee, args);
  }
  const std::string_view name = library::name_of(callee);
  return name.empty() ? call_iterator_function(emitter, call) : call_array_function(emitter, name, call);
}

}  // namespace

Condition compare_numbers(Emitter& emitter, PyObject* comparison, Values operands) {
  const Value* const result = apply(emitter, *operator_for(comparison), operands);
  if (result == nullptr) throw Unsupported("two numbers cannot be compared");
  return emitter.code.is_nonzero(result->leaves[0]);
}

const Value* dispatch(Emitter& emitter, Outside& outside, const Call& call) {
  const Value* const result = call.callee->kind == Kind::kConstant ? call_known(emitter, outside, call) : nullptr;
  return result != nullptr ? result : call_through_api(emitter, call, operator_for(call.callee->object) != nullptr);
}

}  // namespace legato::loops

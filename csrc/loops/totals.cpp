#include "loops/totals.h"

#include <algorithm>

#include "loops/elementwise.h"
#include "loops/sweeps.h"

namespace legato::loops {
namespace {

using enum Formula;

// A bit for each axis that is named, or zero if the argument is not a valid constant.
unsigned axes_in(const Emitter& emitter, const Value* argument, int rank) {
  if (argument == nullptr) return (1U << rank) - 1;
  unsigned axes = 0;
  for (const Value* one : argument->kind == Kind::kTuple ? Values(argument->parts) : Values(&argument, 1)) {
    const Word axis = emitter.known_int(*one).value_or(rank);
    const unsigned bit = axis >= -rank && axis < rank ? 1U << ((axis + rank) % rank) : 0;
    if (bit == 0 || (axes & bit) != 0) return 0;
    axes |= bit;
  }
  return axes;
}

const Value* mean_of(Emitter& emitter, const Value* sum, const Value& source, unsigned axes) {
  Reg count = emitter.code.integer(1);
  for (int axis = 0; axis < source.rank(); ++axis) {
    if ((axes >> axis & 1U) != 0) count = emitter.code.multiply(count, source.sizes()[axis]);
  }
  emitter.exit_if(equal(count, emitter.code.integer(0)));
  return apply_function(emitter, function_for(kDivide), {{sum, emitter.python_int(count)}});
}

const Value* total(Emitter& emitter, std::string_view name, const Call& call) {
  const auto bound = call.bind({"", "axis", "keepdims"});
  if (!bound || call.positional().size() > 2 || (*bound)[0] == nullptr) return nullptr;
  const Value& source = *(*bound)[0];
  const Value* const keeps = (*bound)[2];
  const Word keeps_axes = keeps != nullptr ? emitter.known_bool(*keeps).value_or(-1) : 0;
  const unsigned axes = source.has_axes() ? axes_in(emitter, (*bound)[1], source.rank()) : 0;
  if (axes == 0 || keeps_axes < 0 || !source.is_ordered || source.element == kComplex) return nullptr;
  const Formula formula = name == "max"   ? kMaximum
                          : name == "min" ? kMinimum
                          : name == "any" ? kOr
                          : name == "all" ? kAnd
                                          : kAdd;
  Element element = formula == kOr || formula == kAnd ? kBool : source.element;
  if (formula == kAdd && !element.is_inexact())
    element = name == "mean" ? kFloat64 : element.kind == Element::kUnsigned ? kUInt64 : kInt64;
  if (formula == kAdd && !can_sum(emitter, element, source.sizes(), axes)) return nullptr;
  const Value* const result = reduce(emitter, formula, *cast(emitter, &source, element), axes, keeps_axes != 0);
  return name == "mean" ? mean_of(emitter, result, source, axes) : result;
}

const Value* norm(Emitter& emitter, const Value* vector) {
  if (vector->rank() != 1 || vector->element.kind != Element::kFloat ||
      !can_sum(emitter, vector->element, vector->sizes(), 1))
    return nullptr;
  const Value* const sum =
      reduce(emitter, kAdd, *expression(emitter, kSquare, vector->element, {&vector, 1}), 1, false);
  return apply_function(emitter, function_for(kRoot), {&sum, 1});
}

}  // namespace

// One running sum in each lane loses too much of a long row of float32. A site that meets one leaves it to the library.
bool can_sum(Emitter& emitter, Element element, std::span<const Reg> sizes, unsigned axes) {
  constexpr Word kLongestSum = 1024;
  if (element != kFloat32) return element != kComplex;
  if (emitter.is_general()) return false;
  Reg count = emitter.code.integer(1);
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    if ((axes >> axis & 1U) != 0) count = emitter.code.multiply(count, sizes[axis]);
  }
  emitter.exit_if(less(emitter.code.integer(kLongestSum), count), Why::kTooSpecial);
  return true;
}

const Value* call_total(Emitter& emitter, std::string_view name, const Call& call) {
  for (const char* reducer : {"sum", "mean", "max", "min", "any", "all"}) {
    if (name == reducer) return total(emitter, name, call);
  }
  if (call.keywords != nullptr || call.args.size() != 1) return nullptr;
  const Value* const vector = call.args[0];
  if (name == "norm") return norm(emitter, vector);
  if (!name.starts_with("arg") || vector->rank() != 1 || vector->element == kComplex) return nullptr;
  return emitter.number(kInt64, false, find_extreme(emitter, name == "argmax" ? kMaximum : kMinimum, *vector));
}

}  // namespace legato::loops

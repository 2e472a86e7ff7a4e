#include "loops/totals.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <ranges>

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

Reg count_along(Emitter& emitter, std::span<const Reg> sizes, unsigned axes) {
  Reg count = emitter.code.integer(1);
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    if ((axes >> axis & 1U) != 0) count = emitter.code.multiply(count, sizes[axis]);
  }
  return count;
}

const Value* mean_of(Emitter& emitter, const Value* sum, const Value& source, unsigned axes) {
  const Reg count = count_along(emitter, source.sizes(), axes);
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

// `var` or `std`, of all elements.
const Value* spread(Emitter& emitter, bool takes_root, const Value* source) {
  if (!source->has_axes() || !source->is_ordered || source->element != kFloat64) return nullptr;
  source = materialize(emitter, source);
  const unsigned axes = axes_in(emitter, nullptr, source->rank());
  const auto mean = [&](const Value* one) {
    return mean_of(emitter, reduce(emitter, kAdd, *one, axes, false), *one, axes);
  };
  const Value* const offsets = expression(emitter, kSubtract, kFloat64, {{source, mean(source)}});
  const Value* const variance = mean(expression(emitter, kSquare, kFloat64, {&offsets, 1}));
  return takes_root ? apply_function(emitter, function_for(kRoot), {&variance, 1}) : variance;
}

// The arguments are a vector's address, size and stride, and a number. A NaN comes after every other float.
Word count_before(void* /*run*/, Word* words) noexcept {
  const auto wanted = std::bit_cast<double>(words[3]);
  const auto places = std::views::iota(Word{0}, words[1]);
  const auto is_before = [&](Word place) {
    const double item = *std::bit_cast<const double*>(words[0] + place * words[2]);
    return std::isless(item, wanted) || (std::isnan(wanted) && !std::isnan(item));
  };
  return std::ranges::partition_point(places, is_before) - places.begin();
}

const Value* search(Emitter& emitter, const Value& vector, const Value& number) {
  if (vector.kind != Kind::kArray || vector.rank() != 1 || vector.element != kFloat64 || number.kind != Kind::kNumber ||
      (number.element != kFloat64 && number.element != kInt64))
    return nullptr;
  emitter.path.read.push_back(vector.owner());
  const Reg arguments[] = {vector.address(), vector.sizes()[0], vector.strides()[0],
                           convert(emitter, number, kFloat64).real};
  int32_t unused = 0;
  return emitter.number(kInt64, false, emitter.code.call(count_before, arguments, 0, unused));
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
  emitter.exit_if(less(emitter.code.integer(kLongestSum), count_along(emitter, sizes, axes)), Why::kTooSpecial);
  return true;
}

const Value* call_total(Emitter& emitter, std::string_view name, const Call& call) {
  for (const char* reducer : {"sum", "mean", "max", "min", "any", "all"}) {
    if (name == reducer) return total(emitter, name, call);
  }
  if (call.keywords != nullptr || call.args.empty()) return nullptr;
  if (name == "searchsorted" && call.args.size() == 2) return search(emitter, *call.args[0], *call.args[1]);
  if (call.args.size() != 1) return nullptr;
  const Value* const vector = call.args[0];
  if (name == "var" || name == "std") return spread(emitter, name == "std", vector);
  if (name == "norm") return norm(emitter, vector);
  if (!name.starts_with("arg") || vector->rank() != 1 || vector->element == kComplex) return nullptr;
  return emitter.number(kInt64, false, find_extreme(emitter, name == "argmax" ? kMaximum : kMinimum, *vector));
}

}  // namespace legato::loops

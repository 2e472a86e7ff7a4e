#include "loops/elementwise.h"

#include <algorithm>
#include <bit>

#include "loops/library.h"
#include "loops/numbers.h"
#include "loops/run.h"
#include "loops/sweeps.h"
#include "lower/settings.h"

namespace legato::loops {
namespace {

using enum Formula;

bool is_number(const Value* value) { return value->kind == Kind::kNumber; }

const Value* number_of(Emitter& emitter, Element element, Item item) {
  return emitter.number(element, false, item.real, item.imaginary);
}

// A size of one that is only known at run time is not broadcast: the machine takes that case.
Regs broadcast(Emitter& emitter, Values operands) {
  Regs sizes;
  for (const Value* operand : operands) {
    const std::span<const Reg> own = operand->sizes();
    if (own.size() > sizes.size()) sizes.insert(sizes.begin(), own.size() - sizes.size(), emitter.code.integer(1));
    for (size_t axis = 0; axis < own.size(); ++axis) {
      Reg& size = sizes[sizes.size() - own.size() + axis];
      if (is_unit(emitter, own[axis])) continue;
      if (!is_unit(emitter, size)) emitter.exit_if(!equal(size, own[axis]));
      if (is_unit(emitter, size) || emitter.code.known(own[axis])) size = own[axis];
    }
  }
  return sizes;
}

const Value* inner_loop_on_numbers(Emitter& emitter, adapter::InnerLoop loop, std::vector<const Value*> operands,
                                   Element result) {
  codegen::Builder& code = emitter.code;
  const Reg zero = code.integer(0);
  operands.push_back(emitter.number(result, false, zero, zero));
  const Regs strides(operands.size(), zero);
  const int32_t slot = call_inner_loop(emitter, loop, {code.integer(1)}, strides, 0, operands);
  if (!result.is_inexact())
    return emitter.number(result, false, code.narrow(code.get(slot, Lane::kI64), lane_of(result)));
  if (result == kComplex)
    return emitter.number(result, false, code.get(slot, Lane::kF64), code.get(slot + 1, Lane::kF64));
  return emitter.number(result, false, code.get(slot, lane_of(result)));
}

// Until a site has shown otherwise, a whole array is taken to lie in row order with no gaps.
bool is_taken_for_dense(Emitter& emitter, const Value& operand, const Regs& sizes) {
  const auto spreads_alike = [&](Reg a, Reg b) { return is_unit(emitter, a) == is_unit(emitter, b); };
  if (!operand.is_whole || emitter.is_general() || !std::ranges::equal(operand.sizes(), sizes, spreads_alike))
    return false;
  const Regs dense = row_strides(emitter, operand.element, sizes);
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    if (!is_unit(emitter, sizes[axis])) emitter.exit_if(!equal(operand.strides()[axis], dense[axis]), Why::kTooSpecial);
  }
  return true;
}

// The loop goes along one axis, so an operand that has more is laid out in a row first.
const Value* inner_loop_on_arrays(Emitter& emitter, adapter::InnerLoop loop, bool needs_dense,
                                  std::vector<const Value*> operands, Element element) {
  codegen::Builder& code = emitter.code;
  const Regs sizes = broadcast(emitter, operands);
  limit_without_vectors(emitter, operands[0]->element, sizes);
  Regs strides;
  for (const Value*& operand : operands) {
    const bool is_row =
        !needs_dense && operand->kind == Kind::kArray && sizes.size() == 1 && !is_unit(emitter, operand->sizes()[0]);
    if (!is_row && !is_number(operand) && !is_taken_for_dense(emitter, *operand, sizes))
      operand = fill_new(emitter, *operand, sizes);
    strides.push_back(is_row ? operand->strides()[0] : code.integer(is_number(operand) ? 0 : operand->element.bytes));
  }
  const Value* const result = operands.emplace_back(allocate(emitter, element, sizes));
  strides.push_back(code.integer(element.bytes));
  call_inner_loop(emitter, loop, {count_elements(emitter, sizes)}, strides, 0, operands);
  return result;
}

// The library computes these one by one, and a region's kernels by vectors. Their operand must have no gaps.
std::optional<adapter::InnerLoop> faster_loop(std::string_view name, Element element) {
  if (element != kFloat64 || (name != "sin" && name != "cos")) return std::nullopt;
  const cpu::MapKernel kernel =
      lower::settings().kernels->map(name == "sin" ? tensor::Op::kSin : tensor::Op::kCos, tensor::DType::kFloat64, 0);
  const auto run = [](char** operands, const Py_ssize_t* sizes, const Py_ssize_t* /*strides*/, void* data) {
    reinterpret_cast<cpu::MapKernel>(data)(operands[1], operands[0], nullptr, nullptr, sizes[0]);
  };
  return adapter::InnerLoop{run, reinterpret_cast<void*>(kernel)};
}

const Value* apply(Emitter& emitter, PyObject* function, Values operands, Rules rules) {
  const auto is_numeric = [](const Value* operand) { return operand->is_numeric(); };
  if (!std::ranges::all_of(operands, is_numeric) || !are_ordered(operands)) return nullptr;
  const std::optional<std::vector<Element>> elements = library::resolve(function, operands);
  if (!elements) return nullptr;
  const Formula formula = formula_named(library::name_of(function));
  const Element element = elements->front();
  const bool is_scalar_product = rules == Rules::kScalars && formula == kMultiply;
  const bool has_formula =
      (can_compute(formula, element) || is_scalar_product) && (*elements)[operands.size() - 1] == element;
  const std::optional<adapter::InnerLoop> loop = adapter::elements.find_loop(function, *elements);
  if (!has_formula && !loop) return nullptr;
  std::vector<const Value*> parts;
  for (size_t i = 0; i < operands.size(); ++i) {
    if (!can_convert(operands[i]->element, (*elements)[i])) return nullptr;
    parts.push_back(cast(emitter, operands[i], (*elements)[i]));
  }
  if (!std::ranges::all_of(parts, is_number)) {
    if (has_formula) return expression(emitter, formula, elements->back(), parts);
    const std::optional<adapter::InnerLoop> faster = faster_loop(library::name_of(function), element);
    return inner_loop_on_arrays(emitter, faster ? *faster : *loop, faster.has_value(), parts, elements->back());
  }
  if (!has_formula) return inner_loop_on_numbers(emitter, *loop, parts, elements->back());
  const Item items[] = {item_of(*parts.front()), item_of(*parts.back())};
  return number_of(emitter, elements->back(), compute(emitter, formula, element, items, rules));
}

// The operators of the library's scalars have code of their own, which may round otherwise than its inner loops.
const Value* apply_to_scalars(Emitter& emitter, Formula formula, Values operands) {
  const Value& first = *operands.front();
  const Value& last = *operands.back();
  if (is_comparison(formula) && first.is_index() && last.is_index())
    return emitter.number(kBool, false,
                          emitter.code.truth(compare(emitter, formula, kInt64, first.leaves[0], last.leaves[0])));
  if (formula == kAbsolute && first.element == kComplex)
    return emitter.number(kFloat64, false, complex_magnitude(emitter, item_of(first), Rules::kScalars));
  const bool is_complex = first.element == kComplex || last.element == kComplex;
  if (is_complex && formula != kMultiply && !can_compute(formula, kComplex)) return nullptr;
  if (formula != kPower) return apply(emitter, function_for(formula), operands, Rules::kScalars);
  const std::optional<std::vector<Element>> elements = library::resolve(function_for(kPower), operands);
  if (!elements || (first.element == kBool && !first.is_python) || (last.element == kBool && !last.is_python))
    return nullptr;
  const Element element = elements->back();
  const Reg base = convert(emitter, first, element).real;
  const Reg exponent = convert(emitter, last, element).real;
  const Reg result = element.is_inexact() ? float_power(emitter, element, base, exponent, Rules::kScalars)
                                          : integer_power(emitter, element, base, exponent, Rules::kArrays);
  return result != kNoReg ? emitter.number(element, false, result) : nullptr;
}

// The operator takes another function for a few exponents. The library's releases differ about those of other types.
const Value* raise_array(Emitter& emitter, Values operands) {
  const Value& base = *operands[0];
  const Value& exponent = *operands[1];
  if (!base.has_axes() || !is_number(&exponent)) return apply(emitter, function_for(kPower), operands, Rules::kArrays);
  const std::optional<Word> bits = exponent.is_python ? emitter.code.known(exponent.leaves[0]) : std::nullopt;
  if (!bits || base.element == kBool || exponent.element == kComplex) return nullptr;
  const double value = exponent.element == kFloat64 ? std::bit_cast<double>(*bits) : static_cast<double>(*bits);
  const Formula formula = value == 2 ? kSquare : value == 0.5 ? kRoot : value == -1 ? kReciprocal : kPower;
  if (formula == kPower)
    return value != 0 && value != 1 ? apply(emitter, function_for(kPower), operands, Rules::kArrays) : nullptr;
  const bool is_same = base.element.kind == Element::kFloat || (formula == kSquare && exponent.element == kInt64);
  return is_same ? apply(emitter, function_for(formula), operands.first(1), Rules::kArrays) : nullptr;
}

// Between two vectors the library copies element by element, with no temporary. So where they overlap and have
// different strides, what it has written shows in what it reads later.
void refuse_crossing(Emitter& emitter, const Value& target, const Value& source) {
  codegen::Builder& code = emitter.code;
  const Condition differ = !equal(target.strides()[0], source.strides()[0]);
  if (code.decide(differ) == false || is_unit(emitter, source.sizes()[0])) return;
  const auto ends = [&](const Value& vector) {
    const Reg first = vector.address();
    const Reg last = code.add(first, code.multiply(code.add(vector.sizes()[0], code.integer(-1)), vector.strides()[0]));
    const Condition goes_back = less(vector.strides()[0], code.integer(0));
    return std::pair(code.select(goes_back, last, first),
                     code.add(code.select(goes_back, first, last), code.integer(vector.element.bytes)));
  };
  const auto [low, high] = ends(target);
  const auto [other_low, other_high] = ends(source);
  const Reg same_way = code.compute(Op::kXor, target.strides()[0], source.strides()[0]);
  Reg all = code.truth(differ);
  for (const Condition& one : {less(low, other_high), less(other_low, high), !less(same_way, code.integer(0))})
    all = code.compute(Op::kAnd, all, code.truth(one));
  emitter.exit_if(code.is_nonzero(all));
}

}  // namespace

bool are_ordered(Values operands) {
  return std::ranges::all_of(operands,
                             [](const Value* operand) { return !operand->has_axes() || operand->is_ordered; });
}

const Value* cast(Emitter& emitter, const Value* value, Element element) {
  if (is_number(value)) return number_of(emitter, element, convert(emitter, *value, element));
  return value->element == element ? value : expression(emitter, kCast, element, {&value, 1});
}

const Value* expression(Emitter& emitter, Formula formula, Element element, Values parts) {
  Value value{{.kind = Kind::kExpression, .element = element, .is_ordered = true},
              broadcast(emitter, formula == kTake ? parts.last(1) : parts),
              {parts.begin(), parts.end()}};
  value.formula = formula;
  return emitter.add(std::move(value));
}

const Value* apply_function(Emitter& emitter, PyObject* function, Values operands) {
  return apply(emitter, function, operands, Rules::kArrays);
}

const Value* apply_operator(Emitter& emitter, Formula formula, Values operands) {
  if (std::ranges::all_of(operands, is_number)) return apply_to_scalars(emitter, formula, operands);
  return formula == kPower ? raise_array(emitter, operands) : apply_function(emitter, function_for(formula), operands);
}

const Value* apply_in_place(Emitter& emitter, Formula formula, const Value& target, const Value* operand) {
  if (!target.is_writable || !operand->is_numeric() || operand->rank() > target.rank()) return nullptr;
  materialize_stack(emitter, operand);
  const Value* const result = apply_operator(emitter, formula, {{&target, operand}});
  const bool fits = result != nullptr && (result->element.kind == target.element.kind ||
                                          (result->element == kBool && target.element.is_inexact()));
  return fits && store_all(emitter, target, result) ? &target : nullptr;
}

const Value* where(Emitter& emitter, Values operands) {
  if (operands.size() != 3 || !operands[0]->has_axes() || !operands[1]->is_numeric() || !operands[2]->is_numeric() ||
      !are_ordered(operands))
    return nullptr;
  const std::optional<std::vector<Element>> elements = library::resolve(function_for(kMaximum), operands.subspan(1));
  if (!elements) return nullptr;
  const Element element = elements->back();
  const Value* const then = cast(emitter, operands[1], element);
  return expression(emitter, kWhere, element, {{operands[0], then, cast(emitter, operands[2], element)}});
}

bool store_all(Emitter& emitter, const Value& target, const Value* source) {
  if (!target.is_writable || !source->is_numeric() || source->rank() > target.rank() ||
      !can_convert(source->element, target.element))
    return false;
  if (source->kind == Kind::kArray && source->element == target.element && source->leaves == target.leaves) return true;
  for (int axis = 0; axis < source->rank(); ++axis) {
    const Reg size = source->sizes()[axis];
    if (!is_unit(emitter, size)) emitter.exit_if(!equal(target.sizes()[target.rank() - source->rank() + axis], size));
  }
  if (source->kind == Kind::kArray && target.rank() == 1) refuse_crossing(emitter, target, *source);
  assign(emitter, target, *cast(emitter, source, target.element));
  return true;
}

// An inner loop may clear the flags, so those from before it are looked at first.
int32_t call_inner_loop(Emitter& emitter, adapter::InnerLoop loop, const Regs& sizes, const Regs& strides,
                        unsigned errors, Values operands) {
  codegen::Builder& code = emitter.code;
  InnerLoopSite& site = emitter.made.inner_loops.emplace_back(
      InnerLoopSite{loop, static_cast<int>(sizes.size()), static_cast<int>(strides.size()),
                    static_cast<int>(operands.size()), static_cast<int>(errors | emitter.options.flags),
                    operands.size() == 2 && is_number(operands[1]) && operands[1]->element == kFloat64, 0});
  Regs arguments{code.integer(std::bit_cast<Word>(&site))};
  arguments.insert(arguments.end(), sizes.begin(), sizes.end());
  arguments.insert(arguments.end(), strides.begin(), strides.end());
  for (size_t i = 0; i < operands.size(); ++i) {
    const Value& operand = *operands[i];
    site.numbers |= is_number(&operand) ? 1U << i : 0;
    arguments.push_back(is_number(&operand) ? operand.leaves[0] : operand.address());
    arguments.push_back(is_number(&operand) && operand.element == kComplex ? operand.leaves[1] : code.integer(0));
    if (!is_number(&operand)) emitter.path.read.push_back(operand.owner());
  }
  if (!is_number(operands.back())) emitter.is_slow_turn = emitter.made.calls_kernels = true;
  emitter.check_flags();
  int32_t end = 0;
  emitter.exit_if(equal(code.call(Run::call_inner_loop, arguments, 0, end), code.integer(0)));
  return end - 2;
}

}  // namespace legato::loops

#include "loops/numbers.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "compat/objects.h"

namespace legato::loops {
namespace {

using codegen::PureFunction;
using enum Formula;

double power(double x, double y) { return std::pow(x, y); }

// The C library's `pow` is off by at most 0.54 units of the last place. So it gives the rounded product, unless the
// exact square lies almost halfway between two floats.
double square(double x, double two) {
  if (!std::isless(std::abs(x), 0x1p400) || !std::isgreater(std::abs(x), 0x1p-400)) return std::pow(x, two);
  const double product = x * x;
  const double binade = std::bit_cast<double>(std::bit_cast<uint64_t>(product) & 0x7FF0'0000'0000'0000U);
  const bool is_sure = product != binade && std::abs(std::fma(x, x, -product)) < binade * (0.45 * 0x1p-52);
  return is_sure ? product : std::pow(x, two);
}

// The sign of a remainder is the divisor's.
double remainder_of(double x, double y) {
  const double rest = std::fmod(x, y);
  return rest == 0 ? std::copysign(0.0, y) : std::signbit(rest) != std::signbit(y) ? rest + y : rest;
}

constexpr std::pair<std::string_view, PureFunction> kUnaryMath[] = {
    {"exp", [](double x, double) { return std::exp(x); }},
    {"log", [](double x, double) { return std::log(x); }},
    {"log2", [](double x, double) { return std::log2(x); }},
    {"log10", [](double x, double) { return std::log10(x); }},
    {"expm1", [](double x, double) { return std::expm1(x); }},
    {"log1p", [](double x, double) { return std::log1p(x); }},
    {"sin", [](double x, double) { return std::sin(x); }},
    {"cos", [](double x, double) { return std::cos(x); }},
    {"tan", [](double x, double) { return std::tan(x); }},
    {"asin", [](double x, double) { return std::asin(x); }},
    {"acos", [](double x, double) { return std::acos(x); }},
    {"atan", [](double x, double) { return std::atan(x); }},
    {"sinh", [](double x, double) { return std::sinh(x); }},
    {"cosh", [](double x, double) { return std::cosh(x); }},
    {"tanh", [](double x, double) { return std::tanh(x); }},
    {"erfc", [](double x, double) { return std::erfc(x); }},
    {"erf", [](double x, double) { return std::erf(x); }},
};

Reg call_pure(Emitter& emitter, PureFunction function, Reg a, Reg b, Rules rules) {
  const auto address = std::bit_cast<Word>(function);
  if (rules == Rules::kPython) return emitter.code.compute(Op::kCallPure, a, b, address);
  return emitter.watch(emitter.code.compute_here(Op::kCallPure, a, b, address));
}

Condition is_finite(Emitter& emitter, Reg reg) {
  const Reg magnitude = compute(emitter, kAbsolute, kFloat64, {{{reg}}}, Rules::kPython).real;
  return compare(emitter, kLess, kFloat64, magnitude, emitter.code.real(Lane::kF64, HUGE_VAL));
}

// Wherever Python raises, or has a rule of its own, the C library's result is not finite.
const Value* finite_float(Emitter& emitter, Reg reg) {
  emitter.exit_if(!is_finite(emitter, reg));
  return emitter.number(kFloat64, true, reg);
}

// Python divides and compares integers exactly, as floats do only up to 53 bits.
Reg exact_float(Emitter& emitter, const Value& number) {
  constexpr Word kLargest = Word{1} << 53U;
  codegen::Builder& code = emitter.code;
  if (number.element == kInt64)
    emitter.exit_if(!below(code.add(number.leaves[0], code.integer(kLargest)), code.integer(2 * kLargest)));
  return convert(emitter, number, kFloat64).real;
}

const Value* on_integers(Emitter& emitter, Formula formula, Values operands) {
  const Item items[] = {item_of(*operands.front()), item_of(*operands.back())};
  const bool are_booleans = operands.front()->element == kBool && operands.back()->element == kBool;
  if (formula == kPower) {
    const Reg result = integer_power(emitter, kInt64, items[0].real, items[1].real, Rules::kPython);
    return result != kNoReg ? emitter.python_int(result) : nullptr;
  }
  // `~True` warns.
  if (!can_compute(formula, kInt64) || (formula == kInvert && are_booleans)) return nullptr;
  const bool is_boolean = is_comparison(formula) || (are_booleans && formula >= kAnd && formula <= kXor);
  return emitter.number(is_boolean ? kBool : kInt64, true,
                        compute(emitter, formula, kInt64, items, Rules::kPython).real);
}

const Value* on_floats(Emitter& emitter, Formula formula, Values operands, bool is_exact) {
  const auto real = [&](const Value* one) {
    return is_exact ? exact_float(emitter, *one) : convert(emitter, *one, kFloat64).real;
  };
  const Reg a = real(operands.front());
  const Reg b = real(operands.back());
  if (formula == kPower) return finite_float(emitter, float_power(emitter, kFloat64, a, b, Rules::kPython));
  if (formula == kDivide || formula == kRemainder) emitter.exit_if(!emitter.code.is_nonzero(b));
  if (formula == kRemainder) return finite_float(emitter, call_pure(emitter, remainder_of, a, b, Rules::kPython));
  if (!can_compute(formula, kFloat64)) return nullptr;
  return emitter.number(is_comparison(formula) ? kBool : kFloat64, true,
                        compute(emitter, formula, kFloat64, {{{a}, {b}}}, Rules::kPython).real);
}

const Value* on_complex(Emitter& emitter, Formula formula, Values operands) {
  const auto calculate = [&](Formula one, Element element, Item x, Item y) {
    return compute(emitter, one, element, {{x, y}}, Rules::kPython);
  };
  const Item a = convert(emitter, *operands.front(), kComplex);
  const Item b = convert(emitter, *operands.back(), kComplex);
  const bool first_is_real = compat::kMixesRealWithComplex && operands.front()->element != kComplex;
  const bool second_is_real = compat::kMixesRealWithComplex && operands.back()->element != kComplex;
  if (formula == kAbsolute) return finite_float(emitter, complex_magnitude(emitter, a, Rules::kPython));
  Item result{};
  if (formula == kPower && emitter.known_int(*operands.back()) == 2) {
    const Item one{emitter.code.real(Lane::kF64, 1), emitter.code.real(Lane::kF64, 0)};
    result = calculate(kMultiply, kComplex, one, calculate(kMultiply, kComplex, a, a));
  } else if (formula == kMultiply && (first_is_real || second_is_real)) {
    const Item factor{first_is_real ? a.real : b.real};
    result = {calculate(kMultiply, kFloat64, {a.real}, {b.real}).real,
              calculate(kMultiply, kFloat64, factor, {first_is_real ? b.imaginary : a.imaginary}).real};
  } else if (formula == kMultiply || can_compute(formula, kComplex)) {
    result = calculate(formula, kComplex, a, b);
    if (second_is_real) result.imaginary = a.imaginary;
    if (first_is_real)
      result.imaginary =
          calculate(formula == kAdd ? kPositive : kNegative, kFloat64, {b.imaginary}, {b.imaginary}).real;
  } else {
    return nullptr;
  }
  if (formula == kMultiply || formula == kPower)
    emitter.exit_if(!is_finite(emitter, emitter.code.compute(Op::kAdd, result.real, result.imaginary)));
  return emitter.number(kComplex, true, result.real, result.imaginary);
}

bool is_real_number(const Value* value) { return value->kind == Kind::kNumber && value->element != kComplex; }

}  // namespace

// The library's float of 8 bytes is also Python's, so a complex number on its left takes it.
bool are_pythons(Values operands) {
  const Value& first = *operands.front();
  const Value& last = *operands.back();
  return first.is_python &&
         (last.is_python || (first.element == kComplex && last.kind == Kind::kNumber && last.element == kFloat64));
}

const Value* apply_python_operator(Emitter& emitter, Formula formula, Values operands) {
  const Element::Kind kind = std::max(operands.front()->element.kind, operands.back()->element.kind);
  if (kind == Element::kComplex) return on_complex(emitter, formula, operands);
  if (kind == Element::kFloat) return on_floats(emitter, formula, operands, is_comparison(formula));
  return formula == kDivide ? on_floats(emitter, formula, operands, true) : on_integers(emitter, formula, operands);
}

std::optional<Element> element_of_python_type(PyObject* type) {
  for (const auto& [own, element] : {std::pair(&PyFloat_Type, kFloat64),
                                     {&PyLong_Type, kInt64},
                                     {&PyBool_Type, kBool},
                                     {&PyComplex_Type, kComplex}}) {
    if (type == as_object(own)) return element;
  }
  return std::nullopt;
}

const Value* make_python_number(Emitter& emitter, Element element, Values operands) {
  if (element == kBool && operands.size() == 1 && operands[0]->kind == Kind::kNumber)
    return emitter.python_bool(truth_of(emitter, item_of(*operands[0])));
  if (operands.size() != (element == kComplex ? 2 : 1) || !std::ranges::all_of(operands, is_real_number))
    return nullptr;
  const Element part = element == kComplex ? kFloat64 : element;
  return emitter.number(element, true, convert(emitter, *operands.front(), part).real,
                        convert(emitter, *operands.back(), part).real);
}

const Value* round_to_int(Emitter& emitter, Formula rounding, const Value& number) {
  if (number.kind == Kind::kNumber && number.is_python && number.element == kInt64) return &number;
  if (number.kind != Kind::kNumber || number.element != kFloat64) return nullptr;
  const Item rounded = compute(emitter, rounding, kFloat64, {{item_of(number)}}, Rules::kPython);
  return emitter.python_int(convert(emitter, rounded, kFloat64, kInt64, Rules::kPython).real);
}

const Value* apply_math(Emitter& emitter, std::string_view name, Values operands) {
  if (operands.empty() || !std::ranges::all_of(operands, is_real_number)) return nullptr;
  const auto real = [&](size_t i) { return convert(emitter, *operands[i], kFloat64).real; };
  if (operands.size() == 2 && name == "pow")
    return finite_float(emitter, float_power(emitter, kFloat64, real(0), real(1), Rules::kPython));
  if (operands.size() == 2 && name == "atan2") {
    const PureFunction angle = [](double y, double x) { return std::atan2(y, x); };
    return finite_float(emitter, call_pure(emitter, angle, real(0), real(1), Rules::kPython));
  }
  if (operands.size() == 2 && name == "copysign") {
    codegen::Builder& code = emitter.code;
    const Reg magnitude = compute(emitter, kAbsolute, kFloat64, {{{real(0)}}}, Rules::kPython).real;
    return emitter.number(
        kFloat64, true, code.compute(Op::kOr, magnitude, code.compute(Op::kAnd, real(1), code.real(Lane::kF64, -0.0))));
  }
  if (operands.size() != 1) return nullptr;
  const Formula formula = formula_named(name);
  if (formula == kFloor || formula == kCeiling || formula == kTruncate)
    return round_to_int(emitter, formula, *operands[0]);
  if (name == "isfinite") return emitter.python_bool(is_finite(emitter, real(0)));
  if (formula == kRoot) emitter.exit_if(compare(emitter, kLess, kFloat64, real(0), emitter.code.real(Lane::kF64, 0)));
  if (formula == kRoot || formula == kAbsolute || formula == kIsNan) {
    return emitter.number(formula == kIsNan ? kBool : kFloat64, true,
                          compute(emitter, formula, kFloat64, {{{real(0)}}}, Rules::kPython).real);
  }
  const auto* const found = std::ranges::find(kUnaryMath, name, &std::pair<std::string_view, PureFunction>::first);
  if (found == std::end(kUnaryMath)) return nullptr;
  return finite_float(emitter, call_pure(emitter, found->second, real(0), kNoReg, Rules::kPython));
}

Reg float_power(Emitter& emitter, Element element, Reg base, Reg exponent, Rules rules) {
  codegen::Builder& code = emitter.code;
  if (element == kFloat64)
    return call_pure(emitter, exponent == code.real(Lane::kF64, 2) ? square : power, base, exponent, rules);
  const PureFunction narrow = [](double x, double y) -> double {
    return std::pow(static_cast<float>(x), static_cast<float>(y));
  };
  return code.convert(
      call_pure(emitter, narrow, code.convert(base, Lane::kF64), code.convert(exponent, Lane::kF64), rules),
      Lane::kF32);
}

Reg complex_magnitude(Emitter& emitter, Item number, Rules rules) {
  return call_pure(emitter, [](double x, double y) { return std::hypot(x, y); }, number.real, number.imaginary, rules);
}

Reg integer_power(Emitter& emitter, Element element, Reg base, Reg exponent, Rules rules) {
  constexpr Word kLargestExponent = 8;
  const Word count = emitter.code.known(exponent).value_or(-1);
  if (count < 0 || count > kLargestExponent) return kNoReg;
  Item result{emitter.code.integer(1)};
  for (Word i = 0; i < count; ++i) result = compute(emitter, kMultiply, element, {{result, {base}}}, rules);
  return result.real;
}

}  // namespace legato::loops

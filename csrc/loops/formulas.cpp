#include "loops/formulas.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "cpu/float_flags.h"
#include "loops/library.h"

namespace legato::loops {
namespace {

using enum Formula;

constexpr std::pair<const char*, Formula> kNames[] = {
    {"add", kAdd},
    {"subtract", kSubtract},
    {"multiply", kMultiply},
    {"divide", kDivide},
    {"floor_divide", kFloorDivide},
    {"remainder", kRemainder},
    {"power", kPower},
    {"matmul", kMatmul},
    {"left_shift", kShiftLeft},
    {"right_shift", kShiftRight},
    {"bitwise_and", kAnd},
    {"bitwise_or", kOr},
    {"bitwise_xor", kXor},
    {"invert", kInvert},
    {"negative", kNegative},
    {"positive", kPositive},
    {"absolute", kAbsolute},
    {"fabs", kAbsolute},
    {"square", kSquare},
    {"sqrt", kRoot},
    {"reciprocal", kReciprocal},
    {"maximum", kMaximum},
    {"minimum", kMinimum},
    {"floor", kFloor},
    {"ceil", kCeiling},
    {"trunc", kTruncate},
    {"rint", kRound},
    {"isnan", kIsNan},
    {"logical_and", kLogicalAnd},
    {"logical_or", kLogicalOr},
    {"logical_not", kLogicalNot},
    {"less", kLess},
    {"less_equal", kLessEqual},
    {"equal", kEqual},
    {"not_equal", kNotEqual},
    {"greater", kGreater},
    {"greater_equal", kGreaterEqual},
};

constexpr Word kLeast = std::numeric_limits<Word>::min();

bool is_one_of(Formula formula, std::initializer_list<Formula> formulas) {
  return std::ranges::count(formulas, formula) > 0;
}

// One element or one vector, whichever its operands are.
class Calculator {
 public:
  Calculator(Emitter& emitter, Element element, Rules rules, Reg sample)
      : emitter_(emitter), code_(emitter.code), element_(element), rules_(rules), type_(code_.type_of(sample)) {}

  Reg on_floats(Formula formula, Reg a, Reg b) {
    const Word sign = type_.lane == Lane::kF64 ? kLeast : Word{1} << 31U;
    switch (formula) {
      case kAdd:
        return risky(Op::kAdd, a, b);
      case kSubtract:
        return risky(Op::kSubtract, a, b);
      case kMultiply:
      case kSquare:
        return risky(Op::kMultiply, a, formula == kSquare ? a : b);
      case kDivide:
        return risky(Op::kDivide, a, b);
      case kReciprocal:
        return risky(Op::kDivide, spread(code_.real(type_.lane, 1)), a);
      case kRoot:
        return risky(Op::kRoot, a, kNoReg);
      case kNegative:
        return with_sign(Op::kXor, a, sign);
      case kAbsolute:
        return with_sign(Op::kAnd, a, static_cast<Word>(static_cast<uint64_t>(sign) - 1));
      case kMaximum:
      case kMinimum:
        return code_.select({Test::kUnordered, a, a, type_}, a,
                            code_.compute(formula == kMaximum ? Op::kMaximum : Op::kMinimum, a, b));
      case kIsNan:
        return code_.truth({Test::kUnordered, a, a, type_});
      default:
        return code_.compute(Op::kRound, a, kNoReg, static_cast<Word>(rounding_for(formula)));
    }
  }

  Item on_complex(Formula formula, Item a, Item b) {
    if (formula != kMultiply) return {on_floats(formula, a.real, b.real), on_floats(formula, a.imaginary, b.imaginary)};
    const auto product = [&](Reg x, Reg y) { return risky(Op::kMultiply, x, y); };
    const Reg real = risky(Op::kSubtract, product(a.real, b.real), product(a.imaginary, b.imaginary));
    return {real, risky(Op::kAdd, product(a.real, b.imaginary), product(a.imaginary, b.real))};
  }

  Reg on_booleans(Formula formula, Reg a, Reg b) {
    if (formula == kInvert) return code_.truth(!code_.is_nonzero(a));
    if (formula == kAbsolute) return a;
    return code_.compute(formula == kXor                             ? Op::kXor
                         : is_one_of(formula, {kAdd, kOr, kMaximum}) ? Op::kOr
                                                                     : Op::kAnd,
                         a, b);
  }

  Reg on_integers(Formula formula, Reg a, Reg b) {
    switch (formula) {
      case kAdd:
        return arithmetic(Op::kAdd, a, b);
      case kSubtract:
        return arithmetic(Op::kSubtract, a, b);
      case kMultiply:
      case kSquare:
        return arithmetic(Op::kMultiply, a, formula == kSquare ? a : b);
      case kNegative:
        return arithmetic(Op::kSubtract, code_.integer(0), a);
      case kAbsolute:
        return element_.kind == Element::kUnsigned
                   ? a
                   : code_.select(less(a, code_.integer(0)), arithmetic(Op::kSubtract, code_.integer(0), a), a);
      case kAnd:
      case kOr:
      case kXor:
        return code_.compute(formula == kAnd ? Op::kAnd : formula == kOr ? Op::kOr : Op::kXor, a, b);
      case kInvert:
        return wrapped(code_.compute(Op::kXor, a, code_.integer(-1)));
      case kMaximum:
      case kMinimum:
        if (type_.is_wide) return code_.compute(formula == kMaximum ? Op::kMaximum : Op::kMinimum, a, b);
        return code_.select(compare(emitter_, formula == kMaximum ? kGreater : kLess, element_, a, b), a, b);
      case kShiftLeft:
      case kShiftRight:
        return shift(formula, a, b);
      default:
        return divide(formula, a, b);
    }
  }

 private:
  static codegen::Rounding rounding_for(Formula formula) {
    using enum codegen::Rounding;
    return formula == kFloor ? kDown : formula == kCeiling ? kUp : formula == kTruncate ? kToZero : kToEven;
  }

  Reg spread(Reg reg) { return type_.is_wide ? code_.broadcast(reg, type_.lane) : reg; }
  Reg wrapped(Reg reg) { return code_.narrow(reg, lane_of(element_)); }

  Reg with_sign(Op op, Reg a, Word mask) {
    const Reg result = code_.compute(op, a, spread(code_.constant(type_.lane, mask)));
    return emitter_.open_sweeps == 0 && std::ranges::count(emitter_.path.unchecked, a) > 0 ? emitter_.watch(result, {a})
                                                                                           : result;
  }

  // A divisor that is not finite may leave no trace in the result.
  Reg risky(Op op, Reg a, Reg b) {
    if (rules_ == Rules::kPython) return code_.compute(op, a, b);
    return emitter_.watch(code_.compute_here(op, a, b), {a, op != Op::kDivide ? b : kNoReg});
  }

  // Those of 64 bits without a sign are taken only while they have the same value with one.
  void require_signed(std::initializer_list<Reg> regs) {
    for (const Reg reg : regs) {
      if (element_ == kUInt64) emitter_.exit_if(less(reg, code_.integer(0)));
    }
  }

  Reg arithmetic(Op op, Reg a, Reg b) {
    if (type_.is_wide) return code_.compute(op, a, b);
    const bool warns = rules_ == Rules::kScalars && (emitter_.options.flags & cpu::kOverflow) != 0;
    if (!warns && rules_ != Rules::kPython) return wrapped(code_.compute(op, a, b));
    const Reg result = emitter_.compute_or_exit(op, a, b);
    require_signed({a, b, result});
    emitter_.exit_if(!equal(wrapped(result), result));
    return wrapped(result);
  }

  Reg shift(Formula formula, Reg a, Reg count) {
    emitter_.exit_if(!below(count, code_.integer(Word{8} * element_.bytes)));
    if (formula == kShiftRight)
      return code_.compute(element_ == kUInt64 ? Op::kShiftBitsRight : Op::kShiftRight, a, count);
    const Reg result = code_.compute(Op::kShiftLeft, a, count);
    if (rules_ == Rules::kPython) emitter_.exit_if(!equal(code_.compute(Op::kShiftRight, result, count), a));
    return wrapped(result);
  }

  // It rounds down, where the processor rounds toward zero.
  Reg divide(Formula formula, Reg a, Reg b) {
    const Reg zero = code_.integer(0);
    const Word divisor = code_.known(b).value_or(0);
    if (divisor > 0 && std::has_single_bit(static_cast<uint64_t>(divisor))) {
      return formula == kRemainder ? code_.compute(Op::kAnd, a, code_.integer(divisor - 1))
                                   : shift(kShiftRight, a, code_.integer(std::countr_zero(uint64_t(divisor))));
    }
    require_signed({a, b});
    emitter_.exit_if(equal(b, zero));
    const Reg least = code_.integer(kLeast >> (64 - 8 * element_.bytes));
    emitter_.exit_if(equal(code_.select(equal(b, code_.integer(-1)), a, zero), least));
    const Reg quotient = code_.compute_here(Op::kDivide, a, b);
    const Reg rest = code_.compute(Op::kSubtract, a, code_.compute(Op::kMultiply, quotient, b));
    const Reg signs = divisor > 0 ? rest : code_.select(equal(rest, zero), zero, code_.compute(Op::kXor, rest, b));
    const Reg is_off = code_.compute(Op::kShiftRight, signs, code_.integer(63));  // all ones or none
    return formula == kRemainder ? code_.add(rest, code_.compute(Op::kAnd, b, is_off)) : code_.add(quotient, is_off);
  }

  Emitter& emitter_;
  codegen::Builder& code_;
  Element element_;
  Rules rules_;
  codegen::Type type_;
};

Reg to_float(Emitter& emitter, Reg reg, Element from, Lane lane) {
  codegen::Builder& code = emitter.code;
  if (from == kUInt64) emitter.exit_if(less(reg, code.integer(0)));
  const std::optional<Word> bits = code.known(reg);
  const bool fits = bits && !std::isgreater(std::abs(std::bit_cast<double>(*bits)), std::numeric_limits<float>::max());
  if (from != kFloat64 || lane != Lane::kF32 || fits) return code.convert(reg, lane);
  return emitter.watch(code.convert(reg, lane, true), {reg});
}

Reg to_integer(Emitter& emitter, Reg reg, Element from, Element to, Rules rules) {
  codegen::Builder& code = emitter.code;
  if (from.is_inexact()) {
    reg = code.convert(reg, Lane::kI64);
    emitter.exit_if(equal(reg, code.integer(kLeast)));
  }
  const Reg narrowed = code.narrow(reg, lane_of(to));
  if (rules == Rules::kArrays && !from.is_inexact()) return narrowed;
  if ((from == kUInt64) != (to == kUInt64)) emitter.exit_if(less(reg, code.integer(0)));
  emitter.exit_if(!equal(narrowed, reg));
  return narrowed;
}

}  // namespace

Formula formula_named(std::string_view name) {
  const auto* const found = std::ranges::find_if(kNames, [&](const auto& row) { return row.first == name; });
  return found != std::end(kNames) ? found->second : kNone;
}

PyObject* function_for(Formula formula) {
  return library::function(std::ranges::find(kNames, formula, &std::pair<const char*, Formula>::second)->first);
}

bool can_compute(Formula formula, Element element) {
  if (element == kComplex) return is_one_of(formula, {kAdd, kSubtract, kNegative, kPositive});
  if (is_comparison(formula) ||
      is_one_of(formula, {kAdd, kMultiply, kAbsolute, kMaximum, kMinimum, kLogicalAnd, kLogicalOr, kLogicalNot}))
    return true;
  if (is_one_of(formula, {kSubtract, kNegative, kPositive, kSquare})) return element != kBool;
  if (is_one_of(formula, {kAnd, kOr, kXor, kInvert})) return !element.is_inexact();
  if (is_one_of(formula, {kFloorDivide, kRemainder, kShiftLeft, kShiftRight})) return element.is_integer();
  return element.is_inexact() &&
         is_one_of(formula, {kDivide, kRoot, kReciprocal, kFloor, kCeiling, kTruncate, kRound, kIsNan});
}

bool can_compute_vectors(Formula formula, Element element) {
  if (element.kind == Element::kFloat) return can_compute(formula, element) && formula < kIsNan;
  if (element.kind != Element::kSigned || element.bytes < 4) return false;
  return is_one_of(formula, {kAdd, kSubtract, kAnd, kOr, kXor, kPositive}) ||
         (element.bytes == 4 && is_one_of(formula, {kMultiply, kSquare, kMaximum, kMinimum}));
}

bool may_exit(Formula formula, Element element) {
  if (formula == kCast) return element.is_inexact() || element == kUInt64;
  return is_one_of(formula, {kFloorDivide, kRemainder, kShiftLeft, kShiftRight, kTake});
}

Condition compare(Emitter& emitter, Formula comparison, Element element, Reg a, Reg b) {
  const codegen::Type type = emitter.code.type_of(a);
  if (comparison == kEqual || comparison == kNotEqual) return {Test::kEqual, a, b, type, comparison == kNotEqual};
  if (comparison == kGreater || comparison == kGreaterEqual) std::swap(a, b);
  const bool is_strict = comparison == kLess || comparison == kGreater;
  if (element == kUInt64) return is_strict ? below(a, b) : !below(b, a);
  return {is_strict ? Test::kLess : Test::kLessEqual, a, b, type};
}

Condition truth_of(Emitter& emitter, Item item) {
  codegen::Builder& code = emitter.code;
  if (item.imaginary == kNoReg) return code.is_nonzero(item.real);
  return code.is_nonzero(
      code.compute(Op::kOr, code.truth(code.is_nonzero(item.real)), code.truth(code.is_nonzero(item.imaginary))));
}

Item compute(Emitter& emitter, Formula formula, Element element, std::span<const Item> operands, Rules rules) {
  codegen::Builder& code = emitter.code;
  const Item a = operands.front();
  const Item b = operands.back();
  if (formula == kPositive) return a;
  if (is_comparison(formula)) return {code.truth(compare(emitter, formula, element, a.real, b.real))};
  if (formula == kLogicalNot) return {code.truth(!truth_of(emitter, a))};
  if (formula == kLogicalAnd || formula == kLogicalOr) {
    return {code.compute(formula == kLogicalAnd ? Op::kAnd : Op::kOr, code.truth(truth_of(emitter, a)),
                         code.truth(truth_of(emitter, b)))};
  }
  Calculator calculator(emitter, element, rules, a.real);
  if (element == kComplex) return calculator.on_complex(formula, a, b);
  if (element.is_inexact()) return {calculator.on_floats(formula, a.real, b.real)};
  return {element == kBool ? calculator.on_booleans(formula, a.real, b.real)
                           : calculator.on_integers(formula, a.real, b.real)};
}

Item convert(Emitter& emitter, Item item, Element from, Element to, Rules rules) {
  if (from == to) return item;
  if (to == kBool) return {emitter.code.truth(truth_of(emitter, item))};
  if (to.is_integer()) return {to_integer(emitter, item.real, from, to, rules)};
  return {to_float(emitter, item.real, from, lane_of(to)), to == kComplex ? emitter.code.real(Lane::kF64, 0) : kNoReg};
}

// Python's int becomes a float of 8 bytes first.
Item convert(Emitter& emitter, const Value& number, Element to) {
  const bool takes_two_steps = number.is_python && number.element == kInt64 && to == kFloat32;
  const Element from = takes_two_steps ? kFloat64 : number.element;
  return convert(emitter, convert(emitter, item_of(number), number.element, from, Rules::kScalars), from, to,
                 Rules::kScalars);
}

}  // namespace legato::loops

#include "codegen/register_machine.h"

#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "cpu/float_flags.h"

namespace legato::codegen {
namespace {

template <class Number>
Number number_of(Word word) {
  if constexpr (std::is_same_v<Number, float>) {
    return std::bit_cast<float>(static_cast<uint32_t>(word));
  } else if constexpr (std::is_same_v<Number, double>) {
    return std::bit_cast<double>(word);
  } else {
    return static_cast<Number>(word);
  }
}

Word word_of(float number) { return std::bit_cast<uint32_t>(number); }
Word word_of(double number) { return std::bit_cast<Word>(number); }
Word word_of(std::integral auto number) { return static_cast<Word>(number); }

// Calls `visit` with a zero of the lane's type.
template <class Visit>
[[gnu::always_inline]] inline auto with_type(Lane lane, Visit visit) {
  switch (lane) {
    case Lane::kF64:
      return visit(double{});
    case Lane::kF32:
      return visit(float{});
    case Lane::kI32:
      return visit(int32_t{});
    case Lane::kU32:
      return visit(uint32_t{});
    case Lane::kI16:
      return visit(int16_t{});
    case Lane::kU16:
      return visit(uint16_t{});
    case Lane::kI8:
      return visit(int8_t{});
    case Lane::kU8:
      return visit(uint8_t{});
    case Lane::kI64:
      break;
  }
  return visit(int64_t{});
}

template <class Real>
Real rounded(Real x, Rounding rounding) {
  if (rounding == Rounding::kToEven) return std::nearbyint(x);
  return rounding == Rounding::kDown ? std::floor(x) : rounding == Rounding::kUp ? std::ceil(x) : std::trunc(x);
}

template <class Real>
[[gnu::always_inline]] inline Word evaluate_real(const Instruction& at, Real x, Real y) {
  switch (at.op) {
    case Op::kAdd:
      return word_of(x + y);
    case Op::kSubtract:
      return word_of(x - y);
    case Op::kMultiply:
      return word_of(x * y);
    case Op::kDivide:
      return word_of(x / y);
    case Op::kMinimum:
      return word_of(std::isless(x, y) ? x : y);
    case Op::kMaximum:
      return word_of(std::isgreater(x, y) ? x : y);
    case Op::kRoot:
      return word_of(std::sqrt(x));
    case Op::kRound:
      return word_of(rounded(x, static_cast<Rounding>(at.number)));
    default:
      return word_of(std::bit_cast<PureFunction>(at.number)(x, y));
  }
}

Word convert(Word word, Lane from, Lane to) {
  if (!is_float(from)) return to == Lane::kF64 ? word_of(static_cast<double>(word)) : word_of(static_cast<float>(word));
  const double x = from == Lane::kF64 ? number_of<double>(word) : number_of<float>(word);
  if (is_float(to)) return to == Lane::kF64 ? word_of(x) : word_of(static_cast<float>(x));
  return std::isless(std::abs(x), 0x1p63) ? static_cast<Word>(x) : std::numeric_limits<Word>::min();
}

[[gnu::always_inline]] inline Word evaluate_inline(const Instruction& at, Word a, Word b) {
  const auto x = static_cast<uint64_t>(a);
  const auto y = static_cast<uint64_t>(b);
  switch (at.op) {
    case Op::kMove:
      return a;
    case Op::kAnd:
      return word_of(x & y);
    case Op::kOr:
      return word_of(x | y);
    case Op::kXor:
      return word_of(x ^ y);
    case Op::kShiftLeft:
      return word_of(x << (y % 64));
    case Op::kShiftRight:
      return a >> (y % 64);
    case Op::kShiftBitsRight:
      return word_of(x >> (y % 64));
    case Op::kNarrow:
      return with_type(at.tested.lane, [&](auto zero) { return word_of(number_of<decltype(zero)>(a)); });
    case Op::kConvert:
      return convert(a, at.tested.lane, at.type.lane);
    default:
      break;
  }
  if (at.type.lane == Lane::kF64) return evaluate_real(at, number_of<double>(a), number_of<double>(b));
  if (at.type.lane == Lane::kF32) return evaluate_real(at, number_of<float>(a), number_of<float>(b));
  if (at.op == Op::kAdd) return word_of(x + y);
  if (at.op == Op::kSubtract) return word_of(x - y);
  if (at.op == Op::kMultiply) return word_of(x * y);
  // Constants are folded even behind an exit that is always taken.
  if (b == 0 || b == -1) return word_of(x * y);
  return a / b;
}

template <class Real>
bool passes(Test test, Real x, Real y) {
  if (test == Test::kEqual) return x == y;
  return test == Test::kLess        ? std::isless(x, y)
         : test == Test::kLessEqual ? std::islessequal(x, y)
                                    : std::isunordered(x, y);
}

[[gnu::always_inline]] inline bool holds_inline(const Condition& condition, Word a, Word b) {
  const Test test = condition.test;
  bool passed = false;
  if (condition.tested.lane == Lane::kF64) {
    passed = passes(test, number_of<double>(a), number_of<double>(b));
  } else if (condition.tested.lane == Lane::kF32) {
    passed = passes(test, number_of<float>(a), number_of<float>(b));
  } else if (test == Test::kBelow) {
    passed = static_cast<uint64_t>(a) < static_cast<uint64_t>(b);
  } else {
    passed = test == Test::kEqual ? a == b : test == Test::kLess ? a < b : a <= b;
  }
  return passed != condition.is_negated;
}

bool is_finite(Word word, Lane lane) {
  return lane == Lane::kF64 ? std::isfinite(number_of<double>(word)) : std::isfinite(number_of<float>(word));
}

bool is_asked_to_exit(const Word* slots) {
  const auto byte = [&](Slot slot) { return *std::bit_cast<const volatile uint8_t*>(slots[slot]); };
  return ((byte(kRequestSlot) | byte(kOtherRequestSlot)) & 1) != 0;
}

// True if it takes its exit.
[[gnu::always_inline]] inline bool execute(const Instruction& at, Word* slots, Word* registers) {
  const Word a = registers[at.a];
  const Word b = registers[at.b];
  Word& result = registers[at.result];
  const auto address = [&] { return std::bit_cast<char*>(a + b * at.target + at.number); };
  switch (at.op) {
    case Op::kGet:
      result = slots[at.number];
      return false;
    case Op::kPut:
      slots[at.number] = a;
      return false;
    case Op::kLoad:
      result = with_type(at.type.lane, [&](auto number) {
        std::memcpy(&number, address(), sizeof(number));
        return word_of(number);
      });
      return false;
    case Op::kStore:
      return with_type(at.type.lane, [&](auto zero) {
        const auto number = number_of<decltype(zero)>(registers[at.c]);
        std::memcpy(address(), &number, sizeof(number));
        return false;
      });
    case Op::kSelect:
      result = registers[holds_inline(at, a, b) ? at.c : at.d];
      return false;
    case Op::kAddOrExit:
      return __builtin_add_overflow(a, b, &result);
    case Op::kSubtractOrExit:
      return __builtin_sub_overflow(a, b, &result);
    case Op::kMultiplyOrExit:
      return __builtin_mul_overflow(a, b, &result);
    case Op::kExitIf:
      return holds_inline(at, a, b);
    case Op::kExitIfFlagged:
      return (at.a == kNoReg || !is_finite(a, at.type.lane)) && (cpu::float_errors() & at.number) != 0;
    case Op::kPoll:
      return (++slots[kTurnsSlot] & at.number) == 0 && is_asked_to_exit(slots);
    case Op::kCall:
      result = std::bit_cast<Helper>(at.number)(std::bit_cast<void*>(slots[kContextSlot]), slots + at.target);
      return false;
    default:
      result = evaluate_inline(at, a, b);
      return false;
  }
}

}  // namespace

Word evaluate(const Instruction& at, Word a, Word b) { return evaluate_inline(at, a, b); }

bool holds(const Condition& condition, Word a, Word b) { return holds_inline(condition, a, b); }

int32_t interpret(const Program& program, Word* slots, Word* registers) {
  for (const Block* block = program.blocks.data();;) {
    for (const Instruction& at : block->instructions) {
      if (execute(at, slots, registers)) return at.target;
    }
    const Condition& condition = block->condition;
    const bool is_taken =
        block->taken != kNone && holds_inline(condition, registers[condition.a], registers[condition.b]);
    if (!is_taken && block->next == kNone) return block->exit;
    block = &program.blocks[is_taken ? block->taken : block->next];
  }
}

}  // namespace legato::codegen

// The translation to x86-64.
#include <cstring>

#include "codegen/translation.h"
#include "codegen/x86_encoder.h"

namespace legato::codegen {
namespace {

using namespace x86;

// rax, rdx and the last two vector registers are scratch.
constexpr int kSlots = kRbx;
constexpr int kTurns = kR15;
constexpr int kScratch = 15;
constexpr int kOtherScratch = 14;
constexpr int kIntegers[] = {kRcx, kRsi, kRdi, kR8, kR9, kR10, kR11, kRbp, kR12, kR13, kR14};
constexpr int kFloats[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13};
constexpr int kPreserved[] = {kRbx, kRbp, kR12, kR13, kR14, kR15};

constexpr Vex kLoadVector{Vex::kNoPrefix, Vex::k0F, 0x10};
constexpr Vex kStoreVector{Vex::kNoPrefix, Vex::k0F, 0x11};
constexpr Vex kLoadDouble{Vex::kF2, Vex::k0F, 0x10};
constexpr Vex kStoreDouble{Vex::kF2, Vex::k0F, 0x11};
constexpr Vex kWordToVector{Vex::k66, Vex::k0F, 0x6E, true};
constexpr Vex kWordFromVector{Vex::k66, Vex::k0F, 0x7E, true};

// An instruction that comes in four forms: for one float or a vector, of either size.
Vex float_form(uint8_t opcode, Type type) {
  const bool is_double = type.lane == Lane::kF64;
  if (type.is_wide) return {is_double ? Vex::k66 : Vex::kNoPrefix, Vex::k0F, opcode};
  return {is_double ? Vex::kF2 : Vex::kF3, Vex::k0F, opcode};
}

Vex binary_form(Op op, Type type) {
  const bool is_real = is_float(type.lane);
  const bool is_long = type.lane == Lane::kI64;
  switch (op) {
    case Op::kAdd:
      return is_real ? float_form(0x58, type) : Vex{Vex::k66, Vex::k0F, is_long ? uint8_t{0xD4} : uint8_t{0xFE}};
    case Op::kSubtract:
      return is_real ? float_form(0x5C, type) : Vex{Vex::k66, Vex::k0F, is_long ? uint8_t{0xFB} : uint8_t{0xFA}};
    case Op::kMultiply:
      return is_real ? float_form(0x59, type) : Vex{Vex::k66, Vex::k0F38, 0x40};
    case Op::kMinimum:
      return is_real ? float_form(0x5D, type) : Vex{Vex::k66, Vex::k0F38, 0x39};
    case Op::kMaximum:
      return is_real ? float_form(0x5F, type) : Vex{Vex::k66, Vex::k0F38, 0x3D};
    case Op::kDivide:
      return float_form(0x5E, type);
    case Op::kAnd:
      return {Vex::kNoPrefix, Vex::k0F, 0x54};
    case Op::kOr:
      return {Vex::kNoPrefix, Vex::k0F, 0x56};
    default:
      return {Vex::kNoPrefix, Vex::k0F, 0x57};
  }
}

class Translator final : public Translation {
 public:
  explicit Translator(const Program& program) : Translation(program, {kIntegers, 4, kFloats}) {}

 private:
  static Operand slot(int64_t index) { return {kSlots, true, static_cast<int32_t>(8 * index)}; }

  Operand place(Reg reg) {
    return number_of(reg) != Allocation::kInMemory ? Operand{number_of(reg)} : slot(home_of(reg));
  }

  std::optional<int32_t> small_constant(Reg reg) const {
    const std::optional<Word> value = constant_in(reg);
    return value && *value == static_cast<int32_t>(*value) ? std::optional(static_cast<int32_t>(*value)) : std::nullopt;
  }

  void jump(Flag flag, Label label) {
    flag == kAlways ? out_.bytes({0xE9}) : out_.bytes({0x0F, 0x80 | flag});
    note_jump(label);
    out_.immediate(0, 4);
  }

  void patch(uint8_t* jump, ptrdiff_t distance) override {
    const auto from_its_end = static_cast<int32_t>(distance - 4);
    std::memcpy(jump, &from_its_end, 4);
  }

  void emit_transfer(Type type, int number, int32_t index, bool is_store) override {
    is_store ? copy(type, slot(index), {number}) : copy(type, {number}, slot(index));
  }

  // None of the moves changes the flags.
  void move(int to, const Operand& from) {
    if (!from.is(to)) out_.plain({0x8B}, to, from);
  }

  void copy(Type type, const Operand& to, Operand from) {
    if (!to.is_memory && from.is(to.base)) return;
    if (to.is_memory && from.is_memory) {
      const Operand scratch{type.is_integer() ? kRax : kScratch};
      load_into(type, scratch.base, from);
      from = scratch;
    }
    if (!to.is_memory) return load_into(type, to.base, from);
    if (type.is_integer()) return out_.plain({0x89}, from.base, to);
    out_.vex(type.is_wide ? kStoreVector : kStoreDouble, type.is_wide, from.base, 0, to);
  }

  void load_into(Type type, int to, const Operand& from) {
    if (type.is_integer()) return move(to, from);
    out_.vex(type.is_wide || !from.is_memory ? kLoadVector : kLoadDouble, type.is_wide, to, 0, from);
  }

  int in_register(Reg reg, int scratch) {
    const Operand at = place(reg);
    if (at.is_memory) load_into(type_of(reg), scratch, at);
    return at.is_memory ? scratch : at.base;
  }

  // Where to compute a result, so that `other` can still be read. `keep` then puts it in its place.
  int target_for(const Instruction& at, Reg other = kNoReg) {
    const Operand to = place(at.result);
    if (!to.is_memory && (other == kNoReg || !place(other).is(to.base))) return to.base;
    return type_of(at.result).is_integer() ? kRax : kScratch;
  }
  void keep(const Instruction& at, int reg) { copy(type_of(at.result), place(at.result), {reg}); }

  Operand address(const Instruction& at) {
    const int base = in_register(at.a, kRax);
    if (at.b == kNoReg) return {base, true, static_cast<int32_t>(at.number)};
    return {base, true, static_cast<int32_t>(at.number), in_register(at.b, kRdx), at.target};
  }

  void extend(Lane lane, int to, const Operand& from) {
    if (lane == Lane::kI64 || lane == Lane::kU32) return out_.plain({0x8B}, to, from, lane == Lane::kI64);
    if (lane == Lane::kI32) return out_.plain({0x63}, to, from);
    out_.plain({0x0F, (extends_sign(lane) ? 0xBE : 0xB6) + bytes_of(lane) - 1}, to, from);
  }

  void emit_load(const Instruction& at) {
    const int to = target_for(at);
    if (at.type.is_integer()) {
      extend(at.type.lane, to, address(at));
    } else {
      out_.vex(float_form(0x10, at.type), at.type.is_wide, to, 0, address(at));
    }
    keep(at, to);
  }

  void emit_store(const Instruction& at) {
    Operand to = address(at);
    if (!at.type.is_integer())
      return out_.vex(float_form(0x11, at.type), at.type.is_wide, in_register(at.c, kScratch), 0, to);
    if (to.index == kRdx && place(at.c).is_memory) {
      out_.plain({0x8D}, kRax, to);  // lea
      to = {kRax, true};
    }
    const int value = in_register(at.c, kRdx);
    const int size = bytes_of(at.type.lane);
    if (size == 2) out_.bytes({0x66});
    out_.plain({size == 1 ? 0x88 : 0x89}, value, to, size == 8);
  }

  // `digit` names one of the eight classic operations: add 0, or 1, and 4, sub 5, xor 6, cmp 7.
  void classic(int digit, int to, Reg source) {
    const std::optional<int32_t> value = small_constant(source);
    if (!value) return out_.plain({8 * digit + 3}, to, place(source));
    const bool is_byte = *value == static_cast<int8_t>(*value);
    out_.plain({is_byte ? 0x83 : 0x81}, digit, {to});
    out_.immediate(*value, is_byte ? 1 : 4);
  }

  void emit_arithmetic(const Instruction& at, std::optional<int> digit) {
    const int to = target_for(at, at.b);
    const std::optional<int32_t> value = small_constant(at.b);
    if (at.op == Op::kAdd && value && !place(at.a).is_memory) {
      out_.plain({0x8D}, to, {place(at.a).base, true, *value});  // lea
    } else if (!digit && value) {
      out_.plain({0x69}, to, place(at.a));  // imul
      out_.immediate(*value, 4);
    } else {
      move(to, place(at.a));
      digit ? classic(*digit, to, at.b) : out_.plain({0x0F, 0xAF}, to, place(at.b));
    }
    if (at.has_exit()) jump(kOverflow, exit_label(at.target));
    keep(at, to);
  }

  void emit_shift(const Instruction& at, Vex::Prefix prefix) {
    const int to = target_for(at);
    out_.vex({prefix, Vex::k0F38, 0xF7, true}, false, to, in_register(at.b, kRdx), place(at.a));
    keep(at, to);
  }

  void emit_on_integers(const Instruction& at) {
    switch (at.op) {
      case Op::kAdd:
      case Op::kAddOrExit:
        return emit_arithmetic(at, 0);
      case Op::kSubtract:
      case Op::kSubtractOrExit:
        return emit_arithmetic(at, 5);
      case Op::kOr:
        return emit_arithmetic(at, 1);
      case Op::kAnd:
        return emit_arithmetic(at, 4);
      case Op::kXor:
        return emit_arithmetic(at, 6);
      case Op::kShiftLeft:
        return emit_shift(at, Vex::k66);
      case Op::kShiftRight:
        return emit_shift(at, Vex::kF3);
      case Op::kShiftBitsRight:
        return emit_shift(at, Vex::kF2);
      case Op::kDivide:
        move(kRax, place(at.a));
        out_.bytes({0x48, 0x99});            // cqo
        out_.plain({0xF7}, 7, place(at.b));  // idiv
        return keep(at, kRax);
      default:
        return emit_arithmetic(at, std::nullopt);
    }
  }

  // An instruction on one float keeps the upper lanes of its first source, so that must not be a stale register.
  void emit_on_floats(const Instruction& at) {
    const bool is_wide = at.type.is_wide;
    const bool is_double = bytes_of(at.type.lane) == 8;
    const int to = target_for(at);
    const int a = in_register(at.a, kScratch);
    if (at.op == Op::kRoot) {
      out_.vex(float_form(0x51, at.type), is_wide, to, is_wide ? 0 : a, {a});
    } else if (at.op == Op::kRound) {
      const auto opcode = static_cast<uint8_t>(0x08 + (is_wide ? 0 : 2) + (is_double ? 1 : 0));
      out_.vex({Vex::k66, Vex::k0F3A, opcode}, is_wide, to, is_wide ? 0 : a, {a});
      out_.immediate(at.number | 8, 1);
    } else if (at.op == Op::kExchange) {
      const bool is_halves = at.number == 16;
      out_.vex({Vex::k66, Vex::k0F3A, is_halves ? uint8_t{0x06} : uint8_t{0x04}}, true, to, is_halves ? a : 0, {a});
      out_.immediate(is_halves ? 0x01 : at.number == 8 ? 0x4E : 0xB1, 1);
    } else {
      out_.vex(binary_form(at.op, at.type), is_wide, to, a, place(at.b));
    }
    keep(at, to);
  }

  void emit_conversion(const Instruction& at) {
    const int to = target_for(at);
    if (at.tested.is_integer()) {
      Vex op = float_form(0x2A, at.type);
      op.is_64 = true;
      out_.vex(binary_form(Op::kXor, at.type), false, kOtherScratch, kOtherScratch, {kOtherScratch});
      out_.vex(op, false, to, kOtherScratch, place(at.a));
    } else if (at.type.is_integer()) {
      Vex op = float_form(0x2C, at.tested);
      op.is_64 = true;
      out_.vex(op, false, to, 0, place(at.a));
    } else {
      const int a = in_register(at.a, kScratch);
      out_.vex(float_form(0x5A, at.tested), false, to, a, {a});
    }
    keep(at, to);
  }

  void emit_broadcast(const Instruction& at) {
    const int to = target_for(at);
    Operand from = place(at.a);
    if (!from.is_memory && type_of(at.a).is_integer()) {
      out_.vex(kWordToVector, false, kScratch, 0, from);
      from = {kScratch};
    }
    out_.vex({Vex::k66, Vex::k0F38, bytes_of(at.type.lane) == 8 ? uint8_t{0x19} : uint8_t{0x18}}, true, to, 0, from);
    keep(at, to);
  }

  void emit_first_lane(const Instruction& at) {
    const int from = in_register(at.a, kScratch);
    if (!at.type.is_integer()) return keep(at, from);
    out_.vex(kWordFromVector, false, from, 0, {kRax});
    extend(at.type.lane, kRax, {kRax});
    keep(at, kRax);
  }

  // Leaves ones in the lanes of `kScratch` that pass the test, whether or not the condition is negated.
  void compare_lanes(const Condition& condition) {
    constexpr int kPredicates[] = {0x00, 0x11, 0x12, 0x00, 0x03};
    out_.vex(float_form(0xC2, condition.tested), condition.tested.is_wide, kScratch, in_register(condition.a, kScratch),
             place(condition.b));
    out_.immediate(kPredicates[static_cast<int>(condition.test)], 1);
  }

  void compare_floats(Lane lane, int a, const Operand& b) {
    out_.vex({lane == Lane::kF64 ? Vex::k66 : Vex::kNoPrefix, Vex::k0F, 0x2E}, false, a, 0, b);  // ucomis
  }

  void test_bits(const Operand& operand, int64_t bits) {
    out_.plain({0xF7}, 0, operand, false);
    out_.immediate(bits, 4);
  }

  // Gives the flag that says whether the condition holds.
  Flag compare(const Condition& condition) {
    const auto test = static_cast<int>(condition.test);
    Flag flag = kNotEqual;
    if (condition.tested.is_integer()) {
      constexpr Flag kFlags[] = {kEqual, kLess, kLessEqual, kBelow};
      classic(7, in_register(condition.a, kRax), condition.b);
      flag = kFlags[test];
    } else if (condition.test == Test::kEqual) {
      compare_lanes(condition);
      out_.vex(kWordFromVector, false, kScratch, 0, {kRax});
      test_bits({kRax}, 1);
    } else {
      constexpr Flag kFlags[] = {kEqual, kAbove, kAboveEqual, kBelow, kParity};
      compare_floats(condition.tested.lane, in_register(condition.b, kScratch), place(condition.a));
      flag = kFlags[test];
    }
    return condition.is_negated ? negated(flag) : flag;
  }

  void emit_select(const Instruction& at) {
    if (at.type.is_integer()) {
      const Flag flag = compare(at);
      const int to = target_for(at, at.c);
      move(to, place(at.d));
      out_.plain({0x0F, 0x40 | flag}, to, place(at.c));  // cmov
      return keep(at, to);
    }
    if (at.tested == at.type) {
      compare_lanes(at);
    } else {
      const Flag flag = at.is_negated ? negated(compare(at)) : compare(at);
      out_.plain({0x0F, 0x90 | flag}, 0, {kRax}, false);  // set
      extend(Lane::kU8, kRax, {kRax});
      out_.plain({0xF7}, 3, {kRax});  // neg
      out_.vex(kWordToVector, false, kScratch, 0, {kRax});
    }
    const int to = target_for(at);
    const Vex blend{Vex::k66, Vex::k0F3A, at.type.lane == Lane::kF64 ? uint8_t{0x4B} : uint8_t{0x4A}};
    out_.vex(blend, at.type.is_wide, to, in_register(at.is_negated ? at.c : at.d, kOtherScratch),
             place(at.is_negated ? at.d : at.c));
    out_.immediate(kScratch << 4, 1);
    keep(at, to);
  }

  void emit_flag_check(const Instruction& at) {
    const auto check = [this, &at] {
      out_.vex({Vex::kNoPrefix, Vex::k0F, 0xAE}, false, 3, 0, slot(status_));  // stmxcsr
      test_bits(slot(status_), at.number);
      jump(kNotEqual, exit_label(at.target));
    };
    if (at.a == kNoReg) return check();
    // Its exponent alone is infinity's. Arithmetic on it would raise a flag of its own.
    const Operand infinity = slot(at.type.lane == Lane::kF64 ? double_infinity_ : float_infinity_);
    out_.vex(binary_form(Op::kAnd, at.type), false, kScratch, in_register(at.a, kScratch), infinity);
    compare_floats(at.type.lane, kScratch, infinity);
    seldom([&](Label away) { jump(kEqual, away); }, check);
  }

  void emit_poll(const Instruction& at) {
    const auto check = [this, &at] {
      for (const Slot request : {kRequestSlot, kOtherRequestSlot}) {
        move(kRax, slot(request));
        out_.plain({0xF6}, 0, {kRax, true}, false);  // test a byte
        out_.immediate(1, 1);
        jump(kNotEqual, exit_label(at.target));
      }
    };
    out_.plain({0xFF}, 0, {kTurns});  // inc
    if (at.number == 0) return check();
    test_bits({kTurns}, at.number);
    seldom([&](Label away) { jump(kEqual, away); }, check);
  }

  void clear_upper_halves() { out_.bytes({0xC5, 0xF8, 0x77}); }

  void emit_call(const Instruction& at) {
    if (at.op == Op::kCall) {
      move(kRdi, slot(kContextSlot));
      out_.plain({0x8D}, kRsi, slot(at.target));  // lea
    } else {
      copy(at.type, {kScratch}, place(at.b != kNoReg ? at.b : at.a));
      copy(at.type, {0}, place(at.a));
      copy(at.type, {1}, {kScratch});
    }
    clear_upper_halves();
    out_.plain({0xFF}, 2, slot(new_slots(1, at.number)), false);  // call
    keep(at, at.op == Op::kCall ? kRax : 0);
  }

  void emit(const Instruction& at) override {
    switch (at.op) {
      case Op::kMove:
        return copy(at.type, place(at.result), place(at.a));
      case Op::kGet:
        return copy(at.type, place(at.result), slot(at.number));
      case Op::kPut:
        return copy(at.type, slot(at.number), place(at.a));
      case Op::kLoad:
        return emit_load(at);
      case Op::kStore:
        return emit_store(at);
      case Op::kNarrow:
        extend(at.tested.lane, target_for(at), place(at.a));
        return keep(at, target_for(at));
      case Op::kConvert:
        return emit_conversion(at);
      case Op::kSelect:
        return emit_select(at);
      case Op::kBroadcast:
        return emit_broadcast(at);
      case Op::kFirstLane:
        return emit_first_lane(at);
      case Op::kExitIf:
        return jump(compare(at), exit_label(at.target));
      case Op::kExitIfFlagged:
        return emit_flag_check(at);
      case Op::kPoll:
        return emit_poll(at);
      case Op::kCall:
      case Op::kCallPure:
        return around_call([&] { emit_call(at); });
      default:
        return at.type.is_integer() ? emit_on_integers(at) : emit_on_floats(at);
    }
  }

  void emit_branch(const std::optional<Condition>& condition, Label label) override {
    jump(condition ? compare(*condition) : kAlways, label);
  }

  void emit_start() override {
    for (const int reg : kPreserved) out_.bytes({0x40 | reg >> 3, 0x50 | (reg & 7)});  // push
    out_.bytes({0x50});                                                                // and align the stack
    move(kSlots, {kRdi});
    move(kTurns, slot(kTurnsSlot));
  }

  void emit_exit_number(int32_t exit) override {
    out_.bytes({0xB8});  // mov eax
    out_.immediate(exit, 4);
  }

  void emit_end() override {
    copy({}, slot(kTurnsSlot), {kTurns});
    clear_upper_halves();
    out_.bytes({0x5A});  // pop rdx
    for (size_t i = std::size(kPreserved); i-- > 0;)
      out_.bytes({0x40 | kPreserved[i] >> 3, 0x58 | (kPreserved[i] & 7)});
    out_.bytes({0xC3});  // ret
  }

  Encoder out_{bytes()};
  const int32_t status_ = new_slots(1);
  const int32_t double_infinity_ = new_slots(1, 0x7FF0'0000'0000'0000);
  const int32_t float_infinity_ = new_slots(1, 0x7F80'0000);
};

}  // namespace

MachineCode translate_to_x86(const Program& program) { return Translator(program).run(); }

}  // namespace legato::codegen

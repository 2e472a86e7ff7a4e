// The translation to AArch64, with NEON.
#include <bit>
#include <cstring>
#include <limits>

#include "codegen/translation.h"
#include "tensor/unsupported.h"

namespace legato::codegen {
namespace {

// x14 to x17 and v28 to v31 are scratch. An operand that is not in a register is loaded into the one of its place.
constexpr int kSlots = 19;
constexpr int kTurns = 20;
constexpr int kAddress = 14;
constexpr int kZero = 31;
constexpr int kIntegerScratch[] = {15, 16, 17};
constexpr int kFloatScratch[] = {28, 29, 30};
constexpr int kMask = 31;
constexpr int kIntegers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 21, 22, 23, 24, 25, 26, 27, 28};
constexpr int kFloats[] = {0, 1, 2, 3, 4, 5, 6, 7, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27};

// Flipping the lowest bit negates one.
enum Flag : uint8_t { kEq = 0, kNe = 1, kLo = 3, kMi = 4, kVs = 6, kLs = 9, kLt = 11, kLe = 13, kAlways = 14 };

// Instructions, with their registers left at zero.
constexpr uint32_t kAdd = 0x8B000000;
constexpr uint32_t kSubtracts = 1U << 30U;  // these two change an addition
constexpr uint32_t kSetsFlags = 1U << 29U;
constexpr uint32_t kAddImmediate = 0x91000000;
constexpr uint32_t kOr = 0xAA000000;
constexpr uint32_t kTest = 0xEA000000;
constexpr uint32_t kMultiply = 0x9B007C00;
constexpr uint32_t kSelect = 0x9A800000;
constexpr uint32_t kSignedBits = 0x93400000;
constexpr uint32_t kUnsignedBits = 0xD3400000;
constexpr uint32_t kWordFromFloat = 0x9E660000;
constexpr uint32_t kCompareFloats = 0x1E202000;
constexpr uint32_t kVectorAnd = 0x4E201C00;
constexpr uint32_t kVectorOr = 0x4EA01C00;
constexpr uint32_t kVectorEqual = 0x4E20E400;

uint32_t size_bit(Lane lane) { return bytes_of(lane) == 8 ? 1U << 22U : 0; }

uint32_t float_form(const Instruction& at) {
  const auto either = [&](uint32_t one, uint32_t vector) {
    return (at.type.is_wide ? vector : one) | size_bit(at.type.lane);
  };
  constexpr uint32_t kRoundOne[] = {0x1E244000, 0x1E254000, 0x1E24C000, 0x1E25C000};
  constexpr uint32_t kRoundVector[] = {0x4E218800, 0x4E219800, 0x4EA18800, 0x4EA19800};
  switch (at.op) {
    case Op::kAdd:
      return either(0x1E202800, is_float(at.type.lane) ? 0x4E20D400 : 0x4EA08400);
    case Op::kSubtract:
      return either(0x1E203800, is_float(at.type.lane) ? 0x4EA0D400 : 0x6EA08400);
    case Op::kMultiply:
      return either(0x1E200800, is_float(at.type.lane) ? 0x6E20DC00 : 0x4EA09C00);
    case Op::kDivide:
      return either(0x1E201800, 0x6E20FC00);
    case Op::kRoot:
      return either(0x1E21C000, 0x6EA1F800);
    case Op::kRound:
      return either(kRoundOne[at.number], kRoundVector[at.number]);
    case Op::kMinimum:
      return 0x4EA06C00;
    case Op::kMaximum:
      return 0x4EA06400;
    case Op::kAnd:
      return kVectorAnd;
    case Op::kOr:
      return kVectorOr;
    default:
      return 0x6E201C00;
  }
}

class Translator final : public Translation {
 public:
  explicit Translator(const Program& program) : Translation(program, {kIntegers, 8, kFloats}) {}

 private:
  void put(uint32_t instruction, int to = 0, int first = 0, int second = 0) {
    const uint32_t word = instruction | to | first << 5U | second << 16U;
    for (int i = 0; i < 4; ++i) bytes().push_back(static_cast<uint8_t>(word >> (8 * i)));
  }

  // None of the moves changes the flags.
  void set(int to, Word value) {
    const uint32_t filler = value < 0 ? 0xFFFF : 0;
    put((value < 0 ? 0x92800000 : 0xD2800000) | ((value & 0xFFFF) ^ filler) << 5U, to);
    for (uint32_t part = 1; part < 4; ++part) {
      const auto bits = static_cast<uint32_t>(value >> (16 * part) & 0xFFFF);
      if (bits != filler) put(0xF2800000 | part << 21U | bits << 5U, to);
    }
  }

  void move(Type type, int to, int from) {
    if (to != from) put(type.is_integer() ? kOr : kVectorOr, to, type.is_integer() ? kZero : from, from);
  }

  // The bits that say what is loaded or stored.
  static uint32_t access_form(Type type, bool is_store) {
    if (type.is_wide) return 1U << 26U | (is_store ? 2U : 3U) << 22U;
    const uint32_t kind = is_store ? 0 : extends_sign(type.lane) ? 2 : 1;
    return std::countr_zero(static_cast<uint32_t>(bytes_of(type.lane))) << 30U | (is_float(type.lane) ? 1U << 26U : 0) |
           kind << 22U;
  }

  void access(Type type, bool is_store, int value, int base, Word offset, int scratch) {
    const Word size = type.is_wide ? 16 : bytes_of(type.lane);
    const uint32_t form = access_form(type, is_store);
    if (offset >= 0 && offset % size == 0 && offset / size < 4096)
      return put(0x39000000 | form | static_cast<uint32_t>(offset / size) << 10U, value, base);
    if (offset >= -256 && offset < 256) return put(0x38000000 | form | (offset & 0x1FF) << 12U, value, base);
    set(scratch, offset);
    put(0x38206800 | form, value, base, scratch);
  }

  void emit_transfer(Type type, int number, int32_t slot, bool is_store) override {
    const Type whole = type.is_wide ? type : Type{type.is_integer() ? Lane::kI64 : Lane::kF64};
    access(whole, is_store, number, kSlots, Word{8} * slot, kAddress);
  }

  int in_register(Reg reg, int place) {
    if (number_of(reg) != Allocation::kInMemory) return number_of(reg);
    const Type type = type_of(reg);
    const int scratch = (type.is_integer() ? kIntegerScratch : kFloatScratch)[place];
    const std::optional<Word> value = constant_in(reg);
    type.is_integer() && value ? set(scratch, *value) : emit_transfer(type, scratch, home_of(reg), false);
    return scratch;
  }

  // Where to compute a result. `keep` then puts it in its place.
  int target_for(const Instruction& at) {
    if (number_of(at.result) != Allocation::kInMemory) return number_of(at.result);
    return (type_of(at.result).is_integer() ? kIntegerScratch : kFloatScratch)[2];
  }
  void keep(const Instruction& at, int from) {
    if (number_of(at.result) != Allocation::kInMemory) return move(type_of(at.result), number_of(at.result), from);
    emit_transfer(type_of(at.result), from, home_of(at.result), true);
  }
  void compute(const Instruction& at, uint32_t instruction) {
    const int a = in_register(at.a, 0);
    put(instruction, target_for(at), a, at.b != kNoReg ? in_register(at.b, 1) : 0);
    keep(at, target_for(at));
  }

  void jump(Flag flag, Label label) {
    note_jump(label);
    put(flag == kAlways ? 0x14000000 : 0x54000000 | flag);
  }

  void patch(uint8_t* jump, ptrdiff_t distance) override {
    tensor::require(std::abs(distance) < ptrdiff_t{1} << 20U, "its code would be too long");
    uint32_t word = 0;
    std::memcpy(&word, jump, 4);
    const auto steps = static_cast<uint32_t>(distance / 4);
    word |= word == 0x14000000 ? steps & 0x3FFFFFFU : (steps & 0x7FFFFU) << 5U;
    std::memcpy(jump, &word, 4);
  }

  void emit_access(const Instruction& at) {
    const bool is_store = at.op == Op::kStore;
    const int value = is_store ? in_register(at.c, 2) : target_for(at);
    int base = in_register(at.a, 0);
    if (at.b != kNoReg) {
      put(kAdd | std::countr_zero(static_cast<uint32_t>(at.target)) << 10U, kIntegerScratch[0], base,
          in_register(at.b, 1));
      base = kIntegerScratch[0];
    }
    access(at.type, is_store, value, base, at.number, kAddress);
    if (!is_store) keep(at, value);
  }

  // `changes` turn it into a subtraction, or make it set the flags.
  void add(uint32_t changes, int to, Reg a, Reg b) {
    const int first = in_register(a, 0);
    const Word value = constant_in(b).value_or(std::numeric_limits<Word>::max());
    if (value >= 0 && value < 4096)
      return put(kAddImmediate | changes | static_cast<uint32_t>(value) << 10U, to, first);
    put(kAdd | changes, to, first, in_register(b, 1));
  }

  void emit_on_integers(const Instruction& at) {
    const int to = target_for(at);
    switch (at.op) {
      case Op::kAnd:
        return compute(at, 0x8A000000);
      case Op::kOr:
        return compute(at, kOr);
      case Op::kXor:
        return compute(at, 0xCA000000);
      case Op::kShiftLeft:
        return compute(at, 0x9AC02000);
      case Op::kShiftBitsRight:
        return compute(at, 0x9AC02400);
      case Op::kShiftRight:
        return compute(at, 0x9AC02800);
      case Op::kDivide:
        return compute(at, 0x9AC00C00);
      case Op::kMultiply:
        return compute(at, kMultiply);
      case Op::kMultiplyOrExit: {
        const int a = in_register(at.a, 0);
        const int b = in_register(at.b, 1);
        put(0x9B407C00, kAddress, a, b);  // the upper half must be the sign of the lower
        put(kMultiply, to, a, b);
        put(kAdd | kSubtracts | kSetsFlags | 2U << 22U | 63U << 10U, kZero, kAddress, to);
        jump(kNe, exit_label(at.target));
        break;
      }
      default:
        add((at.op == Op::kSubtract || at.op == Op::kSubtractOrExit ? kSubtracts : 0) |
                (at.has_exit() ? kSetsFlags : 0),
            to, at.a, at.b);
        if (at.has_exit()) jump(kVs, exit_label(at.target));
    }
    keep(at, to);
  }

  void emit_on_floats(const Instruction& at) {
    if (at.op == Op::kExchange) {
      const int a = in_register(at.a, 0);
      at.number == 8 ? put(0x6E004000, target_for(at), a, a) : put(0x4EA00800, target_for(at), a);
      return keep(at, target_for(at));
    }
    if (!is_float(at.type.lane) || (at.op != Op::kMinimum && at.op != Op::kMaximum)) return compute(at, float_form(at));
    Instruction choice = at;
    choice.test = Test::kLess;
    choice.tested = at.type;
    choice.c = at.a;
    choice.d = at.b;
    if (at.op == Op::kMaximum) std::swap(choice.a, choice.b);
    emit_select(choice);
  }

  void emit_conversion(const Instruction& at) {
    if (at.tested.is_integer()) return compute(at, 0x9E220000 | size_bit(at.type.lane));
    if (!at.type.is_integer()) return compute(at, at.type.lane == Lane::kF64 ? 0x1E22C000 : 0x1E624000);
    // The processor saturates, and gives zero for a NaN.
    const int a = in_register(at.a, 0);
    const uint32_t size = size_bit(at.tested.lane);
    put(0x9E380000 | size, kIntegerScratch[0], a);
    put(0x1E20C000 | size, kFloatScratch[0], a);  // its magnitude
    emit_transfer(at.tested, kFloatScratch[1], size != 0 ? double_limit_ : float_limit_, false);
    put(kCompareFloats | size, 0, kFloatScratch[0], kFloatScratch[1]);
    set(kIntegerScratch[1], std::numeric_limits<Word>::min());
    put(kSelect | kMi << 12U, target_for(at), kIntegerScratch[0], kIntegerScratch[1]);
    keep(at, target_for(at));
  }

  // Gives the flag that says whether the condition holds.
  Flag compare(const Condition& condition) {
    constexpr Flag kOfIntegers[] = {kEq, kLt, kLe, kLo, kAlways};
    constexpr Flag kOfFloats[] = {kEq, kMi, kLs, kAlways, kVs};
    const bool is_integer = condition.tested.is_integer();
    if (is_integer) {
      add(kSubtracts | kSetsFlags, kZero, condition.a, condition.b);
    } else {
      const int a = in_register(condition.a, 0);
      put(kCompareFloats | size_bit(condition.tested.lane), 0, a, in_register(condition.b, 1));
    }
    return static_cast<Flag>((is_integer ? kOfIntegers : kOfFloats)[static_cast<int>(condition.test)] ^
                             (condition.is_negated ? 1U : 0U));
  }

  void emit_select(const Instruction& at) {
    if (!at.type.is_wide) {
      const Flag flag = compare(at);
      const int then = in_register(at.c, 0);
      put((at.type.is_integer() ? kSelect : 0x1E200C00 | size_bit(at.type.lane)) | flag << 12U, target_for(at), then,
          in_register(at.d, 1));
      return keep(at, target_for(at));
    }
    const uint32_t size = size_bit(at.type.lane);
    const int a = in_register(at.a, 0);
    const int b = in_register(at.b, 1);
    if (at.test == Test::kUnordered) {
      put(kVectorEqual | size, kMask, a, a);
      put(kVectorEqual | size, kFloatScratch[2], b, b);
      put(kVectorAnd, kMask, kMask, kFloatScratch[2]);
    } else {
      put((at.test == Test::kEqual  ? kVectorEqual
           : at.test == Test::kLess ? 0x6EA0E400
                                    : 0x6E20E400) |
              size,
          kMask, b, a);
    }
    const bool is_reversed = at.is_negated != (at.test == Test::kUnordered);
    const int then = in_register(is_reversed ? at.d : at.c, 0);
    put(0x6E601C00, kMask, then, in_register(is_reversed ? at.c : at.d, 1));
    keep(at, kMask);
  }

  void exit_on_bits(int reg, Word bits, int32_t exit) {
    set(kAddress, bits);
    put(kTest, kZero, reg, kAddress);
    jump(kNe, exit_label(exit));
  }

  void emit_flag_check(const Instruction& at) {
    const auto check = [this, &at] {
      put(0xD53B4420, kIntegerScratch[0]);  // the status register
      exit_on_bits(kIntegerScratch[0], at.number, at.target);
    };
    if (at.a == kNoReg) return check();
    const bool is_double = at.type.lane == Lane::kF64;
    put(kWordFromFloat, kAddress, in_register(at.a, 0));
    put(kUnsignedBits | (is_double ? 62U : 30U) << 10U, kAddress, kAddress, is_double ? 52 : 23);  // its exponent
    put(kAddImmediate | kSubtracts | kSetsFlags | (is_double ? 0x7FFU : 0xFFU) << 10U, kZero, kAddress);
    seldom([&](Label away) { jump(kEq, away); }, check);
  }

  void emit_poll(const Instruction& at) {
    const auto check = [this, &at] {
      for (const Slot request : {kRequestSlot, kOtherRequestSlot}) {
        emit_transfer({}, kIntegerScratch[0], request, false);
        access({Lane::kU8}, false, kIntegerScratch[0], kIntegerScratch[0], 0, kAddress);
        exit_on_bits(kIntegerScratch[0], 1, at.target);
      }
    };
    put(kAddImmediate | 1U << 10U, kTurns, kTurns);
    if (at.number == 0) return check();
    set(kAddress, at.number);
    put(kTest, kZero, kTurns, kAddress);
    seldom([&](Label away) { jump(kEq, away); }, check);
  }

  void emit_call(const Instruction& at) {
    if (at.op == Op::kCall) {
      emit_transfer({}, 0, kContextSlot, false);
      set(1, Word{8} * at.target);
      put(kAdd, 1, kSlots, 1);
    } else {
      move(at.type, kMask, in_register(at.b != kNoReg ? at.b : at.a, 1));
      move(at.type, 0, in_register(at.a, 0));
      move(at.type, 1, kMask);
    }
    set(kIntegerScratch[0], at.number);
    put(0xD63F0000, 0, kIntegerScratch[0]);
    keep(at, 0);
  }

  void emit(const Instruction& at) override {
    const bool is_long = bytes_of(at.type.lane) == 8;
    switch (at.op) {
      case Op::kMove:
        return keep(at, in_register(at.a, 0));
      case Op::kGet:
        emit_transfer(at.type, target_for(at), static_cast<int32_t>(at.number), false);
        return keep(at, target_for(at));
      case Op::kPut:
        return emit_transfer(at.type, in_register(at.a, 0), static_cast<int32_t>(at.number), true);
      case Op::kLoad:
      case Op::kStore:
        return emit_access(at);
      case Op::kNarrow: {
        const uint32_t form = extends_sign(at.tested.lane) ? kSignedBits : kUnsignedBits;
        return compute(at, form | (8 * bytes_of(at.tested.lane) - 1) << 10U);
      }
      case Op::kConvert:
        return emit_conversion(at);
      case Op::kSelect:
        return emit_select(at);
      case Op::kBroadcast:
        return compute(at, (is_float(at.type.lane) ? 0x4E000400 : 0x4E000C00) | (is_long ? 8U : 4U) << 16U);
      case Op::kFirstLane:
        return at.type.is_integer() ? compute(at, is_long ? kWordFromFloat : 0x4E042C00)
                                    : keep(at, in_register(at.a, 0));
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
    for (int reg = 19; reg < 31; reg += 2) put(0xA9BF0000 | (reg + 1) << 10U, reg, 31);  // pushes two
    move({}, kSlots, 0);
    emit_transfer({}, kTurns, kTurnsSlot, false);
  }

  void emit_exit_number(int32_t exit) override { set(kIntegerScratch[0], exit); }

  void emit_end() override {
    emit_transfer({}, kTurns, kTurnsSlot, true);
    move({}, 0, kIntegerScratch[0]);
    for (int reg = 29; reg >= 19; reg -= 2) put(0xA8C10000 | (reg + 1) << 10U, reg, 31);  // pops two
    put(0xD65F03C0);
  }

  const int32_t double_limit_ = new_slots(1, std::bit_cast<Word>(0x1p63));
  const int32_t float_limit_ = new_slots(1, std::bit_cast<uint32_t>(0x1p63F));
};

}  // namespace

MachineCode translate_to_arm(const Program& program) { return Translator(program).run(); }

}  // namespace legato::codegen

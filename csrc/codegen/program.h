// Programs over typed registers: what a loop is translated to, and what the register machine or the processor runs.
//
// A register is assigned once, except for a *variable*, which moves assign on the edges into a block. Blocks are in
// such an order that only a loop's edge goes back.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

// A row gives an op's enumerator and its name in listings. The operands are `a` to `d`.
// clang-format off
#define LEGATO_CODEGEN_OPS(OP)                                                                                     \
  OP(Move, "move")                                                                                                 \
  OP(Get, "get")                   /* slot `number` */                                                             \
  OP(Put, "put")                   /* a into slot `number` */                                                      \
  OP(Load, "load")                 /* from a + b * `target` + `number` */                                          \
  OP(Store, "store")               /* c, likewise */                                                               \
  OP(Add, "add")                   /* integers wrap */                                                             \
  OP(Subtract, "subtract")                                                                                         \
  OP(Multiply, "multiply")                                                                                         \
  OP(Divide, "divide")             /* integers toward zero; their divisor must be neither 0 nor overflow */        \
  OP(And, "and")                   /* these three also take the bits of floats */                                  \
  OP(Or, "or")                                                                                                     \
  OP(Xor, "xor")                                                                                                   \
  OP(ShiftLeft, "shift_left")      /* by 0 to 63 */                                                                \
  OP(ShiftRight, "shift_right")                                                                                    \
  OP(ShiftBitsRight, "shift_bits_right")                                                                           \
  OP(Minimum, "minimum")           /* a < b ? a : b, for floats and for vectors of 32-bit integers */              \
  OP(Maximum, "maximum")           /* a > b ? a : b */                                                             \
  OP(Root, "root")                                                                                                 \
  OP(Round, "round")               /* `number` is a `Rounding` */                                                  \
  OP(Narrow, "narrow")             /* keeps the bits of `tested` and extends them */                               \
  OP(Convert, "convert")           /* from `tested`; a float that is no 64-bit integer gives the least one */      \
  OP(Select, "select")             /* c if the condition holds, else d */                                          \
  OP(Broadcast, "broadcast")                                                                                       \
  OP(Exchange, "exchange")         /* swaps neighbouring groups of `number` bytes in a vector */                   \
  OP(FirstLane, "first_lane")                                                                                      \
  OP(CallPure, "call_pure")        /* the `PureFunction` `number`, on a and b */                                   \
  OP(AddOrExit, "add_or_exit")     /* these three take exit `target` on overflow */                                \
  OP(SubtractOrExit, "subtract_or_exit")                                                                           \
  OP(MultiplyOrExit, "multiply_or_exit")                                                                           \
  OP(ExitIf, "exit_if")                                                                                            \
  OP(ExitIfFlagged, "exit_if_flagged") /* if one of the float flags `number` is set, and a is absent or not finite */ \
  OP(Poll, "poll")                 /* counts a turn; if that has none of the bits `number`, exits when asked to */ \
  OP(Call, "call")                 /* the `Helper` `number`, on the slots from `target` on */
// clang-format on

namespace legato::codegen {

using Word = int64_t;
using Reg = int32_t;
inline constexpr Reg kNoReg = 0;
inline constexpr int32_t kNone = -1;  // for a block or an exit

using PureFunction = double (*)(double, double);
using Helper = Word (*)(void* context, Word* arguments);

enum class Op : uint8_t {
#define LEGATO_ENUMERATOR(id, name) k##id,
  LEGATO_CODEGEN_OPS(LEGATO_ENUMERATOR)
#undef LEGATO_ENUMERATOR
};

// A register that holds one integer holds it as `kI64`. The narrower ones are for memory and for vectors.
enum class Lane : uint8_t { kI64, kI32, kU32, kI16, kU16, kI8, kU8, kF32, kF64 };
enum class Rounding : uint8_t { kToEven, kDown, kUp, kToZero };

constexpr int bytes_of(Lane lane) {
  constexpr int kBytes[] = {8, 4, 4, 2, 2, 1, 1, 4, 8};
  return kBytes[static_cast<int>(lane)];
}
constexpr bool extends_sign(Lane lane) { return lane == Lane::kI32 || lane == Lane::kI16 || lane == Lane::kI8; }
constexpr bool is_float(Lane lane) { return lane == Lane::kF32 || lane == Lane::kF64; }

#ifdef __aarch64__
inline constexpr int kVectorBytes = 16;
#else
inline constexpr int kVectorBytes = 32;
#endif

struct Type {
  bool operator==(const Type&) const = default;
  bool is_integer() const { return !is_wide && !is_float(lane); }

  Lane lane = Lane::kI64;
  bool is_wide = false;  // a vector
};

// `kBelow` compares integers without their sign. A NaN fails every test but the last, and raises no flag.
enum class Test : uint8_t { kEqual, kLess, kLessEqual, kBelow, kUnordered };

struct Condition {
  bool operator==(const Condition&) const = default;
  Condition operator!() const { return {test, a, b, tested, !is_negated}; }

  Test test = Test::kEqual;
  Reg a = kNoReg;
  Reg b = kNoReg;
  Type tested;
  bool is_negated = false;
};

// One that has no condition uses only the operands of its base.
struct Instruction : Condition {
  bool operator==(const Instruction&) const = default;
  bool has_exit() const {
    return op == Op::kAddOrExit || op == Op::kSubtractOrExit || op == Op::kMultiplyOrExit || op == Op::kExitIf ||
           op == Op::kExitIfFlagged || op == Op::kPoll;
  }
  bool has_effect() const { return has_exit() || op == Op::kPut || op == Op::kStore || op == Op::kCall; }

  Op op = Op::kMove;
  Type type;
  Reg c = kNoReg;
  Reg d = kNoReg;
  Reg result = kNoReg;
  int32_t target = 0;
  Word number = 0;
};

// It ends by going to `taken` if it has that and the condition holds; else to `next`; or else it takes `exit`.
struct Block {
  std::vector<Instruction> instructions;
  Condition condition;
  int32_t taken = kNone;
  int32_t next = kNone;
  int32_t exit = kNone;
  int32_t depth = 0;  // of loops
};

struct Register {
  Type type;
  bool is_constant = false;
  Word bits = 0;  // of a constant
};

// A run has an array of words, its *slots*. These come first.
enum Slot : uint8_t {
  kContextSlot,  // what the helpers get
  kTurnsSlot,
  kRequestSlot,  // this and the next are addresses of bytes, whose lowest bit asks `kPoll` to exit
  kOtherRequestSlot,
  kFirstFreeSlot,
};

struct Program {
  std::vector<Block> blocks;
  std::vector<Register> registers{1};
  std::vector<std::vector<Reg>> kept;   // lists of the registers that are read after an exit
  std::vector<int32_t> exits;           // an index into `kept` for each
  std::vector<Word> slots{0, 0, 0, 0};  // what they hold at first
};

std::string print(const Program& program);

}  // namespace legato::codegen

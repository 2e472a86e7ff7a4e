// Machine code against the register machine, on random programs that need more registers than the processor has.
#include <gtest/gtest.h>

#include <array>
#include <bit>
#include <cmath>
#include <random>

#include "codegen/builder.h"
#include "codegen/executable.h"
#include "cpu/float_flags.h"

namespace legato::codegen {
namespace {

constexpr Lane kLanes[] = {Lane::kI64, Lane::kI32, Lane::kU32, Lane::kI16, Lane::kU16,
                           Lane::kI8,  Lane::kU8,  Lane::kF32, Lane::kF64};
constexpr Word kCells = 8192;
constexpr uint8_t kNobodyAsks = 0;

using Memory = std::vector<Word>;

Word canonical(Word bits, Lane lane) {
  if (lane == Lane::kF32) return std::isnan(std::bit_cast<float>(static_cast<uint32_t>(bits))) ? -1 : bits & 0xFFFFFFFF;
  return lane == Lane::kF64 && std::isnan(std::bit_cast<double>(bits)) ? -1 : bits;
}

// The exit, the count of turns, and the registers that the exit keeps. The memory's address is the first input.
std::vector<Word> run(const Program& program, bool as_machine_code, Memory& memory) {
  const Executable executable(program, as_machine_code);
  std::vector<Word> slots = executable.slots();
  slots[kRequestSlot] = slots[kOtherRequestSlot] = std::bit_cast<Word>(&kNobodyAsks);
  slots[kFirstFreeSlot] = std::bit_cast<Word>(memory.data());
  cpu::set_float_errors(0);
  const int32_t exit = executable.run(slots.data());
  std::vector<Word> seen{exit, slots[kTurnsSlot]};
  for (const Reg reg : program.kept[program.exits[exit]])
    seen.push_back(canonical(executable.read(slots.data(), reg), program.registers[reg].type.lane));
  return seen;
}

class Writer {
 public:
  explicit Writer(unsigned seed) : random_(seed) {}

  Program write() {
    for (const Word value : {0L, 1L, -1L, 63L, 5000L, -(1L << 40U)}) regs_[0].push_back(code_.integer(value));
    regs_[1].push_back(code_.real(Lane::kF32, 0.5));
    regs_[2].push_back(code_.real(Lane::kF64, -3));
    for (int i = 0; i < 40; ++i) load();
    steps(60, 2);
    code_.leave(exit());
    return code_.finish();
  }

 private:
  size_t below(size_t count) { return random_() % count; }
  Reg any(size_t kind) { return regs_[kind][below(regs_[kind].size())]; }
  void note(Reg reg) {
    const Lane lane = code_.type_of(reg).lane;
    regs_[lane == Lane::kF32 ? 1 : lane == Lane::kF64 ? 2 : 0].push_back(reg);
  }
  Reg masked(Word mask) { return code_.compute(Op::kAnd, any(0), code_.integer(mask)); }

  int32_t exit() {
    std::vector<Reg> kept;
    for (const std::vector<Reg>& some : regs_) kept.insert(kept.end(), some.begin(), some.end());
    return code_.new_exit(code_.new_kept_list(kept));
  }

  // Floats are read from the first half of the memory, and integers are written to the second.
  Reg address(bool is_written) {
    const Word offset = (is_written ? kCells / 2 : 0) + static_cast<Word>(below(below(2) != 0 ? 9 : 4000));
    const Reg index = code_.multiply(below(2) != 0 ? masked(31) : code_.integer(0), code_.integer(8));
    return code_.add(code_.add(memory_, index), code_.integer(8 * offset));
  }

  void load() {
    const Lane lane = kLanes[below(std::size(kLanes))];
    note(lane == Lane::kF32 ? code_.convert(code_.load({Lane::kF64}, address(false)), lane)
                            : code_.load({lane}, address(!is_float(lane))));
  }

  Condition condition() {
    const size_t kind = below(3);
    constexpr codegen::Test kTests[] = {codegen::Test::kEqual, codegen::Test::kLess, codegen::Test::kLessEqual};
    const codegen::Test test = below(4) != 0 ? kTests[below(3)]
                               : kind == 0   ? codegen::Test::kBelow
                                             : codegen::Test::kUnordered;
    const Reg a = any(kind);
    return {test, a, any(kind), code_.type_of(a), below(2) != 0};
  }

  void on_integers() {
    constexpr Op kOps[] = {Op::kAdd, Op::kSubtract, Op::kMultiply, Op::kAnd, Op::kOr, Op::kXor};
    constexpr Op kShifts[] = {Op::kShiftLeft, Op::kShiftRight, Op::kShiftBitsRight};
    const Reg a = any(0);
    const size_t choice = below(12);
    if (choice < 6) note(code_.compute(kOps[choice], a, any(0)));
    if (choice == 6) note(code_.compute(kShifts[below(3)], a, masked(63)));
    if (choice == 7) note(code_.compute_here(Op::kDivide, a, code_.add(masked(255), code_.integer(1))));
    if (choice == 8) note(code_.narrow(a, kLanes[below(7)]));
    if (choice == 9) note(code_.convert(a, kLanes[7 + below(2)]));
    if (choice == 10) code_.store({kLanes[below(7)]}, address(true), a);
    if (choice == 11)
      note(code_.compute_or_exit(kOps[below(3)], below(20) != 0 ? masked(0xFFFF) : a, code_.narrow(any(0), Lane::kI32),
                                 exit()));
  }

  void on_floats() {
    constexpr Op kOps[] = {Op::kAdd, Op::kSubtract, Op::kMultiply, Op::kDivide, Op::kMinimum, Op::kMaximum};
    const size_t kind = 1 + below(2);
    const Reg a = any(kind);
    const size_t choice = below(11);
    if (choice < 6) note(code_.compute(kOps[choice], a, any(kind)));
    if (choice == 6) note(code_.compute(Op::kRoot, a));
    if (choice == 7) note(code_.compute(Op::kRound, a, kNoReg, static_cast<Word>(below(4))));
    if (choice == 8) note(code_.convert(a, below(2) != 0 ? Lane::kI64 : kLanes[7 + below(2)]));
    const PureFunction difference = [](double x, double y) { return std::sin(x) - y; };
    if (choice == 9) note(code_.compute(Op::kCallPure, any(2), any(2), std::bit_cast<Word>(difference)));
    if (choice != 10) return;
    const Helper twice = [](void*, Word* words) { return words[2] = words[0] ^ words[1]; };
    int32_t slot = 0;
    note(code_.call(twice, {{any(0), any(0)}}, 1, slot));
    note(code_.get(slot, Lane::kI64));
  }

  void loop(int depth) {
    const size_t kind = below(3);
    const auto before = regs_;
    const Builder::Count count = code_.open_count(code_.integer(0), masked(3), any(kind));
    note(count.index);
    note(count.carried);
    steps(15, depth - 1);
    code_.poll(static_cast<Word>(below(2)), exit());
    code_.close_count(count, 1, regs_[kind].back());
    regs_ = before;
    note(count.carried);
  }

  void steps(int count, int depth) {
    for (int i = 0; i < count; ++i) {
      const size_t choice = below(60);
      const size_t kind = below(3);
      if (choice < 45) choice < 25 ? on_integers() : on_floats();
      if (choice >= 45 && choice < 54) note(code_.select(condition(), any(kind), any(kind)));
      if (choice == 54 && below(4) == 0) code_.exit_if(condition(), exit());
      if (choice == 55) load();
      if (choice > 55 && depth > 0) loop(depth);
    }
  }

  std::mt19937 random_;
  Builder code_;
  Reg memory_ = code_.input(code_.new_slots(1), Lane::kI64);
  std::array<std::vector<Reg>, 3> regs_;  // integers, and floats of 4 and of 8 bytes
};

Memory random_memory(unsigned seed) {
  std::mt19937_64 random(seed);
  Memory memory(kCells);
  for (Word i = 0; i < kCells; ++i) {
    const double real = random() % 30 == 0 ? NAN : static_cast<double>(random() % 2001) / 100 - 10;
    memory[i] = i < kCells / 2 ? std::bit_cast<Word>(real) : static_cast<Word>(random()) >> random() % 64;
  }
  return memory;
}

TEST(Codegen, MachineCodeAgreesWithTheRegisterMachine) {
  if (!can_run_machine_code()) GTEST_SKIP();
  size_t finished = 0;
  for (unsigned seed = 0; seed < 400; ++seed) {
    const Program program = Writer(seed).write();
    Memory ours = random_memory(seed);
    Memory wanted = ours;
    const std::vector<Word> seen = run(program, true, ours);
    ASSERT_EQ(seen, run(program, false, wanted)) << "program " << seed << "\n" << print(program);
    ASSERT_TRUE(ours == wanted) << "program " << seed;
    finished += seen[0] + 1 == std::ssize(program.exits) ? 1 : 0;
  }
  EXPECT_GT(finished, 100U);
}

// It combines the first two rows of the memory into the third, and keeps the first item of that after an exchange.
Program row_program(Op op, Lane lane, bool is_wide, codegen::Test test) {
  Builder code;
  const Reg memory = code.input(code.new_slots(1), Lane::kI64);
  const Type type{lane, is_wide};
  const auto at = [&](Word row, Word byte) { return code.add(memory, code.integer(64 * row + byte)); };
  Reg swapped = kNoReg;
  for (Word byte = 0; byte < kVectorBytes; byte += is_wide ? kVectorBytes : bytes_of(lane)) {
    const Reg a = code.load(type, at(0, byte));
    const Reg b = code.load(type, at(1, byte));
    const Reg first = code.load({lane}, at(1, 0));
    const bool is_unary = op == Op::kRoot || op == Op::kRound;
    const bool is_extreme = !is_wide && !is_float(lane) && (op == Op::kMinimum || op == Op::kMaximum);
    const Reg result =
        op == Op::kSelect ? code.select({test, a, b, type}, a, is_wide ? code.broadcast(first, lane) : first)
        : is_extreme ? code.select(op == Op::kMinimum ? less(a, b) : less(b, a), a, b)
                     : code.compute(op, a, is_unary ? kNoReg : b, op == Op::kRound ? static_cast<Word>(test) % 4 : 0);
    code.store(type, at(2, byte), result);
    swapped = is_wide ? result : code.narrow(result, is_float(lane) ? Lane::kI64 : lane);
    for (int bytes = kVectorBytes / 2; is_wide && bytes >= bytes_of(lane); bytes /= 2)
      swapped = code.compute(Op::kExchange, swapped, kNoReg, bytes);
  }
  code.leave(code.new_exit(code.new_kept_list({is_wide ? code.first_lane(swapped) : swapped})));
  return code.finish();
}

template <class Number>
void compare_vectors(Lane lane, std::initializer_list<Op> ops) {
  const double values[] = {1.5, -2.5, NAN, 7, 0.25, -9, 3, 4, 2, -2.5, 1, -8, NAN, 6, 3, 100};
  for (const Op op : ops) {
    for (const codegen::Test test : {codegen::Test::kEqual, codegen::Test::kLess, codegen::Test::kLessEqual,
                                     codegen::Test::kBelow, codegen::Test::kUnordered}) {
      if (op == Op::kSelect && test == codegen::Test::kBelow) continue;
      Memory ours(24);
      auto* const numbers = reinterpret_cast<Number*>(ours.data());
      for (size_t i = 0; i < 16; ++i)
        numbers[i / 8 * 64 / sizeof(Number) + i % 8] =
            static_cast<Number>(is_float(lane) || !std::isnan(values[i]) ? values[i] : 5);
      Memory wanted = ours;
      ASSERT_EQ(run(row_program(op, lane, true, test), true, ours),
                run(row_program(op, lane, false, test), false, wanted));
      for (size_t i = 128 / sizeof(Number); i < 192 / sizeof(Number); ++i) {
        const Number other = reinterpret_cast<Number*>(wanted.data())[i];
        ASSERT_TRUE(numbers[i] == other || (std::isnan(numbers[i]) && std::isnan(other)))
            << print(row_program(op, lane, true, test));
      }
    }
  }
}

TEST(Codegen, VectorsAgreeWithTheirLanes) {
  if (!can_run_machine_code()) GTEST_SKIP();
  using enum Op;
  const auto on_floats = {kAdd, kSubtract, kMultiply, kDivide, kMinimum, kMaximum, kRoot, kRound, kSelect};
  compare_vectors<double>(Lane::kF64, on_floats);
  compare_vectors<float>(Lane::kF32, on_floats);
  compare_vectors<int32_t>(Lane::kI32, {kAdd, kSubtract, kMultiply, kMinimum, kMaximum, kAnd, kOr, kXor});
  compare_vectors<int64_t>(Lane::kI64, {kAdd, kSubtract, kAnd, kOr, kXor});
}

TEST(Codegen, OnlyAFlaggedResultThatIsNotFiniteTakesTheExit) {
  for (const bool as_machine_code : {false, can_run_machine_code()}) {
    for (const Lane lane : {Lane::kF32, Lane::kF64}) {
      for (const auto& [dividend, divisor, exit] :
           {std::tuple(1.0, 2.0, 1), {1.0, 0.0, 0}, {HUGE_VAL, 2.0, 1}, {0.0, 0.0, 0}}) {
        Builder code;
        code.new_slots(1);
        const int32_t nothing = code.new_kept_list({});
        const Reg quotient = code.compute_here(Op::kDivide, code.real(lane, dividend), code.real(lane, divisor));
        code.exit_if_flagged(quotient, cpu::kFloatErrors, code.new_exit(nothing));
        code.leave(code.new_exit(nothing));
        Memory memory;
        EXPECT_EQ(run(code.finish(), as_machine_code, memory)[0], exit) << dividend << " / " << divisor;
      }
    }
  }
}

}  // namespace
}  // namespace legato::codegen

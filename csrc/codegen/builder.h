// Makes a program, and simplifies it on the way. It folds constants, finds what has been computed before, moves pure
// instructions out of the loops in which they do not change, and leaves out the checks that bounds make needless.
#pragma once

#include <limits>
#include <optional>
#include <span>
#include <unordered_map>

#include "codegen/program.h"

namespace legato::codegen {

// Of an integer, both ends included.
struct Bounds {
  Word low = std::numeric_limits<Word>::min();
  Word high = std::numeric_limits<Word>::max();
};

inline Condition equal(Reg a, Reg b) { return {Test::kEqual, a, b}; }
inline Condition less(Reg a, Reg b) { return {Test::kLess, a, b}; }
inline Condition below(Reg a, Reg b) { return {Test::kBelow, a, b}; }

class Builder {
 public:
  Builder();

  // Registers.
  Reg constant(Lane lane, Word bits);
  Reg integer(Word value) { return constant(Lane::kI64, value); }
  Reg real(Lane lane, double value);
  std::optional<Word> known(Reg reg) const;
  Type type_of(Reg reg) const { return program_.registers[reg].type; }
  Bounds bounds_of(Reg reg) const { return facts_[reg].bounds; }
  // It belongs to the current block, and `assign` gives it values on the way there.
  Reg variable(Type type, Bounds bounds = {});

  // Pure instructions. The result has the type of `a`.
  Reg compute(Op op, Reg a, Reg b = kNoReg, Word number = 0);
  // As `compute`, but it stays in its loop: it may trap, or raise a flag that is looked at there.
  Reg compute_here(Op op, Reg a, Reg b = kNoReg, Word number = 0);
  Reg add(Reg a, Reg b);
  Reg subtract(Reg a, Reg b);
  Reg multiply(Reg a, Reg b);
  Reg narrow(Reg a, Lane lane);
  Reg convert(Reg a, Lane to, bool stays = false);
  Reg broadcast(Reg a, Lane lane);
  Reg first_lane(Reg a);
  Reg select(Condition condition, Reg then, Reg otherwise);
  Reg truth(Condition condition) { return select(condition, integer(1), integer(0)); }
  Condition is_nonzero(Reg reg);
  std::optional<bool> decide(const Condition& condition) const;

  // Memory and slots.
  Reg load(Type type, Reg address);
  void store(Type type, Reg address, Reg value);
  int32_t new_slots(size_t count);
  Reg get(int32_t slot, Lane lane, Bounds bounds = {});
  // For a slot that is filled before the run.
  Reg input(int32_t slot, Lane lane, Bounds bounds = {});
  bool is_input(Reg reg) const { return facts_[reg].block == 0; }
  // The helper finds the arguments in new slots, with room for the results after them. `results` is the first of those.
  Reg call(Helper helper, std::span<const Reg> arguments, size_t result_count, int32_t& results);

  // Exits.
  int32_t new_kept_list(std::vector<Reg> regs);
  int32_t new_exit(int32_t kept_list);
  // Adds, subtracts or multiplies. It is empty where that may overflow.
  std::optional<Reg> compute_safely(Op op, Reg a, Reg b);
  Reg compute_or_exit(Op op, Reg a, Reg b, int32_t exit);
  void exit_if(const Condition& condition, int32_t exit);
  void exit_if_flagged(Reg value, unsigned flags, int32_t exit);
  void poll(Word mask, int32_t exit);

  // Blocks.
  int32_t block() const { return block_; }
  void go_to(int32_t block) { block_ = block; }
  // A new last block, to which each of the given ones goes on. It becomes the current one.
  void join(std::span<const int32_t> blocks);
  // Ends the current block. The one for a false condition becomes current, and the other is returned.
  int32_t branch(const Condition& condition);
  void jump_back(int32_t head) { program_.blocks[block_].next = head; }
  void leave(int32_t exit) { program_.blocks[block_].exit = exit; }
  bool dominates(int32_t block) const;
  // Assigns all at once.
  void assign(std::span<const Reg> variables, std::span<const Reg> values);

  // Starts the head of a loop after the current block, which gets what is moved out of the loop.
  void open_loop();
  void close_loop() { loops_.pop_back(); }

  // A loop in which `index` goes from `from` while it is less than `to`.
  struct Count {
    Reg index;
    Reg to;
    Reg carried;  // a variable, which holds the last value after the loop; or none
    int32_t before;
    int32_t body;
  };
  Count open_count(Reg from, Reg to, Reg initial = kNoReg);
  void close_count(const Count& count, Word step, Reg carried = kNoReg);

  size_t size() const { return program_.registers.size(); }
  Program finish();

 private:
  struct Facts {
    Instruction definition;  // a move for a constant or a variable
    int32_t block = 0;
    Bounds bounds;
  };
  struct Hash {
    size_t operator()(const Instruction& at) const;
  };
  struct Computed {
    Reg reg;
    int32_t block;
  };

  Reg new_register(const Instruction& definition, int32_t block, Bounds bounds);
  Reg append(Instruction at, int32_t block, Bounds bounds = {});
  Reg find_or_append(const Instruction& at, bool stays, Bounds bounds = {});
  Reg simplify(Op op, Reg a, Reg b, Word number, bool stays);
  static std::optional<Bounds> bounds_after(Op op, Bounds x, Bounds y);
  Reg arithmetic(Op op, Reg a, Reg b);
  // As a register, which may be none, plus a constant.
  std::pair<Reg, Word> split(Reg reg) const;
  Reg plus(Reg reg, Word constant);
  Instruction access(Op op, Type type, Reg address);
  int32_t new_block(int32_t dominator);

  Program program_;
  std::vector<Facts> facts_{1};
  std::vector<int32_t> dominators_;
  std::vector<int32_t> loops_;  // for each open one, the block before it
  std::unordered_multimap<Instruction, Computed, Hash> computed_;
  std::unordered_map<Reg, std::pair<int32_t, Bounds>> checked_;  // bounds that hold from an exit in that block on
  int32_t block_ = 0;
};

}  // namespace legato::codegen

// What the translations of a program to machine code share: its layout, its labels, and the homes of its registers.
#pragma once

#include <functional>
#include <optional>

#include "codegen/allocation.h"

namespace legato::codegen {

struct MachineCode {
  std::vector<uint8_t> bytes;  // of a function from the address of the slots to the number of an exit
  std::vector<Word> slots;     // what they must hold at first
  std::vector<int32_t> homes;  // for each register that an exit keeps, the slot in which it is found afterwards
};

// With AVX2 and BMI2, for the System V calling convention.
MachineCode translate_to_x86(const Program& program);
// It throws `Unsupported` if the code is too long for its branches.
MachineCode translate_to_arm(const Program& program);

class Translation {
 public:
  Translation(const Program& program, const RegisterFile& file);
  Translation(const Translation&) = delete;
  Translation& operator=(const Translation&) = delete;
  virtual ~Translation() = default;

  MachineCode run();

 protected:
  using Label = size_t;

  // The caller's registers are saved, and the slots and the count of turns are in theirs.
  virtual void emit_start() = 0;
  virtual void emit(const Instruction& at) = 0;
  // Without a condition, it always jumps.
  virtual void emit_branch(const std::optional<Condition>& condition, Label label) = 0;
  // It stays in a scratch register until `emit_end` returns it.
  virtual void emit_exit_number(int32_t exit) = 0;
  virtual void emit_end() = 0;
  // Between one of the processor's registers and the slots from this one on.
  virtual void emit_transfer(Type type, int number, int32_t slot, bool is_store) = 0;
  // Completes the jump that `note_jump` has noted at these bytes.
  virtual void patch(uint8_t* jump, ptrdiff_t distance) = 0;

  Type type_of(Reg reg) const { return program_.registers[reg].type; }
  std::optional<Word> constant_in(Reg reg) const {
    return program_.registers[reg].is_constant ? std::optional(program_.registers[reg].bits) : std::nullopt;
  }
  // The processor's register, or `Allocation::kInMemory`.
  int number_of(Reg reg) const { return allocation_.places[reg]; }
  int32_t home_of(Reg reg);
  int32_t new_slots(size_t count, Word value = 0);

  Label new_label();
  Label exit_label(int32_t exit);
  void note_jump(Label label) { jumps_.emplace_back(bytes().size(), label); }
  // Where the jump that `branch` emits is taken, `emit` runs, out of the way of the usual path.
  void seldom(const std::function<void(Label)>& branch, std::function<void()> emit);
  // Saves and restores the registers that live across the next call.
  void around_call(const std::function<void()>& emit);

  std::vector<uint8_t>& bytes() { return made_.bytes; }

 private:
  void place(Label label) { labels_[label] = std::ssize(made_.bytes); }
  void emit_block(int32_t number, int32_t following);
  void store_all_registers();

  const Program& program_;
  const RegisterFile file_;
  const Allocation allocation_;
  MachineCode made_;
  std::vector<ptrdiff_t> labels_;  // the blocks' come first
  std::vector<std::pair<size_t, Label>> jumps_;
  std::vector<std::optional<Label>> exits_;
  std::vector<std::function<void()>> cold_;
  size_t calls_ = 0;
};

}  // namespace legato::codegen

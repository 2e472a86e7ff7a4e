// A program that is ready to run: as machine code, or on the register machine.
#pragma once

#include <memory>

#include "codegen/program.h"

namespace legato::codegen {

// Whether there is a translation for this processor, and the system lets memory be executed. Only then may a program
// have vectors.
bool can_run_machine_code();

class Executable {
 public:
  // It throws `Unsupported` if the machine code cannot be had after all.
  Executable(Program program, bool as_machine_code);

  const Program& program() const { return program_; }
  // What a run's slots must hold at first.
  const std::vector<Word>& slots() const { return slots_; }
  // Gives the exit that it has taken.
  int32_t run(Word* slots) const;
  // After a run, for a register that its exit keeps.
  Word read(const Word* slots, Reg reg) const { return slots[homes_[reg]]; }

 private:
  Program program_;
  std::vector<Word> slots_;
  std::vector<int32_t> homes_;
  std::shared_ptr<void> code_;  // null for the register machine
};

}  // namespace legato::codegen

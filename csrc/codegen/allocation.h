// Gives each register of a program one of the processor's for all its life, or leaves it in memory.
#pragma once

#include <span>

#include "codegen/program.h"

namespace legato::codegen {

// The processor's registers that may be given out, by their numbers.
struct RegisterFile {
  std::span<const int> integers;  // those that a call preserves come last
  size_t preserved_integers;
  std::span<const int> floats;  // a call preserves none
};

struct Allocation {
  static constexpr int kInMemory = -1;

  std::vector<int> places;                  // for each register
  std::vector<std::vector<Reg>> clobbered;  // for each call, in order: the registers to save around it
};

Allocation allocate(const Program& program, const RegisterFile& file);

}  // namespace legato::codegen

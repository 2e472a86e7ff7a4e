// Translates a program to x86-64 code with AVX2 and BMI2, for the System V calling convention.
#pragma once

#include "codegen/program.h"

namespace legato::codegen {

struct MachineCode {
  std::vector<uint8_t> bytes;  // of a function from the address of the slots to the number of an exit
  std::vector<Word> slots;     // what they must hold at first
  std::vector<int32_t> homes;  // for each register that an exit keeps, the slot in which it is found afterwards
};

MachineCode translate_to_x86(const Program& program);

}  // namespace legato::codegen

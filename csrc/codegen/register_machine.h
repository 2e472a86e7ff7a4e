// Runs a program that has no vectors, one instruction at a time. It defines what each instruction means.
#pragma once

#include "codegen/program.h"

namespace legato::codegen {

// The result of a pure instruction that has at most two operands. Floats come and go as their bits.
Word evaluate(const Instruction& at, Word a, Word b);
bool holds(const Condition& condition, Word a, Word b);

// Gives the exit that it has taken. `registers` has a word for each, and holds the constants.
int32_t interpret(const Program& program, Word* slots, Word* registers);

}  // namespace legato::codegen

// Hands a stored number to the load that reads it in the next turn, as `y[i - 1]` does after `y[i] = ...`.
#pragma once

#include "codegen/program.h"

namespace legato::codegen {

// It only gives such loads their hint. A trip through memory takes longer than most recurrences' own arithmetic.
void forward_stores(Program& program);

}  // namespace legato::codegen

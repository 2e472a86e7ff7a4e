// The passes over a whole program, once it has been built.
#pragma once

#include "codegen/program.h"

namespace legato::codegen {

// Removes the instructions whose results nobody reads and the blocks that only jump, and computes both arms of a small
// branch in place of taking it.
void clean_up(Program& program);

}  // namespace legato::codegen

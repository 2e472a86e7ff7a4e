// Passes that rewrite a program's nodes before they are grouped.
#pragma once

#include "native/program.h"

namespace legato::native {

// Drops the nodes whose results nothing needs, unless they may give up, or with `keep_float_errors` raise a flag.
void remove_dead_nodes(Program& program, bool keep_float_errors);

// Lets the readers of a plain copy read the original, where neither ever changes.
void forward_copies(Program& program);

// Moves a scale and shift by channel, a residual and an activation into the convolution that they follow.
void fuse_epilogues(Program& program);

}  // namespace legato::native

// Passes that move nodes into the kernel of a neighbour. They expect a program without dead nodes.
#pragma once

#include "native/program.h"

namespace legato::native {

// Turns a product, scales and masks, a softmax and another product into attention. Lets attention read grouped keys and
// values where they lie, in place of a copy that repeats them for each head.
void fuse_attention(Program& program);

// Moves a bias, a residual and an activation into the product or the convolution that they follow. A convolution also
// takes a scale and a shift by channel.
void fuse_epilogues(Program& program, bool activations);

}  // namespace legato::native

// Passes that move nodes into the kernel of a neighbour. They expect a graph without dead nodes.
#pragma once

#include "native/node_graph.h"

namespace legato::native {

// Turns a product, scales and masks, a softmax and another product into attention. Lets attention read grouped keys and
// values where they lie, in place of a copy that repeats them for each head.
void fuse_attention(NodeGraph& graph);

// Moves a bias, a residual and an activation into the product or the convolution that they follow. A convolution also
// takes a scale and a shift by channel.
void fuse_epilogues(NodeGraph& graph, bool activations);

}  // namespace legato::native

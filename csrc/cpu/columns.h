// Ops on lists of tensors visit every tensor once for each op. This puts the nodes of each tensor together instead, so
// that they become one loop.
#pragma once

#include "cpu/buffers.h"

namespace legato::cpu {

// Running the nodes in their new order gives the same values, but writes to the inputs in another order.
void sort_into_columns(BufferGraph& graph);

}  // namespace legato::cpu

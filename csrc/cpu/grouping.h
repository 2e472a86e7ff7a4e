// Decides which nodes run together in one loop.
#pragma once

#include "cpu/buffers.h"

namespace legato::cpu {

// One node that has a kernel of its own, or elementwise nodes and reductions whose views all have the same sizes. In
// such a loop, two views of a buffer that it writes are equal or lie apart, so the elements can be visited in any
// order.
using Group = std::vector<Node>;

// Takes the graph's nodes. Running the groups in order does what running the nodes in order would. A write to an
// input never moves to a group before an earlier one's: another thread may take a flag to mean that its data is there.
std::vector<Group> group_nodes(BufferGraph& graph);

}  // namespace legato::cpu

// The `native` back end, as the region layer sees it.
#pragma once

#include "region/partition.h"

namespace legato::lower {

// One back end for each framework that has tensors on the CPU in the graph.
region::Backends native_backends(const graph::Graph& graph);

}  // namespace legato::lower

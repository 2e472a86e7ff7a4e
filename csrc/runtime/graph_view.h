// A graph as nested tuples, from which `legato.backends.graph` makes its typed view.
#pragma once

#include "ir/graph.h"

namespace legato::runtime {

// A register is its index, a constant the complement of its index, and no value None.
Ref to_python(ir::ValueId id);
Ref to_python(const ir::Graph& graph);

}  // namespace legato::runtime

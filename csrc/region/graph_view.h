// A graph as nested tuples, from which `legato.backends.graph` makes its typed view.
#pragma once

#include "adapter/registry.h"
#include "graph/graph.h"

namespace legato::region {

// The role of a statement's callee. It is unknown unless that is a constant that an adapter owns.
adapter::Role role_of(const graph::Graph& graph, const graph::Statement& statement);

// A register is its index, a constant the complement of its index, and no value None.
Ref to_python(graph::ValueId id);
Ref to_python(const graph::Graph& graph);

}  // namespace legato::region

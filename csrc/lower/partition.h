// Finds the runs of statements that native kernels can take.
#pragma once

#include "lower/subgraph.h"

namespace legato::lower {

// In order and disjoint. An op is taken if its rule accepts the tensors that the recording saw, and gives the dtype and
// the sizes that the recording saw. No error stays set.
std::vector<Extent> find_extents(const ir::Graph& graph, int least_ops);

// The extents that take the place of `whole` if none may go on into the statement `cut`. It throws as an Evaluator
// does.
std::vector<Extent> cut_extent(const ir::Graph& graph, const Extent& whole, uint32_t cut, int least_ops);

// For each statement: why it is in none of those extents, or nothing if it is in one.
std::vector<std::string> find_refusals(const ir::Graph& graph, int least_ops);

}  // namespace legato::lower

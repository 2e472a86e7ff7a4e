// Finds the runs of statements that a back end accepts and that are worth compiling.
#pragma once

#include "region/costs.h"

namespace legato::region {

// The extents of a graph, in order and disjoint. Unless `reasons` is null, it has a string for each statement, and gets
// the reason for each that a back end has refused or that is not worth compiling.
std::vector<Extent> find_extents(const graph::Graph& graph, const Backends& backends, const Selection& selection,
                                 std::vector<std::string>* reasons = nullptr);

// The extents that take the place of `whole`.
std::vector<Extent> cut_extent(const graph::Graph& graph, const Extent& whole, Cuts cuts, const Selection& selection);

}  // namespace legato::region

// What reports ask of the `native` back end.
#pragma once

#include <span>

#include "runtime/region.h"

namespace legato::runtime {

// For each statement of the graph's body: why replay runs it, or nothing if one of `regions` does. If a region has left
// a call to replay, its statements have the latest reason for that. `regions` is empty or what `native_regions` gave
// for the same `take_all`. It runs the lowering rules again, so it is for reports only. No error stays set.
std::vector<std::string> replay_reasons(const ir::Graph& graph, std::span<const std::unique_ptr<Region>> regions,
                                        bool take_all);

}  // namespace legato::runtime

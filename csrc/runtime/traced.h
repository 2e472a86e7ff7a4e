// Replay's two steps as the profiler wants them: with an event for each op and for each region.
#pragma once

#include "runtime/segment.h"

namespace legato::runtime {

// As `run_statements`.
uint32_t trace_statements(const Segment& segment, uint32_t first, uint32_t last, Registers& registers);
// As `Region::run`.
bool trace_region(const ir::Graph& graph, Region& region, Registers& registers);

}  // namespace legato::runtime

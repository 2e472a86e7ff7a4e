// From tensor IR to a plan, with the dumps and the checks that the environment asks for.
#pragma once

#include "cpu/plan.h"

namespace legato::lower {

// `origin` says in a dump what has made the graph. Throws Unsupported, and what `options.poll` throws.
cpu::Plan make_plan(tensor::Graph graph, const char* origin, const tensor::Symbols& symbols,
                    const cpu::PlanOptions& options);

}  // namespace legato::lower

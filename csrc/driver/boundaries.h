// How a call reports boundaries and limits, and gets past them.
#pragma once

#include "driver/state.h"

namespace legato::driver {

// Counts the boundary for the call's target. If boundaries are forbidden, it ends the call with a `CaptureError`.
// Unless a place is given, the boundary lies where the machine stands.
std::shared_ptr<const Boundary> report(CallState& call, const record::Stop& stop);
std::shared_ptr<const Boundary> report(CallState& call, const record::Stop& stop, const runtime::Line& place,
                                       std::vector<runtime::Line> stack);
// Reports a stop at a limit, or else the limit that the cache has reached before.
void report_limit(CallState& call, const record::Stop& stop);
// Reports a function that the machine cannot run at all.
void reject(CallState& call, const bytecode::Code& code);

// Runs the instruction that a segment has left.
void cross(CallState& call, const Boundary* boundary, interp::Observer& observer);

}  // namespace legato::driver

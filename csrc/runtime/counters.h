// Counters that threads share. A replay reads `self.calls` among its guards and stores `self.calls + 1` at its exit,
// and an op in between may let another thread count too. In eager nothing comes between the two.
#pragma once

#include "interp/machine.h"
#include "runtime/registers.h"

namespace legato::runtime {

class Segment;

// The inputs that are numbers from Python's objects, or sums of those. None unless an effect stores such a sum.
std::vector<uint32_t> find_counters(const Segment& segment);

// Reads them anew, just before the exit, if the guards still pass and no statement has used what has changed.
void refresh_counters(const Segment& segment, const interp::Machine& machine, Registers& registers);

}  // namespace legato::runtime

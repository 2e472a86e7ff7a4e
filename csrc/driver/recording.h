// What a call does on a miss or a failed statement: whether to record, and what to keep.
#pragma once

#include "driver/stitcher.h"

namespace legato::driver {

// Records from the position, at which no variant's guards pass. False if a limit forbids that.
bool record_miss(CallState& call, Stitcher& stitcher, Position* position, guard::Miss& miss);
// Records from the position again, after the replay of its `segment` has failed.
void catch_up(CallState& call, Stitcher& stitcher, Position& position, Segment& segment, runtime::Failure& failure);

}  // namespace legato::driver

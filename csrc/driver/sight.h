// Which of a call's growing tensors (`region/rooms.h`) may go on owing their elements from one segment to the next.
#pragma once

#include "driver/state.h"

namespace legato::driver {

// Settles those that another thread, a finalizer or the top frame's last `operands` could reach.
void settle_what_others_can_reach(CallState& call, int operands = 0);

// After the segment's exit: likewise, with what the instruction at its end could reach.
void settle_what_can_be_seen(CallState& call, const Segment& segment);

// At the start of a unit that has its caller's rooms.
void note_private_arguments(CallState& call, Args args);

}  // namespace legato::driver

// Which of a call's growing tensors (`region/rooms.h`) may go on owing their elements from one segment to the next.
#pragma once

#include "driver/state.h"

namespace legato::driver {

// After the segment's exit: settles those that another thread, a finalizer or the instruction at its end could reach.
void settle_what_can_be_seen(CallState& call, const Segment& segment);

}  // namespace legato::driver

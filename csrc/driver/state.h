// The state of one call of a compiled function, on its way from segment to segment.
//
// Between two segments the machine stands at a position. The driver (`call.cpp`) takes one of five steps from there:
//
//   replay     A cached segment's guards pass. Its graph and its exit run, and then its boundary's instruction.
//   catch up   That replay has failed halfway. The recorder starts again at the position, and takes the results that
//              the replay has already computed from a journal.
//   record     No segment's guards pass. The machine runs under the recorder up to the next boundary.
//   run a loop The position is the head of a loop that has been compiled. Its code runs up to a side exit.
//   hand over  A limit forbids recording, or replay does not pay here. CPython runs the rest of the frame.
//
// The call ends when the machine has no frame left. Each of these files uses only those that come after it: `call`,
// `replayer`, `recording`, `stitcher`, `weigher`, `boundaries`, `sight`.
#pragma once

#include "driver/call.h"
#include "runtime/profiler.h"

namespace legato::driver {

using runtime::Boundary;
using runtime::Counts;
using runtime::Position;
using runtime::Segment;
using runtime::SegmentCache;
namespace profiler = runtime::profiler;

// How the machine has come to the position where it stands. Each step sets this for the next.
struct Arrival {
  // Eager could let another thread or a signal's handler run here.
  bool allows_switch = true;
  // The last segment was cut inside captured control flow, so the next one can be stitched to it.
  bool at_joint = false;
  // An accident, such as an import or a signal, has led here. Later calls will not come by, so no recording is kept.
  bool is_accidental = false;
  // A compiled loop has stopped here because it cannot go on.
  bool needs_segment = false;
};

struct CallState {
  CallState(SegmentCache& cache, Target& target, region::Rooms* callers_rooms)
      : cache(cache), target(target), rooms(callers_rooms != nullptr ? *callers_rooms : own_rooms) {}

  // Runs something that eager would spend its time on too, or that is paid only once. The ledger does not count it.
  template <class Body>
  void as_work(Body body) {
    const int64_t began = ledger ? profiler::now() : 0;
    body();
    if (began != 0) ledger->add_work(profiler::now() - began);
  }

  SegmentCache& cache;
  Target& target;
  interp::Machine machine;
  // Signals are masked from a segment's guards to the next place where eager would run a handler.
  compat::SignalMask mask;
  runtime::SegmentPath segment_path;
  // Only the replay of a segment that is not stitched knows of these. Any other step settles them first.
  region::Rooms own_rooms;
  region::Rooms& rooms;                     // those, or a unit's caller's
  std::vector<Ref> private_arguments;       // of such a unit: those that only its caller could reach
  std::unique_ptr<runtime::Ledger> ledger;  // null unless this call is being weighed
  Arrival arrival;

  // What the call has done so far.
  uint64_t replayed = 0;  // the number of segments
  bool has_recorded = false;
  bool has_kept = false;    // a recording
  bool has_missed = false;  // some position had no segment that ran to its exit
};

}  // namespace legato::driver

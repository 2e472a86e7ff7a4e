// What a stitched segment has beside its graph. See `stitch/stitch.h`.
//
// It has no catch-up of its own. Where a statement fails, a *side exit* builds the frames as they were before the part
// that the statement came from, and the call goes on as if the parts had run one by one.
#pragma once

#include <memory>
#include <vector>

#include "record/recording.h"
#include "runtime/notes.h"

namespace legato::runtime {

class Segment;

// An instruction whose read of a tensor decides the path.
struct Fork {
  uint64_t site;
  Line place;
  std::vector<Line> stack;
};

struct SideExit {
  record::Exit exit;
  std::shared_ptr<Segment> part;       // null for the tests that choose one
  std::vector<graph::ValueId> values;  // where each of the part's values is
};

// Of one statement.
struct Stitch {
  std::shared_ptr<const SideExit> exit;
  uint32_t place = 0;                            // in the part
  std::vector<std::shared_ptr<Segment>> blocks;  // each with the whole graph's registers, and regions of its own
};

}  // namespace legato::runtime

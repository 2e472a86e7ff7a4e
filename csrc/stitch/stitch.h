// Stitching: the segments between the joints of captured control flow become one, with `if` and `while` statements.
//
// Each part's guards are answered from a model of what the parts before it leave behind, so nothing is assumed that
// running them one after another would not have tested.
#pragma once

#include "runtime/segment_cache.h"

namespace legato::stitch {

struct Outcome {
  std::shared_ptr<runtime::Segment> segment;  // or null, for the reason given
  std::shared_ptr<const runtime::Fork> fork;  // if that is its arms' difference
  std::string reason;                         // empty if too little has run so far
};

// From the position where the machine stands, for calls like the one at hand. It runs no op, and changes no object.
Outcome stitch(runtime::SegmentCache& cache, interp::Machine& machine);

}  // namespace legato::stitch

// Decides when a call stitches the parts of captured control flow into one segment, and when it gives that segment up.
#pragma once

#include "driver/state.h"

namespace legato::driver {

class Stitcher {
 public:
  explicit Stitcher(CallState& call) : call_(call) {}

  // True if the position, at which the machine stands, has got a new stitched segment.
  bool stitch(Position& position);
  // Stitches at the end of a call, so that `explain` and `export` see the joined graph at once.
  void stitch_for_next_call(Ref frame);

  // A side exit has left this stitched segment, because it lacks an arm.
  void note_side_exit(Position& stitched, const Segment& segment) { left_ = {&stitched, &segment}; }
  // The call has found or recorded that arm. This drops the segment that was left, so that it is stitched again.
  void unstitch();

 private:
  bool may_stitch(const Position& stitched) const;

  CallState& call_;
  std::pair<Position*, const Segment*> left_;
};

}  // namespace legato::driver

// Orders a plan's steps around its commit point, so that a run either completes or changes nothing.
//
// All that can give up comes before the commit point. Writes to inputs come after it, where their readers allow that.
// A write that must come earlier first saves the elements that it overwrites, and a failed run puts just those back.
#pragma once

#include "cpu/grouping.h"

namespace legato::cpu {

// How to take back one write to an input.
struct Undo {
  size_t step;  // that writes
  View written;
  View saved;
  View chosen;  // what was written: a mask of the elements, or the indices of the rows. Absent if it was all
};

struct Schedule {
  std::vector<Group> steps;
  // A dry run computes a later loop without storing anything, to find out whether that would give up.
  std::vector<bool> is_dry_run;
  size_t commit = 0;        // the number of steps before the commit point
  std::vector<Undo> undos;  // in the order of the writes
  Size overhead;            // the cost of saving and of dry runs, in saved elements
};

struct ScheduleOptions {
  bool float_errors;     // a step gives up on a floating-point error
  bool undoable;         // the commit point must be the end
  Size most_held_bytes;  // for saved elements, and for temporaries that wait for a postponed write
};

// Adds temporaries to the graph. Throws Unsupported if no order keeps within the bytes.
Schedule make_schedule(BufferGraph& graph, std::vector<Group> groups, const ScheduleOptions& options);

}  // namespace legato::cpu

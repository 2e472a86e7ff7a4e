// Where segments end under `capture_control_flow`: after each read of a tensor that decides the path (a *fork*), and
// wherever paths may meet again in the frames that have seen one. Such an end is a *joint*.
#pragma once

#include "interp/machine.h"
#include "record/recording.h"

namespace legato::record {

class Forks {
 public:
  Forks(interp::Machine& machine, Marks& marks) : machine_(machine), marks_(marks) {}

  // Whether a marked function is running.
  bool is_captured() const { return marked_depth() < machine_.depth(); }
  // Whether some function has forked, so that segments may be stitched.
  bool have_happened() const { return !marks_.forked_frames.empty(); }
  // Whether a marked function is running, and the current instruction's result is what a `for` statement of the user's
  // iterates over.
  bool is_captured_loop() const;

  // The current instruction is a fork.
  void fork();
  // Before each instruction: says in `stop` if there is a joint here.
  void mark_joint(Stop& stop);

 private:
  // Of the outermost marked frame; or the machine's.
  size_t marked_depth() const;
  uint64_t key_of(size_t depth);

  interp::Machine& machine_;
  Marks& marks_;
  uint64_t fork_ = 0;
  bool has_moved_ = false;
  size_t forked_depth_ = 0;  // the machine's at the last instruction, if that was in a forked frame
};

}  // namespace legato::record

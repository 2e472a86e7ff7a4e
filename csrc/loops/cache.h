// The compiled loops of one function: which loops are taken, their variants, and the machine's steps between two runs.
#pragma once

#include <map>

#include "compat/concurrency.h"
#include "loops/run.h"
#include "record/recording.h"

namespace legato::loops {

// For tests.
inline bool is_enabled = true;
inline bool may_use_machine_code = true;

struct Loop {
  Ref code;
  int32_t head = 0;
  int32_t length = 1;  // in instructions
  std::vector<std::shared_ptr<const Compiled>> variants;
  std::string reason;     // why it was last refused or left, for reports
  bool is_taken = false;  // recordings end at its head
  uint32_t compilations = 0;
  uint32_t refusals = 0;
  uint64_t turns = 0;  // those of the loops inside it too
  uint64_t side_exits = 0;

  // A loop that leaves its code on most turns is left to the segments for a while.
  int64_t debt = 0;
  uint64_t paused_visits = 0;
  uint64_t next_pause = 64;
};

class Cache {
 public:
  // Whether a recording should end here, at a loop's head, since `run` would go on from there.
  bool takes(interp::Machine& machine, record::Turn turn);

  struct Progress {
    std::function<void()> begin;  // called before any of the program runs
    bool has_run = false;
    bool is_stuck = false;  // the instruction at which the machine stands needs a segment
    uint64_t turns = 0;
  };
  // From a loop's head, to the loop's end or to something that it has no code for.
  void run(interp::Machine& machine, compat::SignalMask& mask, Progress& progress);

  // Those that have been taken or refused.
  std::vector<Loop> reported() const;

  bool has_met_large_arrays = false;  // a loop has left its code because regions do better

 private:
  struct Entered {
    std::shared_ptr<const Compiled> variant;
    std::optional<Run> run;
  };

  Loop& loop_at(interp::Machine& machine);
  // Compiles another variant if it must.
  bool enter(Loop& loop, interp::Machine& machine, bool is_recording, Entered& entered);
  // False if the machine has been left to the segments.
  bool run_once(interp::Machine& machine, compat::SignalMask& mask, Progress& progress);
  void step(interp::Machine& machine, Run::Outcome outcome = {});

  std::map<uint64_t, Loop> loops_;  // by site
  Profile profile_;
};

}  // namespace legato::loops

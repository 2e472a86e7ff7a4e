// Which loops are rolled: cut at their back edge, so that one iteration is one segment.
#pragma once

#include "interp/machine.h"
#include "record/recording.h"

namespace legato::record {

// Of a recording so far.
struct Growth {
  size_t statements;  // and effects
  size_t guards;
  uint64_t operations;
};

class Loops {
 public:
  Loops(Marks& marks, History& history, Dynamic dynamic) : marks_(marks), history_(history), dynamic_(dynamic) {}

  // After a jump back, when the recording has this many ops. True if the loop is a rolled one.
  bool turn(interp::Machine& machine, Growth growth, size_t ops);
  // At the end of a recording: a loop over ops whose count of turns has changed is rolled from now on.
  void finish();

 private:
  struct Running {
    std::pair<size_t, int32_t> head;  // depth and instruction, which order loops from the outermost
    uint64_t site;
    size_t first_ops;  // at its first turn
    size_t last_ops;
    uint64_t turns;
  };

  void end_innermost();

  Marks& marks_;
  History& history_;
  Dynamic dynamic_;
  std::vector<Running> running_;
  std::unordered_set<uint64_t> counted_;
  std::pair<size_t, int32_t> outermost_{SIZE_MAX, 0};  // of the user's
};

}  // namespace legato::record

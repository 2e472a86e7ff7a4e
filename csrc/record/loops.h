// Which loops are rolled: cut at their back edge, so that one turn or a few are one segment.
#pragma once

#include <optional>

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
  Loops(interp::Machine& machine, Marks& marks, History& history, Dynamic dynamic)
      : marks_(marks), history_(history), dynamic_(dynamic), first_site_(machine.site()) {}

  // After a jump back, when the recording has this many ops. True if the segment ends here.
  bool turn(interp::Machine& machine, Growth growth, size_t ops);
  // Then the segment ends.
  bool has_left_shared_turns(const interp::Machine& machine) const;
  // At a loop's head. Empty if that is where the recording began.
  std::optional<Turn> start_turn(interp::Machine& machine, bool has_called);
  // At the end of a recording: a loop over ops whose count of turns has changed is rolled from now on.
  void finish();

 private:
  struct Running {
    std::pair<size_t, int32_t> head;  // depth and instruction, which order loops from the outermost
    uint64_t site;
    size_t first_ops;  // at its first turn
    size_t last_ops;
    uint64_t turns;
    size_t first_guards;
  };

  // A rolled loop of which this recording has more than one turn.
  struct Shared {
    size_t depth;
    int32_t last;
  };

  bool is_long(const interp::Machine& machine) const;
  bool takes_another_turn(interp::Machine& machine, Growth growth);
  void end_innermost();

  Marks& marks_;
  History& history_;
  Dynamic dynamic_;
  uint64_t first_site_;  // where the recording began
  std::vector<Running> running_;
  std::unordered_set<uint64_t> counted_;
  std::unordered_map<uint64_t, uint64_t> visits_;  // to each head
  std::optional<Shared> shared_;
  bool has_jumped_back_ = false;
  std::pair<size_t, int32_t> outermost_{SIZE_MAX, 0};  // of the user's
};

}  // namespace legato::record

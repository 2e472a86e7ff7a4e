// Finds out whether compiling pays in one call, and tells the program's `Payoff`.
#pragma once

#include "driver/state.h"
#include "runtime/settings.h"

namespace legato::driver {

using Way = runtime::Payoff::Way;

// Whether the program's calls may be given back to CPython.
inline bool is_weighed(const SegmentCache& cache) { return !runtime::settings.record_all && !cache.options.fullgraph; }

// Has CPython make a call that is one lap of a race, or is compared for reports.
Ref time_cpython(SegmentCache& cache, PyObject* function, Args args, PyObject* keywords);

class Weigher {
 public:
  Weigher(CallState& call, Way way)
      : call_(call),
        way_(way),
        timed_(call.cache.payoff.gain),
        began_(way == Way::kTimedCompiled ? profiler::now() : 0),
        watches_guards_(way == Way::kWithLedger) {
    if (call.target.tally.own.calls == 1) call.target.caller = runtime::calling_line();
    if (way == Way::kWithLedger || (way == Way::kCompiled && call.cache.payoff.gain.wants_ledger())) open_ledger();
    has_whole_ledger_ = call.ledger != nullptr;
  }

  // Notes that the machine stands at a position, which is null if the cache does not have it. It gives the depth of
  // the frame that CPython should take over from here, counting from one, or zero to go on.
  size_t arrive(Position* position);
  // CPython has finished that frame.
  void after_hand_over();
  // The call has returned.
  void finish(Args args, const bytecode::Code& code);

 private:
  void open_ledger();
  size_t depth_to_hand_over(Position* position);
  void judge_by_ledger();

  CallState& call_;
  Way way_;
  runtime::Gain::Call timed_;
  int64_t began_;        // zero unless the call is a lap of a race
  bool watches_guards_;  // a ledger that is only kept for reports hands nothing over
  bool has_whole_ledger_;
  Position::HandOver* mark_ = nullptr;  // the one that is being followed
  int64_t handed_over_at_ = 0;
};

}  // namespace legato::driver

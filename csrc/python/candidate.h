// What is known about a function that `legato run` watches, and whether compiling it pays.
#pragma once

#include <cstdint>
#include <limits>

#include "runtime/counts.h"

namespace legato::python::finder {

// What a call has spent in models, optimizers and compiled functions that it has called. In nanoseconds.
struct Inner {
  int64_t time = 0;
  int64_t investment = 0;  // the most that one of them has cost to record and compile
};

class Candidate {
 public:
  // After a call that was not compiled as a whole.
  void note_watched(int64_t elapsed, Inner inner);
  uint64_t calls() const { return calls_; }

  // Whether the next call should be recorded. The first ones set things up that later ones do not.
  bool is_model_due() const { return calls_ >= kCallsOfAModel; }
  bool is_function_due(bool has_loop) const;
  // It only hands its work on to others, which are compiled already.
  bool is_thin() const;

  // How long the next call may spend on recording. A model has many ops, and is nearly sure to gain.
  int64_t ration(bool is_model) const;

  // After a compiled call. `counts` are those of its compiled function.
  void note_compiled(int64_t elapsed, const runtime::Counts& counts);
  bool keeps_recording() const;
  bool is_slower() const;
  // The payoff's own verdict has been against it for a while.
  bool is_left_to_cpython() const { return fallbacks_in_a_row_ >= kMostFallbacks; }

 private:
  static constexpr uint64_t kCallsOfAModel = 2;
  static constexpr uint64_t kMostFallbacks = 32;
  static constexpr int64_t kNever = std::numeric_limits<int64_t>::max();

  uint64_t calls_ = 0;
  int64_t time_ = 0;  // these leave out the first call
  Inner inner_;
  int64_t shortest_watched_ = kNever;

  runtime::Counts counts_;
  uint64_t fallbacks_in_a_row_ = 0;
  int64_t replay_time_ = 0;
  int64_t lost_ = 0;  // by calls that recorded, beyond a usual call's time
  int64_t shortest_replay_ = kNever;
};

}  // namespace legato::python::finder

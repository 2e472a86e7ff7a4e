// For a call that is only compiled for its loops: goes from one compiled loop to the next without recording.
#pragma once

#include "driver/state.h"

namespace legato::driver {

class LoopSeeker {
 public:
  explicit LoopSeeker(CallState& call) : call_(call) {}

  // Whether `seek` takes the place of recording.
  bool is_on() const {
    const runtime::Scope scope = call_.cache.options.scope;
    return scope == runtime::Scope::kLoops ||
           (scope == runtime::Scope::kLoopsUnlessLarge && !call_.cache.loops.has_met_large_arrays);
  }
  // Runs plainly, up to the head of a compiled loop or to the call's end. That is slower than CPython, and so is
  // rationed. False, having run nothing, once CPython should take over.
  bool seek();

 private:
  bool may_go_on() const;

  CallState& call_;
  int64_t began_ = 0;
  int64_t steps_ = 0;
  bool has_given_up_ = false;
};

}  // namespace legato::driver

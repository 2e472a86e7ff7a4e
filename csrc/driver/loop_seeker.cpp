#include "driver/loop_seeker.h"

#include <unordered_map>

namespace legato::driver {

bool LoopSeeker::may_go_on() const {
  constexpr int64_t kFreeSteps = 20'000;
  constexpr int64_t kNanosecondsPerStep = 2'000;
  return steps_ < kFreeSteps + (profiler::now() - began_) / kNanosecondsPerStep && !compat::is_traced();
}

bool LoopSeeker::seek() {
  constexpr int64_t kStepsPerLook = 256;
  if (has_given_up_) return false;
  if (began_ == 0) began_ = profiler::now();
  interp::Machine& machine = call_.machine;
  call_.mask.lift();
  call_.arrival = {};
  call_.as_work([&] {
    interp::Observer plain(machine);
    std::unordered_map<uint64_t, uint64_t> visits;  // by the site of a loop's head
    const auto is_at_compiled_loop = [&] {
      return machine.top().instruction().loop_end != 0 &&
             call_.cache.loops.takes(machine, {.count = ++visits[machine.site()], .is_split = false});
    };
    do {
      machine.step(plain);
      has_given_up_ = ++steps_ % kStepsPerLook == 0 && !may_go_on();
    } while (machine.depth() > 0 && !has_given_up_ && !is_at_compiled_loop());
  });
  return true;
}

}  // namespace legato::driver

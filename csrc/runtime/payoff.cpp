#include "runtime/payoff.h"

#include <algorithm>

#include "adapter/registry.h"

namespace legato::runtime {
namespace {

// Going from one segment to the next costs several times what CPython takes for an op on single numbers.
constexpr uint64_t kFewestSegmentsToJudge = 64;
constexpr uint64_t kMostSegmentsPerOp = 4;
constexpr uint64_t kFewestStepsToRace = 200;

}  // namespace

bool Payoff::count_down(Args args) {
  if (!slept_on_tensors_ && std::ranges::any_of(args, adapter::is_tensor)) sleep_ = 1;
  return --sleep_ > 0;
}

void Payoff::fall_asleep(bool on_tensors) {
  sleep_ = std::exchange(next_pause_, 4 * next_pause_);
  slept_on_tensors_ = on_tensors;
}

bool Payoff::has_cost_more(const Replayed& replayed) {
  return replayed.segments >= kFewestSegmentsToJudge && kMostSegmentsPerOp * replayed.array_ops < replayed.segments;
}

void Payoff::after_compiled(const Replayed& replayed, double seconds) {
  const bool is_in_doubt = replayed.segments + replayed.plain_statements >= kFewestStepsToRace;
  if (calls_to_race_ > 0) --calls_to_race_;
  compiled_seconds_ = seconds;
  lap_ = !is_in_doubt || calls_to_race_ > 0 ? Lap::kNone : seconds > 0 ? Lap::kCPython : Lap::kCompiled;
}

void Payoff::after_cpython(bool has_won) {
  lap_ = has_won ? Lap::kCompiled : Lap::kNone;
  if (has_won) {
    fall_asleep(true);
  } else {
    calls_to_race_ = std::exchange(next_pause_, 4 * next_pause_);
  }
}

}  // namespace legato::runtime

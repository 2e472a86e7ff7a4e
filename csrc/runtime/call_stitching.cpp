// When a call stitches the parts of captured control flow into a whole, and when it gives a whole up.
#include <algorithm>

#include "runtime/call_state.h"
#include "runtime/profiler.h"
#include "runtime/settings.h"
#include "stitch/stitch.h"

namespace legato::runtime {

using record::Stop;

bool Call::replay_whole(Position& position) {
  const auto replay = [&] {
    guard::Miss ignored;
    const size_t count = position.wholes->variants.size();
    const Lookup lookup = replay_variant(*position.wholes, ignored);
    // One that was found unsafe would only be stitched again.
    if (position.wholes->variants.size() < count && lookup == Lookup::kRepeat)
      position.stitched_in_vain = program_.kept;
    return lookup == Lookup::kReplayed;
  };
  return (position.wholes && replay()) || (stitch(position) && replay());
}

void Call::stitch_for_next_call(Ref frame) {
  machine_.push(std::move(frame));
  Position& position = program_.position_of(machine_);
  PyObject* root = as_object(&machine_.top());
  const auto passes = [&](const auto& whole) { return guard::Loaded({&root, 1}).run(whole->steps); };
  if (!position.wholes || std::ranges::none_of(std::vector(position.wholes->variants), passes)) stitch(position);
}

// Stitching is tried again after each recording, and a few times more.
bool Call::may_stitch(const Position& wholes) const { return wholes.recordings < limits.variants + 2 * program_.kept; }

// True if the position has a new whole.
bool Call::stitch(Position& position) {
  if (program_.limit || position.stitched_in_vain == program_.kept ||
      (position.wholes && !may_stitch(*position.wholes)) ||
      std::ranges::none_of(position.variants, &Segment::ends_at_joint)) {
    return false;
  }
  const int64_t began = profiler::now();
  stitch::Outcome outcome;
  as_work([&] { outcome = stitch::stitch(program_, machine_); });
  target_.tally.add(&Counts::record_seconds, profiler::seconds_since(began));
  if (outcome.whole) {
    if (!position.wholes) position.wholes = std::make_unique<Position>();
    ++position.wholes->recordings;
    program_.charge(*outcome.whole);
    outcome.whole->last_caller = &target_.tally;
    outcome.whole->number = ++program_.recorded;
    log("graphs", [&] { return outcome.whole->start + "\n" + ir::print(outcome.whole->graph); });
    position.wholes->add(std::move(outcome.whole));
    return true;
  }
  position.stitched_in_vain = program_.kept;
  if (outcome.fork) {
    const Stop stop{.reason = outcome.reason, .hint = "give both arms the same effects, and results of one structure"};
    program_.marks.stops.try_emplace(outcome.fork->site, stop);
    program_.forget(*outcome.fork);
    report(stop, outcome.fork->place, outcome.fork->stack);
  } else if (!outcome.reason.empty()) {
    program_.note(
        {"stitching captured control flow", "one graph", "separate segments: " + outcome.reason, locate(machine_)});
  }
  return false;
}

// The call has gone on in a way that the whole it left does not have.
void Call::unstitch() {
  Position* wholes = std::exchange(left_.first, nullptr);
  if (wholes != nullptr && may_stitch(*wholes)) wholes->remove(left_.second);
}

}  // namespace legato::runtime

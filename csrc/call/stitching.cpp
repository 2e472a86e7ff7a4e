// When a call stitches the parts of captured control flow into one segment, and when it gives that segment up.
#include <algorithm>

#include "call/state.h"
#include "runtime/profiler.h"
#include "runtime/settings.h"
#include "stitch/stitch.h"

namespace legato::runtime {

using record::Stop;

bool Call::replay_stitched(Position& position) {
  const auto replay = [&] {
    guard::Miss ignored;
    const size_t count = position.stitched->variants.size();
    const Lookup lookup = replay_variant(*position.stitched, ignored);
    // One that was found unsafe would only be stitched again.
    if (position.stitched->variants.size() < count && lookup == Lookup::kRepeat)
      position.stitched_in_vain = cache_.kept;
    return lookup == Lookup::kReplayed;
  };
  return (position.stitched && replay()) || (stitch(position) && replay());
}

void Call::stitch_for_next_call(Ref frame) {
  machine_.push(std::move(frame));
  Position& position = cache_.position_of(machine_);
  PyObject* root = as_object(&machine_.top());
  const auto passes = [&](const auto& segment) { return guard::Loaded({&root, 1}).run(segment->steps); };
  if (!position.stitched || std::ranges::none_of(std::vector(position.stitched->variants), passes)) stitch(position);
}

// Stitching is tried again after each recording, and a few times more.
bool Call::may_stitch(const Position& stitched) const {
  return stitched.recordings < limits.variants + 2 * cache_.kept;
}

// True if the position has a new stitched segment.
bool Call::stitch(Position& position) {
  if (cache_.limit || position.stitched_in_vain == cache_.kept ||
      (position.stitched && !may_stitch(*position.stitched)) ||
      std::ranges::none_of(position.variants, &Segment::ends_at_joint)) {
    return false;
  }
  const int64_t began = profiler::now();
  stitch::Outcome outcome;
  as_work([&] { outcome = stitch::stitch(cache_, machine_); });
  target_.tally.add(&Counts::record_seconds, profiler::seconds_since(began));
  if (outcome.segment) {
    if (!position.stitched) position.stitched = std::make_unique<Position>();
    ++position.stitched->recordings;
    cache_.charge(*outcome.segment);
    outcome.segment->last_caller = &target_.tally;
    outcome.segment->number = ++cache_.recorded;
    log("graphs", [&] { return outcome.segment->start + "\n" + ir::print(outcome.segment->graph); });
    position.stitched->add(std::move(outcome.segment));
    return true;
  }
  position.stitched_in_vain = cache_.kept;
  if (outcome.fork) {
    const Stop stop{.reason = outcome.reason, .hint = "give both arms the same effects, and results of one structure"};
    cache_.marks.stops.try_emplace(outcome.fork->site, stop);
    cache_.forget(*outcome.fork);
    report(stop, outcome.fork->place, outcome.fork->stack);
  } else if (!outcome.reason.empty()) {
    cache_.note(
        {"stitching captured control flow", "one graph", "separate segments: " + outcome.reason, locate(machine_)});
  }
  return false;
}

// The call has gone on in a way that the stitched segment which it left does not have.
void Call::unstitch() {
  Position* stitched = std::exchange(left_.first, nullptr);
  if (stitched != nullptr && may_stitch(*stitched)) stitched->remove(left_.second);
}

}  // namespace legato::runtime

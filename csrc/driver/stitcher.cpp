#include "driver/stitcher.h"

#include <algorithm>

#include "driver/boundaries.h"
#include "runtime/settings.h"
#include "stitch/stitch.h"

namespace legato::driver {

void Stitcher::stitch_for_next_call(Ref frame) {
  call_.machine.push(std::move(frame));
  Position& position = call_.cache.position_of(call_.machine);
  PyObject* root = as_object(&call_.machine.top());
  const auto passes = [&](const auto& segment) { return guard::Loaded({&root, 1}).run(segment->steps); };
  if (!position.stitched || std::ranges::none_of(std::vector(position.stitched->variants), passes)) stitch(position);
}

// A position may be stitched twice for each recording that the program keeps, and a few times more.
bool Stitcher::may_stitch(const Position& stitched) const {
  return stitched.recordings < limits.variants + 2 * call_.cache.kept;
}

bool Stitcher::stitch(Position& position) {
  SegmentCache& cache = call_.cache;
  if (cache.limit || position.stitched_in_vain == cache.kept ||
      (position.stitched && !may_stitch(*position.stitched)) ||
      std::ranges::none_of(position.variants, &Segment::ends_at_joint)) {
    return false;
  }
  const int64_t began = profiler::now();
  stitch::Outcome outcome;
  call_.as_work([&] { outcome = stitch::stitch(cache, call_.machine); });
  call_.target.tally.add(&Counts::record_seconds, profiler::seconds_since(began));
  if (outcome.segment) {
    if (!position.stitched) position.stitched = std::make_unique<Position>();
    ++position.stitched->recordings;
    cache.charge(*outcome.segment);
    outcome.segment->last_caller = &call_.target.tally;
    outcome.segment->number = ++cache.recorded;
    runtime::log("graphs",
                 [&] { return outcome.segment->notes.start.text() + "\n" + graph::print(outcome.segment->graph); });
    position.stitched->add(std::move(outcome.segment));
    return true;
  }
  position.stitched_in_vain = cache.kept;
  if (outcome.fork) {
    const record::Stop stop{.reason = outcome.reason,
                            .hint = "give both arms the same effects, and results of one structure"};
    cache.marks.stops.try_emplace(outcome.fork->site, stop);
    cache.forget(*outcome.fork);
    report(call_, stop, outcome.fork->place, outcome.fork->stack);
  } else if (!outcome.reason.empty()) {
    cache.note({"stitching captured control flow", "one graph", "separate segments: " + outcome.reason,
                runtime::locate(call_.machine)});
  }
  return false;
}

void Stitcher::unstitch() {
  Position* stitched = std::exchange(left_.first, nullptr);
  if (stitched != nullptr && may_stitch(*stitched)) stitched->remove(left_.second);
}

}  // namespace legato::driver

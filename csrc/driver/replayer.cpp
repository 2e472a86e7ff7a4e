#include "driver/replayer.h"

#include <algorithm>

#include "driver/boundaries.h"
#include "driver/recording.h"
#include "driver/sight.h"
#include "driver/units.h"
#include "interp/ownership.h"
#include "runtime/settings.h"

namespace legato::driver {
namespace {

using profiler::Activity;

// A part that is replayed more often than this is not about to be stitched, and so gets regions of its own.
constexpr uint64_t kMostHitsOfAPart = 64;

bool verifies() { return runtime::settings.verify && !has_other_threads(); }

void verify(const Segment& segment, Args frames, bool passes) {
  LEGATO_ASSERT(guard::Loaded(frames).run(segment.steps) == passes);
}

}  // namespace

// One run of a position's guards, which lasts through the replay that it leads to.
struct Replayer::Lookup {
  Lookup(Position& position, Args frames, Args private_objects, compat::SignalMask& mask)
      : position(position), private_objects(private_objects), loaded(frames), monitor(loaded, mask) {}

  Position& position;
  Args private_objects;  // sorted: those that only the call's own frames can reach
  guard::Loaded loaded;
  runtime::Monitor monitor;
};

bool Replayer::replay(Position& position, guard::Miss& miss) {
  position.history.allows_switch = position.history.allows_switch && call_.arrival.allows_switch;
  if (call_.arrival.at_joint) {
    position.history.is_joint = true;
  } else if (!call_.cache.marks.forked_frames.empty()) {
    call_.rooms.settle_all();
    if (position.stitched && replay_stitched(position)) return true;
    if (stitcher_.stitch(position) && replay_stitched(position)) return true;
  }
  for (;; miss = {}) {
    const Outcome outcome = replay_variant(position, miss);
    if (outcome != Outcome::kRepeat) return outcome == Outcome::kReplayed;
  }
}

bool Replayer::replay_stitched(Position& position) {
  guard::Miss ignored;
  const size_t count = position.stitched->variants.size();
  const Outcome outcome = replay_variant(*position.stitched, ignored);
  // A segment that was removed as unsafe would come out the same if it were stitched again.
  if (position.stitched->variants.size() < count && outcome == Outcome::kRepeat)
    position.stitched_in_vain = call_.cache.kept;
  return outcome == Outcome::kReplayed;
}

Replayer::Outcome Replayer::replay_variant(Position& position, guard::Miss& miss) {
  profiler::Span guards(Activity::kGuards, &call_.target.tally, [] { return "guards"; });
  SmallVector<PyObject*, 32> private_objects;
  if (position.has_private_writes && has_other_threads()) interp::list_private_objects(call_.machine, private_objects);
  SmallVector<PyObject*, 8> frames;
  call_.machine.list_frames(frames);
  Lookup lookup(position, frames, private_objects, call_.mask);
  if (const auto shortcut = position.last ? position.last->shortcuts.shortcut_for(frames) : nullptr) {
    const std::shared_ptr<Segment> segment = position.last;
    if (shortcut->run(lookup.loaded)) {
      if (verifies()) verify(*segment, frames, true);
      guards.end();
      lookup.monitor.attach(*segment, shortcut.get());
      return run(lookup, *segment, shortcut->outputs());
    }
  }
  const std::shared_ptr<const guard::Tree<Segment>> tree = position.tree;
  if (const std::shared_ptr<Segment>* found = tree ? tree->find(lookup.loaded, miss) : nullptr) {
    Segment& segment = **found;
    if (verifies()) verify(segment, frames, true);
    if (position.last != *found && position.tree == tree) position.last = *found;
    if (!lookup.monitor.has_switched())
      call_.as_work([&] { segment.shortcuts.learn(segment.steps, segment.sources, lookup.loaded); });
    miss.found = {};
    guards.end();
    lookup.monitor.attach(segment, nullptr);
    return run(lookup, segment, segment.sources);
  }
  if (call_.arrival.allows_switch) call_.mask.lift();
  lookup.loaded.truncate(0);
  if (verifies() && position.tree == tree) {
    for (const auto& variant : std::vector(position.variants)) verify(*variant, frames, false);
  }
  return Outcome::kMissed;
}

bool Replayer::breaks_order(const Segment& segment) const {
  return segment.holds_writes_back() && (!segment.is_transaction() || call_.cache.marks.is_contended);
}

// The segment may have been recorded before there was a second thread, and so may mix ops with shared writes.
bool Replayer::is_safe_beside_threads(Lookup& lookup, const Segment& segment, const runtime::Registers& registers) {
  if (!segment.lets_others_run) return true;
  call_.cache.marks.is_concurrent = true;
  const auto is_private = [&](graph::ValueId id) {
    return std::ranges::binary_search(lookup.private_objects, registers[id]);
  };
  if (std::ranges::all_of(segment.private_inputs, is_private)) return !breaks_order(segment);
  lookup.position.history.shares_all = true;
  return false;
}

// The guards have passed, and have loaded the graph's inputs at `places`.
Replayer::Outcome Replayer::run(Lookup& lookup, Segment& segment, std::span<const guard::Source> places) {
  runtime::Monitor& monitor = lookup.monitor;
  record::Marks& marks = call_.cache.marks;
  const bool is_part = call_.arrival.at_joint || (segment.ends_at_joint && !marks.forked_frames.empty());
  std::unique_ptr<runtime::Failure> failure;
  {
    runtime::Registers registers(segment.graph);
    registers.tally = &call_.target.tally;
    registers.monitor = &monitor;
    registers.rooms = segment.stitches.empty() ? &call_.rooms : nullptr;
    for (size_t i = 0; i < places.size(); ++i) {
      PyObject* input = lookup.loaded[places[i]];
      registers.set(segment.graph.inputs[i], Ref::borrow(input));
      segment.addresses[i] = input;
    }
    const bool has_threads = has_other_threads();
    const bool is_outdated = has_threads ? !is_safe_beside_threads(lookup, segment, registers)
                                         : marks.is_concurrent && breaks_order(segment);
    if (is_outdated || !segment.drops.are_harmless(segment, call_.machine, lookup.loaded, registers)) {
      lookup.position.remove(&segment);
      return Outcome::kRepeat;
    }
    if (marks.is_concurrent && !(call_.arrival.allows_switch && segment.allows_switch)) monitor.deferred = &deferred_;
    const bool needs_regions = !segment.is_compiled() && (!is_part || segment.hits >= kMostHitsOfAPart);
    const bool compiles = needs_regions && monitor.deferred == nullptr;
    if (needs_regions && !compiles)
      deferred_.emplace_back([this, held = segment.shared_from_this()] { compile(*held); });
    if ((compiles || (has_threads && segment.lets_others_run)) && !monitor.hold_readings()) return Outcome::kRepeat;
    if (compiles) call_.as_work([&] { compile(segment); });
    if ((compiles || monitor.has_switched()) && postponed_errors == 0 && !monitor.is_fresh()) return Outcome::kRepeat;

    if (is_part) stitcher_.unstitch();
    segment.last_caller = registers.tally;
    ++segment.hits;
    ++call_.replayed;
    profiler::Span running(Activity::kSegment, registers.tally, [&] { return segment.name(); });
    failure = segment.replay(registers, lookup.loaded, call_.machine, call_.segment_path, call_.ledger.get());
    if (const double seconds = running.end(); seconds > 0) {
      ++segment.notes.timed_replays;
      segment.notes.seconds += seconds;
    }
  }
  if (failure) {
    call_.rooms.settle_all();
  } else if (call_.rooms.is_used()) {
    settle_what_can_be_seen(call_, segment);
  }
  // Another thread has changed what these sites read. The next recording will not read it ahead of an op.
  for (const uint64_t site : monitor.stale_sites) {
    if (marks.fresh_reads.insert(site).second) lookup.position.remove(&segment);
  }
  if (failure && failure->is_dropped) {
    marks.is_contended = true;
    lookup.position.remove(&segment);
    return Outcome::kRepeat;
  }
  if (failure) {
    recover(lookup.position, segment, *failure);
    return Outcome::kReplayed;
  }
  call_.arrival = {.allows_switch = segment.allows_switch, .at_joint = is_part && segment.ends_at_joint};
  if (segment.boundary) call_.target.note(segment.boundary);
  if (segment.ends_apart) {
    run_apart(call_, segment.unit_method.get());
  } else if (segment.leaves_an_instruction) {
    interp::Observer plain(call_.machine);
    cross(call_, segment.boundary.get(), plain);
  }
  return Outcome::kReplayed;
}

void Replayer::recover(Position& position, Segment& segment, runtime::Failure& failure) {
  call_.arrival.allows_switch = true;
  // A signal came too early to wait for the segment's end. More may come, so from now on writes are not held back.
  record::Marks& marks = call_.cache.marks;
  if (failure.was_left && segment.holds_writes_back()) marks.is_concurrent = marks.is_contended = true;
  if (!failure.has_moved) return catch_up(call_, stitcher_, position, segment, failure);
  call_.arrival.at_joint = true;
  if (!failure.raised && !failure.was_left) stitcher_.note_side_exit(position, segment);
  if (failure.part) catch_up(call_, stitcher_, call_.cache.position_of(call_.machine), *failure.part, failure);
}

void Replayer::compile(Segment& segment) {
  const profiler::Span span(Activity::kCompiling, nullptr, [&] { return segment.name(); });
  segment.compile(call_.cache.backend, call_.target.tally);
}

void Replayer::run_deferred() {
  call_.as_work([&] {
    for (const std::function<void()>& work : std::exchange(deferred_, {})) work();
  });
}

}  // namespace legato::driver

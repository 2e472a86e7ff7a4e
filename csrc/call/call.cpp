// The path of a cache hit, and what decides whether a call takes it at all.
#include <algorithm>

#include "base/scope.h"
#include "call/state.h"
#include "interp/handover.h"
#include "interp/ownership.h"
#include "runtime/profiler.h"
#include "runtime/settings.h"

namespace legato::runtime {
namespace {

using profiler::Activity;

// A part that is replayed more often than this is not about to be stitched, and so gets regions of its own.
constexpr uint64_t kMostHitsOfAPart = 64;

void verify_hit(const Segment& segment, Args frames) { LEGATO_ASSERT(guard::Loaded(frames).run(segment.steps)); }

void verify_miss(const Position& position, Args frames) {
  for (const auto& variant : std::vector(position.variants)) LEGATO_ASSERT(!guard::Loaded(frames).run(variant->steps));
}

void reject(SegmentCache& cache, Target& target, const bytecode::Code& code) {
  const std::string why = code.is_generator ? "it is a generator function" : code.rejection;
  const auto boundary = cache.intern({text_of(code.object->co_qualname) + "() runs in CPython: " + why,
                                      "compile the functions that it calls", text_of(code.object->co_filename),
                                      code.object->co_firstlineno});
  target.note(boundary);
  if (!cache.options.fullgraph) return;
  throw_error(capture_error(*boundary));
}

Target::Crossing& crossing_of(std::vector<Target::Crossing>& all, const std::shared_ptr<const Boundary>& boundary) {
  const auto known = std::ranges::find(all, boundary, &Target::Crossing::boundary);
  return known != all.end() ? *known : all.emplace_back(Target::Crossing{boundary, 0});
}

void check_framework(SegmentCache& cache, Args args) {
  std::vector<const ir::Graph*> graphs;
  const auto segments = cache.segments();
  for (const auto& segment : segments) {
    if (segment->has_tensor_work) graphs.push_back(&segment->graph);
  }
  cache.backend.check_framework(args, graphs);
}

}  // namespace

Ref Call::run(Ref frame) {
  machine_.push(std::move(frame));
  if (!advance_or_raise(true)) return {};
  while (machine_.depth() > 0) advance_or_raise(false);
  mask_.lift();
  if (!deferred_.empty()) do_deferred_work();
  interp::hand_over_generators(machine_.result);
  return std::move(machine_.result);
}

void Call::do_deferred_work() {
  as_work([&] {
    for (const std::function<void()>& work : std::exchange(deferred_, {})) work();
  });
}

void Call::attend_to_others() {
  mask_.lift();
  if (!deferred_.empty()) do_deferred_work();
  as_work(poll);
}

void Call::compile(Segment& segment) {
  const profiler::Span span(Activity::kCompiling, nullptr, [&] { return "segment " + std::to_string(segment.number); });
  segment.compile(cache_.backend, target_.tally);
}

// An error of Legato's own, or a signal's, is raised where the program stands, so that its `finally` blocks run.
bool Call::advance_or_raise(bool at_entry) {
  try {
    if (at_entry) return advance(true);
    if (allows_switch_) attend_to_others();
    // A boundary may have started a debugger, which must see the callees' lines.
    if (compat::is_traced()) {
      mask_.lift();
      machine_.step(plain_);
    } else {
      advance(false);
    }
    return true;
  } catch (...) {
    if (machine_.depth() == 0) throw;
    set_error_from_exception();
  }
  at_joint_ = false;
  discarding_ = allows_switch_ = true;
  machine_.interrupt();
  return true;
}

// Moves the machine on by a segment and its boundary. False if it leaves the whole call to CPython.
bool Call::advance(bool at_entry) {
  Position* position = cache_.limit ? cache_.find_position(machine_) : &cache_.position_of(machine_);
  if (hands_over(position)) return true;
  guard::Miss miss;
  if (position != nullptr) {
    position->history.allows_switch = position->history.allows_switch && allows_switch_;
    if (at_joint_) {
      position->history.is_joint = true;
    } else if (!cache_.marks.forked_frames.empty() && replay_stitched(*position)) {
      return true;
    }
    Lookup lookup = replay_variant(*position, miss);
    while (lookup == Lookup::kRepeat) lookup = replay_variant(*position, miss = {});
    if (lookup == Lookup::kReplayed) return true;
  }
  has_missed_ = true;
  std::optional<Cause> cause;
  if (is_within_limits() && position != nullptr && may_record(*position, miss, cause)) {
    record(*position, nullptr, std::move(cause));
    return true;
  }
  miss = {};
  if (!at_entry && machine_.depth() > 0) finish_in_cpython(machine_.depth());
  return !at_entry;
}

Call::Lookup Call::replay_variant(Position& position, guard::Miss& miss) {
  profiler::Span guards(Activity::kGuards, &target_.tally, [] { return "guards"; });
  SmallVector<PyObject*, 32> private_objects;
  if (position.has_private_writes && has_other_threads()) interp::list_private_objects(machine_, private_objects);
  SmallVector<PyObject*, 8> frames;
  machine_.list_frames(frames);
  guard::Loaded loaded(frames);
  Monitor monitor(loaded, mask_);
  if (const auto shortcut = position.last ? position.last->shortcuts.shortcut_for(frames) : nullptr) {
    const std::shared_ptr<Segment> segment = position.last;
    if (shortcut->run(loaded)) {
      if (settings.verify && !has_other_threads()) verify_hit(*segment, frames);
      guards.end();
      monitor.attach(*segment, shortcut.get());
      return replay(position, *segment, monitor, loaded, shortcut->outputs(), private_objects);
    }
  }
  const std::shared_ptr<const guard::Tree<Segment>> tree = position.tree;
  if (const std::shared_ptr<Segment>* segment = tree ? tree->find(loaded, miss) : nullptr) {
    if (settings.verify && !has_other_threads()) verify_hit(**segment, frames);
    if (position.last != *segment && position.tree == tree) position.last = *segment;
    if (!monitor.has_switched()) (*segment)->shortcuts.learn((*segment)->steps, (*segment)->sources, loaded);
    miss.found = {};
    guards.end();
    monitor.attach(**segment, nullptr);
    return replay(position, **segment, monitor, loaded, (*segment)->sources, private_objects);
  }
  if (allows_switch_) mask_.lift();
  loaded.truncate(0);
  if (settings.verify && !has_other_threads() && position.tree == tree) verify_miss(position, frames);
  return Lookup::kMissed;
}

// It may have been recorded when there were none.
bool Call::is_safe_beside_threads(Position& position, const Segment& segment, const Registers& registers,
                                  Args private_objects) {
  if (!segment.lets_others_run) return true;
  cache_.marks.is_concurrent = true;
  const auto is_private = [&](ir::ValueId id) { return std::ranges::binary_search(private_objects, registers[id]); };
  if (std::ranges::all_of(segment.private_inputs, is_private)) return !segment.has_shared_writes;
  position.history.shares_all = true;
  return false;
}

Call::Lookup Call::replay(Position& position, Segment& segment, Monitor& monitor, guard::Loaded& loaded,
                          std::span<const guard::Source> places, Args private_objects) {
  const bool is_part = at_joint_ || (segment.ends_at_joint && !cache_.marks.forked_frames.empty());
  const auto name = [&] { return "segment " + std::to_string(segment.number); };
  std::unique_ptr<Failure> failure;
  {
    Registers registers(segment.graph);
    registers.tally = &target_.tally;
    registers.monitor = &monitor;
    for (size_t i = 0; i < places.size(); ++i) {
      registers.set(segment.graph.inputs[i], Ref::borrow(loaded[places[i]]));
      segment.addresses[i] = loaded[places[i]];
    }
    const bool has_threads = has_other_threads();
    const bool is_outdated = has_threads ? !is_safe_beside_threads(position, segment, registers, private_objects)
                                         : cache_.marks.is_concurrent && segment.holds_writes_back();
    if (is_outdated || !segment.drops.are_harmless(segment, machine_, loaded, registers)) {
      position.remove(&segment);
      return Lookup::kRepeat;
    }
    if (cache_.marks.is_concurrent && !(allows_switch_ && segment.allows_switch)) monitor.deferred = &deferred_;
    const bool needs_regions = !segment.is_compiled() && (!is_part || segment.hits >= kMostHitsOfAPart);
    const bool compiles = needs_regions && monitor.deferred == nullptr;
    if (needs_regions && !compiles)
      deferred_.emplace_back([this, held = segment.shared_from_this()] { compile(*held); });
    if ((compiles || (has_threads && segment.lets_others_run)) && !monitor.hold_readings()) return Lookup::kRepeat;
    if (compiles) as_work([&] { compile(segment); });
    if ((compiles || monitor.has_switched()) && postponed_errors == 0 && !monitor.is_fresh()) return Lookup::kRepeat;

    if (is_part) unstitch();
    segment.last_caller = &target_.tally;
    ++segment.hits;
    ++replayed_;
    profiler::Span running(Activity::kSegment, &target_.tally, name);
    failure = segment.replay(registers, loaded, machine_, segment_path_, ledger_.get());
    if (const double seconds = running.end(); seconds > 0) {
      ++segment.notes.timed_replays;
      segment.notes.seconds += seconds;
    }
  }
  // The next recording makes those reads in their places.
  const size_t known = cache_.marks.fresh_reads.size();
  cache_.marks.fresh_reads.insert(monitor.stale_sites.begin(), monitor.stale_sites.end());
  if (cache_.marks.fresh_reads.size() > known) position.remove(&segment);
  go_on_after(position, segment, is_part, std::move(failure));
  return Lookup::kReplayed;
}

void Call::go_on_after(Position& position, Segment& segment, bool is_part, std::unique_ptr<Failure> failure) {
  allows_switch_ = failure || segment.allows_switch;
  // A signal has come too early to wait for the end. More may come, so from now on writes are not held back.
  if (failure && failure->was_left && segment.holds_writes_back()) cache_.marks.is_concurrent = true;
  if (failure && !failure->has_moved) return catch_up(position, segment, *failure);
  at_joint_ = failure || (is_part && segment.ends_at_joint);
  if (failure && !failure->raised && !failure->was_left) left_ = {&position, &segment};
  if (failure && failure->part) catch_up(cache_.position_of(machine_), *failure->part, *failure);
  if (failure) return;
  discarding_ = false;
  if (segment.boundary) target_.note(segment.boundary);
  if (segment.leaves_an_instruction) cross(segment.boundary.get(), plain_);
}

// Runs the instruction that a segment has left.
void Call::cross(const Boundary* boundary, interp::Observer& observer) {
  const profiler::Span span(Activity::kBoundary, &target_.tally, [&] {
    return boundary != nullptr ? boundary->file + ":" + std::to_string(boundary->line) + ": " + boundary->reason
                               : "an instruction between segments";
  });
  mask_.lift();
  as_work([&] { machine_.step(observer); });
  segment_path_.crossed(machine_);
}

void Target::note(const std::shared_ptr<const Boundary>& boundary) {
  if (crossing_of(boundaries, boundary).count++ == 0) tally.add(&Counts::boundaries);
}

void Target::add(const Target& other) {
  for_each_count([&](const char* /*name*/, auto member) { tally.own.*member += other.tally.own.*member; });
  for (const Crossing& crossing : other.boundaries) crossing_of(boundaries, crossing.boundary).count += crossing.count;
  tally.own.boundaries = boundaries.size();
}

Ref call_compiled(SegmentCache& cache, Target& target, PyObject* function, Args args, PyObject* keywords) {
  target.tally.add(&Counts::calls);
  Call call(cache, target);
  const Payoff::Way way = is_weighed(cache) ? cache.payoff.next(args) : Payoff::Way::kCompiled;
  if (way == Payoff::Way::kCPython || compat::is_traced()) return {};
  if (way == Payoff::Way::kTimedCPython) return time_cpython(cache, function, args, keywords);
  const int64_t began = way == Payoff::Way::kTimedCompiled ? profiler::now() : 0;
  if (way == Payoff::Way::kWithLedger) call.open_ledger();
  const bytecode::Code& code = bytecode::code_of(PyFunction_GET_CODE(function));
  if (code.is_generator || !code.rejection.empty()) {
    reject(cache, target, code);
    return {};
  }
  interp::Defaults defaults;
  Ref frame = interp::bind(function, code, args, keywords, defaults);
  if (!frame) return {};
  const NestedCall nested;
  if (cache.backend.may_not_suit()) check_framework(cache, args);
  Ref result = call.run(std::move(frame));
  if (cache.backend.may_not_suit()) check_framework(cache, args);
  if (cache.backend.is_out_of_time() && !cache.limit) call.note_compile_time();
  if (result && call.has_recorded() && !cache.marks.forked_frames.empty()) {
    if (Ref again = interp::bind(function, code, args, keywords, defaults)) call.stitch_for_next_call(std::move(again));
  }
  if (is_weighed(cache)) call.weigh(way, args, code, began);
  return result;
}

}  // namespace legato::runtime

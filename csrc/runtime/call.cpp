// The path of a cache hit, and what decides whether a call takes it at all.
#include <algorithm>

#include "adapter/registry.h"
#include "base/scope.h"
#include "runtime/call_state.h"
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

void reject(Program& program, Target& target, const bytecode::Code& code) {
  const std::string why = code.is_generator ? "it is a generator function" : code.rejection;
  const auto boundary = program.intern({text_of(code.object->co_qualname) + "() runs in CPython: " + why,
                                        "compile the functions that it calls", text_of(code.object->co_filename),
                                        code.object->co_firstlineno});
  target.note(boundary);
  if (!program.options.fullgraph) return;
  throw_error(capture_error(*boundary));
}

Target::Crossing& crossing_of(std::vector<Target::Crossing>& all, const std::shared_ptr<const Boundary>& boundary) {
  const auto known = std::ranges::find(all, boundary, &Target::Crossing::boundary);
  return known != all.end() ? *known : all.emplace_back(Target::Crossing{boundary, 0});
}

void check_framework(Program& program, Args args) {
  std::vector<const ir::Graph*> graphs;
  const auto segments = program.segments();
  for (const auto& segment : segments) {
    if (segment->has_tensor_work) graphs.push_back(&segment->graph);
  }
  program.backend.check_framework(args, graphs);
}

void note_loss(Program& program, const PyCodeObject& code, const char* why) {
  program.note({"replay is faster than CPython",
                "so",
                std::string("not so: ") + why,
                {text_of(code.co_filename), code.co_firstlineno, text_of(code.co_qualname)}});
}

[[gnu::cold]] Ref time_cpython(Program& program, PyObject* function, Args args, PyObject* keywords) {
  require_stack();
  const double rival = program.payoff.start_cpython();
  const int64_t began = profiler::now();
  Ref result = call(function, args, keywords);
  const bool has_won = profiler::seconds_since(began) < rival;
  program.payoff.after_cpython(has_won);
  if (has_won) {
    note_loss(program, *bytecode::code_of(PyFunction_GET_CODE(function)).object,
              "a call in CPython was timed, and beat one with this many small ops");
  }
  return result;
}

// `began` is zero unless the call was timed.
void weigh(Program& program, const Call& call, const bytecode::Code& code, Args args, int64_t began) {
  if (!program.has_tensor_work) return program.payoff.fall_asleep(std::ranges::any_of(args, adapter::is_tensor));
  if (program.has_heavy_ops) return;
  if (Payoff::has_cost_more(call.replayed())) {
    note_loss(program, *code.object, "a loop of short segments computes with single numbers");
    return program.payoff.fall_asleep(true);
  }
  if (program.backend.native && !code.hidden)
    program.payoff.after_compiled(call.replayed(),
                                  began != 0 && !call.has_recorded() ? profiler::seconds_since(began) : 0);
}

}  // namespace

Ref Call::run(Ref frame) {
  machine_.push(std::move(frame));
  if (!advance_or_raise(true)) return {};
  while (machine_.depth() > 0) advance_or_raise(false);
  return std::move(machine_.result);
}

// An error of Legato's own, or a signal's, is raised where the program stands, so that its `finally` blocks run.
bool Call::advance_or_raise(bool at_entry) {
  try {
    if (at_entry) return advance(true);
    poll();
    // A boundary may have started a debugger, which must see the callees' lines.
    compat::is_traced() ? machine_.step(plain_) : void(advance(false));
    return true;
  } catch (...) {
    if (machine_.depth() == 0) throw;
    set_error_from_exception();
  }
  at_joint_ = false;
  discarding_ = true;
  machine_.interrupt();
  return true;
}

// Moves the machine on by a segment and its boundary. False if it leaves the whole call to CPython.
bool Call::advance(bool at_entry) {
  Position* position = program_.limit ? program_.find_position(machine_) : &program_.position_of(machine_);
  guard::Miss miss;
  if (position != nullptr) {
    if (at_joint_) {
      position->history.is_joint = true;
    } else if (!program_.marks.forked_frames.empty() && replay_whole(*position)) {
      return true;
    }
    if (replay_variant(*position, miss)) return true;
  }
  std::optional<Cause> cause;
  if (is_within_limits() && position != nullptr && may_record(*position, miss, cause))
    return record(*position, nullptr, std::move(cause)), true;
  miss = {};
  at_joint_ = false;
  if (!at_entry && machine_.depth() > 0) machine_.run(plain_, machine_.depth() - 1);
  return !at_entry;
}

// False if no variant's guards pass.
bool Call::replay_variant(Position& position, guard::Miss& miss) {
  profiler::Span guards(Activity::kGuards, &target_.tally, [] { return "guards"; });
  SmallVector<PyObject*, 8> frames;
  machine_.list_frames(frames);
  guard::Loaded loaded(frames);
  if (const auto shortcut = position.last ? position.last->lessons.shortcut_for(frames) : nullptr) {
    const std::shared_ptr<Segment> segment = position.last;
    if (shortcut->run(loaded)) {
      if (settings.verify) verify_hit(*segment, frames);
      guards.end();
      return replay(position, *segment, loaded, shortcut->outputs()), true;
    }
  }
  const std::shared_ptr<const guard::Tree<Segment>> tree = position.tree;
  if (const std::shared_ptr<Segment>* segment = tree ? tree->find(loaded, miss) : nullptr) {
    if (settings.verify) verify_hit(**segment, frames);
    if (position.last != *segment && position.tree == tree) position.last = *segment;
    (*segment)->lessons.learn((*segment)->steps, (*segment)->sources, loaded);
    miss.found = {};
    guards.end();
    return replay(position, **segment, loaded, (*segment)->sources), true;
  }
  loaded.truncate(0);
  if (settings.verify && position.tree == tree) verify_miss(position, frames);
  return false;
}

void Call::replay(Position& position, Segment& segment, guard::Loaded& loaded, std::span<const guard::Source> places) {
  const bool is_part = at_joint_ || (segment.ends_at_joint && !program_.marks.forked_frames.empty());
  if (is_part) unstitch();
  const auto name = [&] { return "segment " + std::to_string(segment.number); };
  profiler::Span compiling(Activity::kCompiling, nullptr, name);
  if (segment.hits > 0) compiling.cancel();
  if (!is_part || segment.hits >= kMostHitsOfAPart) segment.compile(program_.backend, target_.tally);
  compiling.end();
  ++segment.hits;
  ++replayed_.segments;
  replayed_.array_ops += segment.array_ops;

  replayed_.plain_statements += segment.plain_statements;
  profiler::Span running(Activity::kSegment, &target_.tally, name);
  std::optional<Failure> failure = segment.replay(loaded, places, machine_, target_.tally, trail_);
  if (const double seconds = running.end(); seconds > 0) {
    ++segment.notes.timed_replays;
    segment.notes.seconds += seconds;
  }
  if (failure && !failure->has_moved) return catch_up(position, segment, *failure);
  at_joint_ = failure || (is_part && segment.ends_at_joint);
  if (failure && !failure->raised) left_ = {&position, &segment};
  if (failure && failure->part) catch_up(program_.position_of(machine_), *failure->part, *failure);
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
  machine_.step(observer);
  trail_.crossed(machine_);
}

void Target::note(const std::shared_ptr<const Boundary>& boundary) {
  if (crossing_of(boundaries, boundary).count++ == 0) tally.add(&Counts::boundaries);
}

void Target::add(const Target& other) {
  for_each_count([&](const char* /*name*/, auto member) { tally.own.*member += other.tally.own.*member; });
  for (const Crossing& crossing : other.boundaries) crossing_of(boundaries, crossing.boundary).count += crossing.count;
  tally.own.boundaries = boundaries.size();
}

Ref call_compiled(Program& program, Target& target, PyObject* function, Args args, PyObject* keywords) {
  target.tally.add(&Counts::calls);
  Call call(program, target);
  if (program.payoff.stays_asleep(args) || compat::is_traced()) return {};
  if (program.payoff.lap() == Payoff::Lap::kCPython) return time_cpython(program, function, args, keywords);
  const int64_t began = program.payoff.lap() == Payoff::Lap::kCompiled ? profiler::now() : 0;
  const bytecode::Code& code = bytecode::code_of(PyFunction_GET_CODE(function));
  if (code.is_generator || !code.rejection.empty()) return reject(program, target, code), Ref();
  interp::Defaults defaults;
  Ref frame = interp::bind(function, code, args, keywords, defaults);
  if (!frame) return {};
  const NestedCall nested;
  if (program.backend.may_not_suit()) check_framework(program, args);
  Ref result = call.run(std::move(frame));
  if (program.backend.may_not_suit()) check_framework(program, args);
  if (program.backend.is_out_of_time() && !program.limit) call.note_compile_time();
  if (result && call.has_recorded() && !program.marks.forked_frames.empty()) {
    if (Ref again = interp::bind(function, code, args, keywords, defaults)) call.stitch_for_next_call(std::move(again));
  }
  if (!settings.record_all && !program.options.fullgraph) weigh(program, call, code, args, began);
  return result;
}

}  // namespace legato::runtime

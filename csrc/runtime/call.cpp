#include "runtime/call.h"

#include <algorithm>
#include <bit>

#include "adapter/registry.h"
#include "record/recorder.h"
#include "runtime/profiler.h"
#include "runtime/settings.h"
#include "stitch/stitch.h"

namespace legato::runtime {
namespace {

using profiler::Activity;
using record::Stop;

// Recordings at one position. Each reprieve allows a few more.
constexpr uint32_t kMostRecordings = 32;
constexpr uint32_t kMostReprieves = 4;
constexpr uint32_t kRecordingsPerReprieve = 8;
// After this many, a set-up is taken for something that happens on every call.
constexpr uint32_t kMostSetUps = 3;
// A part that is replayed more often than this is not about to be stitched, and so gets regions of its own.
constexpr uint64_t kMostHitsOfAPart = 64;

// Completes an instruction whose call has been made already.
class Given final : public interp::Observer {
 public:
  Given(interp::Machine& machine, Stop& stop) : Observer(machine), stop_(stop) {}

  Ref call(PyObject* /*callable*/, Args /*args*/, PyObject* /*keywords*/) override {
    if (stop_.kind != Stop::Kind::kRaised) return std::move(stop_.outcome);
    restore_error(std::move(stop_.outcome));
    throw PythonError{};
  }
  void raised(PyObject* exception) override { interp::chain(exception, machine_.handled()); }

 private:
  Stop& stop_;
};

std::string guards_text(const guard::Steps& steps) {
  std::string text;
  for (guard::Source i = 0; i < steps.size(); ++i) {
    if (steps[i].test != guard::Test::kNone) text += guard::describe_test(steps, i) + "\n";
  }
  return text;
}

// Why there is another recording: a miss, and the instruction that needed what failed.
struct Cause {
  Miss miss;
  uint64_t site;
};

class Call {
 public:
  Call(Program& program, Target& target) : program_(program), target_(target) {}
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call() {
    if (replayed_ && !recorded_) target_.tally.add(&Counts::replays);
    if (!replayed_ && !recorded_) target_.tally.add(&Counts::fallbacks);
  }

  Ref run(Ref frame) {
    machine_.push(std::move(frame));
    if (!advance(true)) return {};
    while (machine_.depth() > 0) {
      try {
        interp::poll();
      } catch (const PythonError&) {
        machine_.interrupt();
      }
      // A boundary may have started a debugger, which must see the callees' lines.
      compat::is_traced() ? machine_.step(plain_) : void(advance(false));
    }
    return std::move(machine_.result);
  }

  // So that the graph is whole as soon as its last arm has run, rather than from the next call on.
  void stitch_for_next_call(Ref frame) {
    machine_.push(std::move(frame));
    Position& position = program_.position_of(machine_);
    PyObject* root = as_object(&machine_.top());
    const auto passes = [&](const auto& whole) { return guard::Loaded({&root, 1}).run(whole->steps); };
    if (!position.wholes || std::ranges::none_of(std::vector(position.wholes->variants), passes)) stitch(position);
  }

  bool has_recorded() const { return recorded_; }

 private:
  // Moves the machine on by a segment and its boundary. False if it leaves the whole call to CPython.
  bool advance(bool at_entry) {
    Position& position = program_.position_of(machine_);
    guard::Miss miss;
    if (at_joint_) {
      position.history.is_joint = true;
    } else if (!program_.marks.forked_frames.empty()) {
      guard::Miss ignored;
      if ((position.wholes && replay_variant(*position.wholes, ignored)) ||
          (stitch(position) && replay_variant(*position.wholes, ignored)))
        return true;
    }
    if (replay_variant(position, miss)) return true;
    std::optional<Cause> cause;
    if (may_record(position, miss, cause)) return record(position, nullptr, std::move(cause)), true;
    at_joint_ = false;
    if (!at_entry && machine_.depth() > 0) machine_.run(plain_, machine_.depth() - 1);
    return !at_entry;
  }

  // False if no variant's guards pass.
  bool replay_variant(Position& position, guard::Miss& miss) {
    profiler::Span guards(Activity::kGuards, &target_.tally, [] { return "guards"; });
    SmallVector<PyObject*, 8> frames;
    for (const interp::Activation& activation : machine_.stack()) frames.push_back(as_object(activation.frame));
    guard::Loaded loaded(frames);
    if (position.last && position.last->shortcut) {
      const std::shared_ptr<Segment> segment = position.last;
      const std::shared_ptr<const guard::Shortcut> shortcut = segment->shortcut;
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
      (*segment)->learn(loaded);
      miss.found = {};
      guards.end();
      return replay(position, **segment, loaded, (*segment)->sources), true;
    }
    loaded.truncate(0);
    if (settings.verify && position.tree == tree) verify_miss(position, frames);
    return false;
  }

  // Stitching is tried again after each recording, and a few times more.
  bool may_stitch(const Position& wholes) const { return wholes.recordings < kMostRecordings + 2 * program_.kept; }

  // True if the position has a new whole.
  bool stitch(Position& position) {
    if (position.stitched_in_vain == program_.kept || (position.wholes && !may_stitch(*position.wholes)) ||
        std::ranges::none_of(position.variants, &Segment::ends_at_joint)) {
      return false;
    }
    const int64_t began = profiler::now();
    stitch::Outcome outcome = stitch::stitch(program_, machine_);
    target_.tally.add(&Counts::record_seconds, static_cast<double>(profiler::now() - began) * 1e-9);
    if (outcome.whole) {
      if (!position.wholes) position.wholes = std::make_unique<Position>();
      ++position.wholes->recordings;
      outcome.whole->last_caller = &target_.tally;
      outcome.whole->number = ++program_.recorded;
      log("graphs", [&] { return outcome.whole->start + "\n" + ir::print(outcome.whole->graph); });
      position.wholes->add(std::move(outcome.whole));
      return true;
    }
    position.stitched_in_vain = program_.kept;
    if (outcome.fork) {
      const Stop stop{.reason = outcome.reason,
                      .hint = "give both arms the same effects, and results of one structure"};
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
  void unstitch() {
    Position* wholes = std::exchange(left_.first, nullptr);
    if (wholes != nullptr && may_stitch(*wholes)) wholes->remove(left_.second);
  }

  static void verify_hit(const Segment& segment, Args frames) {
    LEGATO_ASSERT(guard::Loaded(frames).run(segment.steps));
  }

  static void verify_miss(const Position& position, Args frames) {
    for (const auto& variant : std::vector(position.variants))
      LEGATO_ASSERT(!guard::Loaded(frames).run(variant->steps));
  }

  void replay(Position& position, Segment& segment, guard::Loaded& loaded, std::span<const guard::Source> places) {
    const bool is_part = at_joint_ || (segment.ends_at_joint && !program_.marks.forked_frames.empty());
    if (is_part) unstitch();
    const auto name = [&] { return "segment " + std::to_string(segment.number); };
    profiler::Span compiling(Activity::kCompiling, nullptr, name);
    if (segment.hits > 0) compiling.cancel();
    if (!is_part || segment.hits >= kMostHitsOfAPart) segment.compile(program_.backend, target_.tally);
    compiling.end();
    replayed_ = true;
    ++segment.hits;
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
  void cross(const Boundary* boundary, interp::Observer& observer) {
    const profiler::Span span(Activity::kBoundary, &target_.tally, [&] {
      return boundary != nullptr ? boundary->file + ":" + std::to_string(boundary->line) + ": " + boundary->reason
                                 : "an instruction between segments";
    });
    machine_.step(observer);
    trail_.crossed(machine_);
  }

  void catch_up(Position& position, Segment& segment, Failure& failure) {
    target_.tally.add(&Counts::catch_ups);
    discarding_ = failure.raised;
    std::optional<Cause> cause;
    if (!failure.raised) {
      const ir::Statement& statement = segment.graph.body.statements[failure.statement];
      const uint64_t site = segment.sites[failure.statement];
      const bool again = position.failures[site]++ > 0;
      if (statement.kind != ir::Kind::kCheck) {
        if (again) program_.marks.stops.try_emplace(site, Stop{Stop::Kind::kQuiet});
      } else if (again || !segment.may_turn_dynamic.contains(failure.statement)) {
        position.history.splits.insert(site);
      }
      const bool has_answer = !failure.journal.answers.empty() && statement.kind == ir::Kind::kCheck;
      cause = Cause{
          {ir::print(segment.graph, statement),
           statement.kind == ir::Kind::kCheck ? brief(segment.graph.constant(statement.operands[1])) : "as recorded",
           has_answer && segment.may_turn_dynamic.contains(failure.statement)
               ? brief(failure.journal.answers.back().value.get())
               : "another result"},
          site};
      position.remove(&segment);
    }
    record(position, &failure.journal, std::move(cause));
  }

  bool may_record(Position& position, guard::Miss& miss, std::optional<Cause>& cause) {
    const Ref found = std::move(miss.found);  // which must not outlive its place in the program
    if (position.wasted >= kMostRecordings) {
      ++position.wasted;
      if (!std::has_single_bit(position.wasted)) return false;
    }
    const auto* variant = static_cast<const Segment*>(miss.variant);
    if (variant != nullptr) ++position.misses[variant->step_sites[miss.step]];
    if (position.recordings >= kMostRecordings + position.reprieves * kRecordingsPerReprieve) {
      if (variant == nullptr) return false;
      Stop stop{.reason = "more than " + std::to_string(kMostRecordings) + " variants were recorded, since " +
                          guard::describe_source(variant->steps, miss.step) + " keeps changing",
                .hint = "pass what changes as a tensor"};
      if (position.reprieves == kMostReprieves) {
        if (position.misses[0]++ == 0 || program_.options.fullgraph) report(stop);
        return false;
      }
      // The instruction that most often needed what changed becomes a boundary.
      ++position.reprieves;
      const auto worst = std::ranges::max_element(position.misses, {}, [](const auto& pair) { return pair.second; });
      program_.marks.stops.try_emplace(worst->first, std::move(stop));
      position.misses.clear();
    }
    if (variant != nullptr) {
      cause =
          Cause{{guard::describe_test(variant->steps, miss.step), guard::describe_expected(variant->steps, miss.step),
                 guard::describe_found(variant->steps[miss.step], found.get())},
                variant->step_sites[miss.step]};
    }
    return true;
  }

  // Whether the segment that ends so is worth having. It may turn the stop into a boundary.
  bool is_worth_keeping(Position& position, Stop& stop) {
    if (stop.kind == Stop::Kind::kSetUp && ++position.set_ups > kMostSetUps && !discarding_)
      stop.kind = Stop::Kind::kBoundary;
    const bool is_one_off =
        stop.kind == Stop::Kind::kSetUp || (stop.kind == Stop::Kind::kRaised && position.raises++ == 0);
    return !is_one_off;
  }

  std::optional<record::Recording> finish(record::Recorder& recorder, bool ends_call) {
    try {
      return recorder.finish();
    } catch (const record::Unrebuildable& object) {
      if (object.birthplace != 0) {
        program_.marks.stops.try_emplace(
            object.birthplace,
            Stop{.kind = ends_call ? Stop::Kind::kBoundary : Stop::Kind::kQuiet,
                 .reason = "a " + object.what + " that is made here outlives its segment, and cannot be rebuilt"});
      }
    } catch (const Stop&) {
      return std::nullopt;
    } catch (const PythonError&) {
      // The program has run, and only its recording is lost.
      if (PyErr_ExceptionMatches(PyExc_Exception) == 0) throw;
      PyErr_Clear();
    }
    return std::nullopt;
  }

  // A site is only a hash, so its line is found by running up to it.
  void run_to(Cause& cause, record::Recorder& recorder) {
    while (machine_.depth() > 0 && machine_.site() != cause.site) machine_.step(recorder);
    if (machine_.depth() > 0) cause.miss.place = locate(machine_);
  }

  void record(Position& position, record::Journal* journal, std::optional<Cause> cause) {
    call(settings.load_adapters, {});
    const int64_t began = profiler::now();
    Notes notes{locate(machine_), call(hooks.contexts, {})};
    profiler::Span span(Activity::kRecording, nullptr, [&] { return notes.start.text(); });
    if (cause) cause->miss.place = notes.start;
    uint64_t number = 0;
    recorded_ = true;
    const uint32_t turned = position.history.turned;
    std::optional<Stop> stop;
    std::optional<record::Recording> recording;
    Ref exception;
    {
      record::Recorder recorder(machine_, program_.marks, position.history, program_.options.dynamic, journal);
      if (settings.verify && journal == nullptr) recorder.trace.verify_guards();
      try {
        if (cause) run_to(*cause, recorder);
        machine_.run(recorder);
      } catch (Stop& thrown) {
        stop = std::move(thrown);
      } catch (const PythonError&) {
        exception = take_error();
      }
      program_.has_tensor_work = program_.has_tensor_work || recorder.trace.recording.has_tensor_work;
      const bool keep =
          (!stop || is_worth_keeping(position, *stop)) && !exception && !discarding_ && !recorder.is_spoiled();
      if (keep) recording = finish(recorder, !stop);
      if (recording) trail_.recorded(number = ++program_.recorded, *recording, recorder.trace, notes);
    }
    span.end();
    target_.tally.add(&Counts::record_seconds, static_cast<double>(profiler::now() - began) * 1e-9);
    if (cause) {
      cause->miss.segment = number;
      program_.note(std::move(cause->miss));
    }
    if (!recording && !discarding_) ++position.wasted;
    if (exception) {
      restore_error(std::move(exception));
      throw PythonError{};
    }
    if (journal != nullptr && !journal->is_spent()) {
      throw_error(PyExc_RuntimeError,
                  "an op failed in a compiled function whose Python state another thread has changed meanwhile");
    }
    const bool is_boundary = stop && (stop->kind == Stop::Kind::kBoundary ||
                                      (stop->kind == Stop::Kind::kRaised && recording && !program_.options.fullgraph));
    const std::shared_ptr<const Boundary> boundary = is_boundary ? report(*stop) : nullptr;
    const bool leaves_an_instruction = stop && stop->kind != Stop::Kind::kCut && stop->kind != Stop::Kind::kSpoiled;
    // The next call will not come by the position where this one goes on, so what it records there is of no use.
    discarding_ = stop && (stop->kind == Stop::Kind::kSetUp || stop->kind == Stop::Kind::kSpoiled ||
                           (discarding_ && stop->kind == Stop::Kind::kCut));
    at_joint_ = stop && stop->is_joint && !program_.marks.forked_frames.empty();
    // Between joints, the variants that took a value for a constant would only be needless arms.
    if (position.history.is_joint && position.history.turned != turned) position.clear();
    if (recording) {
      auto segment = std::make_shared<Segment>(std::move(*recording));
      segment->boundary = boundary;
      segment->leaves_an_instruction = leaves_an_instruction;
      segment->last_caller = &target_.tally;
      segment->number = number;
      segment->start = notes.start.text();
      segment->notes = std::move(notes);
      segment->ends_at_joint = stop && stop->is_joint;
      if (stop && stop->fork != 0)
        segment->fork = std::make_shared<Fork>(Fork{stop->fork, locate(machine_), stack_of(machine_)});
      unstitch();
      keep(position, std::move(segment));
    }
    if (stop && stop->outcome) {
      Given given(machine_, *stop);
      cross(boundary.get(), given);
    } else if (leaves_an_instruction) {
      cross(boundary.get(), plain_);
    }
  }

  void keep(Position& position, std::shared_ptr<Segment> segment) {
    ++position.recordings;
    ++program_.kept;
    target_.tally.add(&Counts::recordings);
    log("graphs", [&] { return segment->start + "\n" + ir::print(segment->graph); });
    log("guards", [&] { return segment->start + "\n" + guards_text(segment->steps); });
    position.add(std::move(segment));
  }

  // Under `fullgraph` it ends the call: `finally` blocks run, but no handler can keep the error from the caller.
  std::shared_ptr<const Boundary> report(const Stop& stop) {
    return report(stop, locate(machine_), stack_of(machine_));
  }

  std::shared_ptr<const Boundary> report(const Stop& stop, const Line& place, std::vector<Line> stack) {
    std::shared_ptr<const Boundary> boundary =
        program_.intern({stop.reason, stop.hint, place.file, place.line, std::move(stack)});
    target_.note(boundary);
    if (!program_.options.fullgraph && !forbids_boundary(machine_)) return boundary;
    const Ref error = capture_error(*boundary);
    restore_error(error);
    machine_.interrupt();
    machine_.run(plain_);
    restore_error(error);
    throw PythonError{};
  }

  Program& program_;
  Target& target_;
  interp::Machine machine_;
  interp::Observer plain_{machine_};
  Trail trail_;
  bool replayed_ = false;
  bool recorded_ = false;
  bool discarding_ = false;
  bool at_joint_ = false;
  std::pair<Position*, const Segment*> left_;  // a whole, by a side exit, and where it is kept

 public:
  static Ref capture_error(const Boundary& boundary) {
    return checked(PyObject_CallFunction(settings.capture_error, "sssi", boundary.reason.c_str(), boundary.hint.c_str(),
                                         boundary.file.c_str(), boundary.line));
  }
};

void reject(Program& program, Target& target, const bytecode::Code& code) {
  const std::string why = code.is_generator ? "it is a generator function" : code.rejection;
  const auto boundary = program.intern({text_of(code.object->co_qualname) + "() runs in CPython: " + why,
                                        "compile the functions that it calls", text_of(code.object->co_filename),
                                        code.object->co_firstlineno});
  target.note(boundary);
  if (!program.options.fullgraph) return;
  restore_error(Call::capture_error(*boundary));
  throw PythonError{};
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

bool stays_asleep(Program& program, Args args) {
  if (program.sleep == 0) return false;
  if (!program.slept_on_tensors && std::ranges::any_of(args, adapter::is_tensor)) program.sleep = 1;
  return --program.sleep > 0;
}

}  // namespace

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
  if (stays_asleep(program, args) || compat::is_traced()) return {};
  const bytecode::Code& code = bytecode::code_of(PyFunction_GET_CODE(function));
  if (code.is_generator || !code.rejection.empty()) return reject(program, target, code), Ref();
  interp::Defaults defaults;
  Ref frame = interp::bind(function, code, args, keywords, defaults);
  if (!frame) return {};
  if (Py_EnterRecursiveCall("") != 0) throw PythonError{};
  const std::unique_ptr<PyObject, void (*)(PyObject*)> leave(function, [](PyObject*) { Py_LeaveRecursiveCall(); });
  if (program.backend.may_not_suit()) check_framework(program, args);
  Ref result = call.run(std::move(frame));
  if (program.backend.may_not_suit()) check_framework(program, args);
  if (result && call.has_recorded() && !program.marks.forked_frames.empty()) {
    if (Ref again = interp::bind(function, code, args, keywords, defaults)) call.stitch_for_next_call(std::move(again));
  }
  if (!program.has_tensor_work && !settings.record_all && !program.options.fullgraph) {
    program.sleep = std::exchange(program.next_sleep, 4 * program.next_sleep);
    program.slept_on_tensors = std::ranges::any_of(args, adapter::is_tensor);
  }
  return result;
}

}  // namespace legato::runtime

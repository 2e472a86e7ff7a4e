// What a call does on a miss or a failed statement: whether to record, and what to keep.
#include <algorithm>
#include <bit>

#include "adapter/registry.h"
#include "base/interruptions.h"
#include "base/limits.h"
#include "call/state.h"
#include "record/tokens.h"
#include "runtime/profiler.h"
#include "runtime/settings.h"

namespace legato::runtime {

using profiler::Activity;
using record::Stop;

namespace {

// Each extension of its limit allows a position a few more recordings.
constexpr uint32_t kMostExtensions = 4;
constexpr uint32_t kRecordingsPerExtension = 8;
// After this many, a set-up is taken for something that happens on every call.
constexpr uint32_t kMostSetUps = 3;

// Completes an instruction whose call has been made already.
class Given final : public interp::Observer {
 public:
  Given(interp::Machine& machine, Stop& stop) : Observer(machine), stop_(stop) {}

  Ref call(PyObject* /*callable*/, Args /*args*/, PyObject* /*keywords*/) override {
    if (stop_.kind != Stop::Kind::kRaised && stop_.kind != Stop::Kind::kUnwinds) return std::move(stop_.outcome);
    throw_error(std::move(stop_.outcome));
  }
  void raised(PyObject* exception) override { interp::chain(exception, machine_.handled()); }

 private:
  Stop& stop_;
};

// The catch-up has not come to the statement that failed.
[[noreturn]] void fail_off_path(record::Journal& journal) {
  if (record::Journal::Answer& last = journal.answers.back(); last.raised) throw_error(std::move(last.value));
  throw_error(PyExc_RuntimeError,
              "an op failed in a compiled function whose Python state another thread has changed meanwhile");
}

std::string guards_text(const guard::Steps& steps) {
  std::string text;
  for (guard::Source i = 0; i < steps.size(); ++i) {
    if (steps[i].test != guard::Test::kNone) text += guard::describe_test(steps, i) + "\n";
  }
  return text;
}

}  // namespace

Ref capture_error(const Boundary& boundary) {
  return checked(PyObject_CallFunction(settings.capture_error, "sssi", boundary.reason.c_str(), boundary.hint.c_str(),
                                       boundary.file.c_str(), boundary.line));
}

void Call::catch_up(Position& position, Segment& segment, Failure& failure) {
  target_.tally.add(&Counts::catch_ups);
  has_missed_ = true;
  discarding_ = failure.raised || failure.was_left;
  std::optional<Cause> cause;
  const uint64_t site = segment.sites[failure.statement];
  const uint32_t turned = position.history.turned;
  if (!discarding_) {
    const ir::Statement& statement = segment.graph.body.statements[failure.statement];
    const bool again = position.failures[site]++ > 0;
    if (statement.kind != ir::Kind::kCheck) {
      if (again) cache_.marks.stops.try_emplace(site, Stop{Stop::Kind::kQuiet});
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
  // One read may give several sizes, which turn dynamic one after the other.
  if (position.history.turned != turned) position.failures.erase(site);
}

bool Call::is_within_limits() {
  if (cache_.limit) {
    cross_limit();
  } else if (cache_.bytes() > limits.cache_megabytes << 20U) {
    report(record::at_limit(limits.cache_megabytes, "MB of recordings"));
  }
  return !cache_.limit;
}

void Call::note_compile_time() {
  const auto segments = cache_.segments();
  report(record::at_limit(limits.compile_seconds, "seconds of compiling"),
         segments.empty() ? Line{} : segments.back()->notes.start, {});
}

bool Call::may_record(Position& position, guard::Miss& miss, std::optional<Cause>& cause) {
  const Ref found = std::move(miss.found);  // which must not outlive its place in the program
  if (position.wasted >= limits.variants) {
    if (position.wasted++ == limits.variants) {
      cache_.note(
          {"a recording is kept", "so",
           "not so, " + std::to_string(limits.variants) + " times: the call raised, or other code ran meanwhile",
           locate(machine_)});
    }
    if (!std::has_single_bit(position.wasted)) return false;
  }
  const auto* variant = static_cast<const Segment*>(miss.variant.get());
  if (variant != nullptr) ++position.misses[variant->step_sites[miss.step]];
  if (position.recordings >= limits.variants + position.limit_extensions * kRecordingsPerExtension) {
    Stop stop{.reason = "the limit of " + std::to_string(limits.variants) + " variants is reached, since " +
                        (variant != nullptr ? guard::describe_source(variant->steps, miss.step) : "an op's result") +
                        " keeps changing",
              .hint = "pass what changes as a tensor"};
    if (position.limit_extensions == kMostExtensions || variant == nullptr) {
      if (position.misses[0]++ == 0 || cache_.options.fullgraph) report(stop);
      return false;
    }
    // The instruction that most often needed what changed becomes a boundary.
    ++position.limit_extensions;
    const auto worst = std::ranges::max_element(position.misses, {}, [](const auto& pair) { return pair.second; });
    cache_.marks.stops.try_emplace(worst->first, std::move(stop));
    position.misses.clear();
  }
  if (variant != nullptr) {
    cause = Cause{{guard::describe_test(variant->steps, miss.step), guard::describe_expected(variant->steps, miss.step),
                   guard::describe_found(variant->steps[miss.step], found.get())},
                  variant->step_sites[miss.step]};
  }
  return true;
}

// A boundary inside a function that is to run whole becomes one at its call, from the next recording on. It gives the
// depth of that function's outermost frame, or zero.
size_t Call::move_out(Stop& stop) {
  if (stop.kind != Stop::Kind::kBoundary || cache_.options.fullgraph) return 0;
  for (size_t depth = 1; depth < machine_.depth(); ++depth) {
    PyObject* function = machine_.stack()[depth].frame->function();
    if (adapter::role_of(function) != adapter::Role::kWhole) continue;
    stop.reason = "in " + name_of(function) + "(), " + stop.reason;
    cache_.marks.stops.try_emplace(machine_.site(depth - 1), Stop{.reason = stop.reason, .hint = stop.hint});
    return depth;
  }
  return 0;
}

// Whether the segment that ends so is worth having. It may turn the stop into a boundary.
bool Call::is_worth_keeping(Position& position, Stop& stop) {
  if (stop.kind == Stop::Kind::kSetUp && ++position.set_ups > kMostSetUps && !discarding_)
    stop.kind = Stop::Kind::kBoundary;
  const bool is_one_off =
      stop.kind == Stop::Kind::kSetUp || (stop.kind == Stop::Kind::kRaised && position.raises++ == 0);
  return !is_one_off && stop.kind != Stop::Kind::kLimit;
}

std::optional<record::Recording> Call::finish(record::Recorder& recorder, bool ends_call) {
  try {
    return recorder.finish();
  } catch (const record::Unrebuildable& object) {
    if (object.birthplace != 0) {
      cache_.marks.stops.try_emplace(
          object.birthplace,
          Stop{.kind = ends_call ? Stop::Kind::kBoundary : Stop::Kind::kQuiet,
               .reason = "a " + object.what + " that is made here outlives its segment, and cannot be rebuilt"});
    }
  } catch (const Stop&) {
    return std::nullopt;
  } catch (const PythonError&) {
    // The program has run, and only its recording is lost.
    if (is_interrupted()) throw;
    PyErr_Clear();
  }
  return std::nullopt;
}

// A site is only a hash, so its line is found by running up to it.
void Call::run_to(Cause& cause, record::Recorder& recorder) {
  while (machine_.depth() > 0 && machine_.site() != cause.site) machine_.step(recorder);
  if (machine_.depth() > 0) cause.miss.place = locate(machine_);
}

// Runs the machine under a recorder, for as long as that goes.
Call::Attempt Call::attempt(Position& position, record::Journal* journal, std::optional<Cause>& cause) {
  const int64_t began = profiler::now();
  Attempt made{.notes = {locate(machine_), call(hooks.contexts, {})}};
  std::optional<Stop>& stop = made.stop;
  {
    const profiler::Span span(Activity::kRecording, nullptr, [&] { return made.notes.start.text(); });
    if (cause) cause->miss.place = made.notes.start;
    recorded_ = true;
    record::Recorder recorder(machine_, cache_.marks, position.history, cache_.options.dynamic, journal,
                              cache_.recording_time, mask_);
    if (settings.verify && journal == nullptr && !has_other_threads()) recorder.trace.verify_guards();
    try {
      if (cause) run_to(*cause, recorder);
      machine_.run(recorder);
    } catch (Stop& thrown) {
      stop = std::move(thrown);
    } catch (const PythonError&) {
      made.exception = take_error();
    }
    if (stop && !stop->allows_switch && has_other_threads()) compat::TimeSlice::renew();
    cache_.has_tensor_work = cache_.has_tensor_work || recorder.trace.recording.has_tensor_work;
    if (ledger_) ledger_->add_recording(recorder.trace.recording);
    if (stop) made.unrecorded_depth = move_out(*stop);
    const bool keeps = (!stop || is_worth_keeping(position, *stop)) && !made.exception && !discarding_ &&
                       !cache_.limit && !recorder.is_spoiled() && made.unrecorded_depth == 0;
    if (keeps) made.recording = finish(recorder, !stop);
    if (made.recording && !position.has_variant(made.recording->steps))
      segment_path_.recorded(made.number = ++cache_.recorded, *made.recording, recorder.trace, made.notes);
    record::restore_originals(recorder, {{made.exception.get(), stop ? stop->outcome.get() : nullptr}});
  }
  target_.tally.add(&Counts::record_seconds, profiler::seconds_since(began));
  return made;
}

void Call::record(Position& position, record::Journal* journal, std::optional<Cause> cause) {
  std::optional<compat::TimeSlice> slice;
  if (has_other_threads()) slice.emplace();
  if (allows_switch_ && journal == nullptr) call(settings.load_adapters, {});
  const uint32_t turned = position.history.turned;
  Attempt made = attempt(position, journal, cause);
  slice.reset();
  std::optional<Stop>& stop = made.stop;
  if (cause) {
    cause->miss.segment = made.number;
    cache_.note(std::move(cause->miss));
  }
  if (!made.recording && !discarding_) ++position.wasted;
  allows_switch_ = !stop || stop->allows_switch;
  if (allows_switch_) mask_.lift();
  if (made.exception) throw_error(std::move(made.exception));
  if (journal != nullptr && !journal->is_spent()) fail_off_path(*journal);
  if (stop && stop->kind == Stop::Kind::kLimit) {
    at_joint_ = false;
    if (cache_.limit) {
      cross_limit();
    } else {
      report(*stop);
    }
    return;
  }
  const bool is_boundary = stop && (stop->kind == Stop::Kind::kBoundary ||
                                    (stop->kind == Stop::Kind::kRaised && made.recording && !cache_.options.fullgraph));
  const std::shared_ptr<const Boundary> boundary = is_boundary ? report(*stop) : nullptr;
  // The next call will not come by the position where this one goes on, so what it records there is of no use.
  discarding_ = stop && (stop->kind == Stop::Kind::kSetUp || stop->kind == Stop::Kind::kSpoiled ||
                         (discarding_ && stop->kind == Stop::Kind::kCut));
  at_joint_ = stop && stop->is_joint && !cache_.marks.forked_frames.empty();
  // Between joints, the variants that took a value for a constant would only be needless arms.
  if (position.history.is_joint && position.history.turned != turned) position.clear();
  if (made.number != 0) keep(position, segment_of(made, boundary));
  if (stop && stop->outcome) {
    Given given(machine_, *stop);
    cross(boundary.get(), given);
  } else if (stop && stop->leaves_an_instruction()) {
    cross(boundary.get(), plain_);
  }
  if (made.unrecorded_depth != 0) as_work([&] { machine_.finish_in_cpython(made.unrecorded_depth); });
}

std::shared_ptr<Segment> Call::segment_of(Attempt& made, std::shared_ptr<const Boundary> boundary) {
  const std::optional<Stop>& stop = made.stop;
  auto segment = std::make_shared<Segment>(std::move(*made.recording));
  segment->boundary = std::move(boundary);
  segment->leaves_an_instruction = stop && stop->leaves_an_instruction();
  segment->allows_switch = !stop || stop->allows_switch;
  segment->last_caller = &target_.tally;
  segment->number = made.number;
  segment->start = made.notes.start.text();
  segment->notes = std::move(made.notes);
  segment->ends_at_joint = stop && stop->is_joint;
  if (stop && stop->fork != 0)
    segment->fork = std::make_shared<Fork>(Fork{stop->fork, locate(machine_), stack_of(machine_)});
  return segment;
}

void Call::keep(Position& position, std::shared_ptr<Segment> segment) {
  unstitch();
  ++position.recordings;
  ++cache_.kept;
  cache_.charge(*segment);
  target_.tally.add(&Counts::recordings);
  log("graphs", [&] { return segment->start + "\n" + ir::print(segment->graph); });
  log("guards", [&] { return segment->start + "\n" + guards_text(segment->steps); });
  position.add(std::move(segment));
}

std::shared_ptr<const Boundary> Call::report(const Stop& stop) {
  return report(stop, locate(machine_), stack_of(machine_));
}

std::shared_ptr<const Boundary> Call::report(const Stop& stop, const Line& place, std::vector<Line> stack) {
  std::shared_ptr<const Boundary> boundary =
      cache_.intern({stop.reason, stop.hint, place.file, place.line, std::move(stack)});
  if (stop.kind == Stop::Kind::kLimit) cache_.limit = boundary;
  target_.note(boundary);
  if (cache_.options.fullgraph || forbids_boundary(machine_)) forbid(*boundary);
  return boundary;
}

void Call::cross_limit() {
  target_.note(cache_.limit);
  if (cache_.options.fullgraph) forbid(*cache_.limit);
}

// Ends the call: `finally` blocks run, but no handler can keep the error from the caller.
void Call::forbid(const Boundary& boundary) {
  const Ref error = capture_error(boundary);
  mask_.lift();
  restore_error(error);
  machine_.interrupt();
  machine_.run(plain_);
  throw_error(error);
}

}  // namespace legato::runtime

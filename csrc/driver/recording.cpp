#include "driver/recording.h"

#include <algorithm>
#include <bit>

#include "adapter/registry.h"
#include "base/interruptions.h"
#include "driver/boundaries.h"
#include "driver/units.h"
#include "record/assertions.h"
#include "runtime/settings.h"

namespace legato::driver {
namespace {

using record::Stop;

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

// The failed guard or check that has led to a recording, and the site of the instruction that needed it.
struct Cause {
  runtime::Miss miss;
  uint64_t site;
  std::vector<const void*> culprits;  // the modules in whose calls it lies
};

std::vector<const void*> modules_at(const Segment& segment, record::ModuleCall::Range record::ModuleCall::* range,
                                    size_t index) {
  std::vector<const void*> modules;
  for (const record::ModuleCall& call : segment.module_calls) {
    if ((call.*range).contains(index)) modules.push_back(call.module);
  }
  return modules;
}

// Python that goes through all of a model's layers, say for their device, takes as long to record as the model does.
bool walks_through_layers(const record::Recording& recording) {
  constexpr size_t kFewestGuards = 1500;
  constexpr size_t kGuardsPerStatement = 25;
  return recording.module_calls.empty() &&
         recording.steps.size() >= kFewestGuards + kGuardsPerStatement * recording.graph.body.statements.size();
}

// Whether the program has so little tensor work outside its large modules, and so many variants there, that it is
// better left to CPython. The modules then stay compiled, as units.
bool is_only_glue(SegmentCache& cache, const interp::Machine& machine, const Position& position,
                  const guard::Miss& miss) {
  constexpr uint32_t kMostRepeats = 16;
  constexpr uint32_t kFewestRepeats = 6;
  constexpr uint64_t kFewestOpsOfARecording = 8;
  record::Modules& modules = cache.marks.modules;
  // A value that misses for a second time has not turned dynamic, and will go on missing.
  const auto* variant = static_cast<const Segment*>(miss.variant.get());
  const bool is_endless =
      modules.has_units && variant != nullptr && position.misses.contains(variant->step_sites[miss.step]);
  const bool is_dear = modules.has_units && position.walks_through_layers;
  const bool keeps_missing = modules.repeats >= (is_endless ? kFewestRepeats : kMostRepeats) &&
                             modules.own_ops < kFewestOpsOfARecording * modules.recordings;
  if (!modules.are_all_that_is_compiled && (is_dear || keeps_missing) && !modules.is_root &&
      !modules.large_types.empty() && !runtime::settings.record_all) {
    modules.are_all_that_is_compiled = true;
    cache.note({"replay is faster than CPython", "so",
                "not so: the Python around its modules keeps changing, and so runs in CPython. They stay compiled",
                runtime::locate(machine)});
  }
  return modules.are_all_that_is_compiled;
}

// Applies the limits of one position. It fills in `cause` if a variant has missed.
bool may_record(CallState& call, Position& position, guard::Miss& miss, std::optional<Cause>& cause) {
  const Ref found = std::move(miss.found);  // held any longer, it could die later than in eager
  if (position.wasted >= limits.variants) {
    if (position.wasted++ == limits.variants) {
      call.cache.note(
          {"a recording is kept", "so",
           "not so, " + std::to_string(limits.variants) + " times: the call raised, or other code ran meanwhile",
           runtime::locate(call.machine)});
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
      if (position.misses[0]++ == 0 || call.cache.options.fullgraph) report(call, stop);
      return false;
    }
    // The instruction that most often needed what changed becomes a boundary.
    ++position.limit_extensions;
    const auto worst = std::ranges::max_element(position.misses, {}, [](const auto& pair) { return pair.second; });
    call.cache.marks.stops.try_emplace(worst->first, std::move(stop));
    position.misses.clear();
  }
  if (variant != nullptr) {
    cause = Cause{{guard::describe_test(variant->steps, miss.step), guard::describe_expected(variant->steps, miss.step),
                   guard::describe_found(variant->steps[miss.step], found.get())},
                  variant->step_sites[miss.step],
                  modules_at(*variant, &record::ModuleCall::steps, miss.step)};
  }
  return true;
}

// One run of the machine under a recorder, from a position to the next. With a journal, it is a catch-up.
class Attempt {
 public:
  Attempt(CallState& call, Stitcher& stitcher, Position& position, record::Journal* journal, std::optional<Cause> cause)
      : call_(call), stitcher_(stitcher), position_(position), journal_(journal), cause_(std::move(cause)) {}

  void run() {
    std::optional<compat::TimeSlice> slice;
    if (has_other_threads()) slice.emplace();
    if (arrival_.allows_switch && journal_ == nullptr) call(runtime::settings.load_adapters, {});
    const uint32_t turned = position_.history.turned;
    const int64_t began = profiler::now();
    record();
    call_.target.tally.add(&Counts::record_seconds, profiler::seconds_since(began));
    slice.reset();
    if (cause_) {
      cause_->miss.segment = number_;
      cache_.note(std::move(cause_->miss));
    }
    if (!recording_ && !arrival_.is_accidental) ++position_.wasted;
    arrival_.allows_switch = !stop_ || stop_->allows_switch;
    if (arrival_.allows_switch) call_.mask.lift();
    if (exception_) throw_error(std::move(exception_));
    if (journal_ != nullptr && !journal_->is_spent()) fail_off_path(*journal_);
    if (stops_at(Stop::Kind::kLimit)) {
      arrival_.at_joint = false;
      return report_limit(call_, *stop_);
    }
    const bool is_boundary =
        stops_at(Stop::Kind::kBoundary) || (stops_at(Stop::Kind::kRaised) && recording_ && !cache_.options.fullgraph);
    const std::shared_ptr<const Boundary> boundary = is_boundary ? report(call_, *stop_) : nullptr;
    arrival_.is_accidental = stops_at(Stop::Kind::kSetUp) || stops_at(Stop::Kind::kSpoiled) ||
                             (arrival_.is_accidental && stops_at(Stop::Kind::kCut));
    arrival_.at_joint = stop_ && stop_->is_joint && !cache_.marks.forked_frames.empty();
    // A value has turned dynamic. The variants that took it for a constant would become needless arms when stitched.
    if (position_.history.is_joint && position_.history.turned != turned) position_.clear();
    if (number_ != 0) keep(boundary);
    for (const void* module : new_units_) cache_.forget_calls_of(module);
    if (stops_at(Stop::Kind::kApart)) {
      run_apart(call_);
    } else if (stop_ && (stop_->outcome || stop_->leaves_an_instruction())) {
      Given given(machine_, *stop_);
      interp::Observer plain(machine_);
      cross(call_, boundary.get(), stop_->outcome ? given : plain);
    }
    if (unrecorded_depth_ != 0) call_.as_work([&] { machine_.finish_in_cpython(unrecorded_depth_); });
    if (raising_depth_ != 0) call_.as_work([&] { machine_.finish_in_cpython(raising_depth_ - 1); });
  }

 private:
  bool stops_at(Stop::Kind kind) const { return stop_ && stop_->kind == kind; }

  void record() {
    notes_ = {runtime::locate(machine_), call(runtime::hooks.contexts, {})};
    const profiler::Span span(profiler::Activity::kRecording, nullptr, [&] { return notes_.start.text(); });
    call_.has_recorded = true;
    record::Recorder recorder(machine_, cache_.marks, position_.history, cache_.options.dynamic, journal_,
                              cache_.recording_time, call_.mask);
    if (runtime::settings.verify && journal_ == nullptr && !has_other_threads()) recorder.guards.start_verifying();
    recorder.modules.begin({.may_recur = !arrival_.is_accidental && !cache_.options.fullgraph,
                            .is_miss = cause_.has_value(),
                            .culprits = cause_ ? cause_->culprits : std::vector<const void*>()});
    try {
      if (cause_) run_to(*cause_, recorder);
      machine_.run(recorder);
    } catch (Stop& thrown) {
      stop_ = std::move(thrown);
    } catch (const PythonError&) {
      exception_ = take_error();
    }
    if (stop_ && !stop_->allows_switch && has_other_threads()) compat::TimeSlice::renew();
    cache_.has_tensor_work = cache_.has_tensor_work || recorder.recording.has_tensor_work;
    if (call_.ledger) call_.ledger->add_recording(recorder.recording);
    note_modules(recorder);
    if (stops_at(Stop::Kind::kBoundary) && !cache_.options.fullgraph) move_out(*stop_);
    const bool keeps = (!stop_ || is_worth_keeping(*stop_)) && !exception_ && !arrival_.is_accidental &&
                       !cache_.limit && !recorder.is_spoiled() && unrecorded_depth_ == 0;
    if (keeps) finish(recorder);
    if (stops_at(Stop::Kind::kSetUp) && stop_->only_raises)
      raising_depth_ = machine_.depth() - (machine_.top().code->hidden ? 1 : 0);
    if (recording_ && !position_.has_variant(recording_->steps)) {
      number_ = ++cache_.recorded;
      call_.segment_path.recorded(number_, *recording_, recorder.origins, notes_);
    }
    record::restore_originals(recorder, {{exception_.get(), stop_ ? stop_->outcome.get() : nullptr}});
  }

  void note_modules(record::Recorder& recorder) {
    record::ModuleCalls& calls = recorder.modules;
    record::Modules& modules = cache_.marks.modules;
    calls.finish(recorder.framework.ops);
    recorder.recording.ends_apart = stops_at(Stop::Kind::kApart);
    position_.walks_through_layers = walks_through_layers(recorder.recording);
    new_units_ = std::move(calls.new_units);
    if (cache_.options.fullgraph) return modules.large_types.clear();
    for (const Ref& method : calls.methods) watch_calls_of(method.get());
    if (!calls.began_outside || arrival_.is_accidental) return;
    ++modules.recordings;
    modules.repeats += cause_ ? 1 : 0;
    modules.own_ops += recorder.framework.ops - calls.ops_inside;
  }

  // A site is only a hash, so its line is found by running up to it.
  void run_to(Cause& cause, record::Recorder& recorder) {
    cause.miss.place = notes_.start;
    while (machine_.depth() > 0 && machine_.site() != cause.site) machine_.step(recorder);
    if (machine_.depth() > 0) cause.miss.place = runtime::locate(machine_);
  }

  // If the boundary lies inside a function that must not be split, later recordings stop at the call of that function.
  void move_out(Stop& stop) {
    for (size_t depth = 1; depth < machine_.depth() && unrecorded_depth_ == 0; ++depth) {
      PyObject* function = machine_.stack()[depth].frame->function();
      if (adapter::role_of(function) != adapter::Role::kWhole) continue;
      stop.reason = "in " + name_of(function) + "(), " + stop.reason;
      cache_.marks.stops.try_emplace(machine_.site(depth - 1), Stop{.reason = stop.reason, .hint = stop.hint});
      unrecorded_depth_ = depth;
    }
  }

  // Whether a later call is likely to end at the same stop. A set-up that keeps coming back becomes a boundary.
  bool is_worth_keeping(Stop& stop) {
    if (stop.only_raises && (arrival_.is_accidental || cache_.options.fullgraph)) return false;
    const uint32_t most_set_ups = stop.only_raises ? 1 : kMostSetUps;
    if (stop.kind == Stop::Kind::kSetUp && ++position_.set_ups > most_set_ups && !arrival_.is_accidental)
      stop.kind = Stop::Kind::kBoundary;
    const bool is_one_off =
        stop.kind == Stop::Kind::kSetUp || (stop.kind == Stop::Kind::kRaised && position_.raises++ == 0);
    return !is_one_off && stop.kind != Stop::Kind::kLimit;
  }

  // If this fails, the program has still run, and only its recording is lost.
  void finish(record::Recorder& recorder) {
    try {
      recording_ = recorder.finish();
    } catch (const record::Unrebuildable& object) {
      if (object.birthplace == 0) return;
      cache_.marks.stops.try_emplace(
          object.birthplace,
          Stop{.kind = stop_ ? Stop::Kind::kQuiet : Stop::Kind::kBoundary,
               .reason = "a " + object.what + " that is made here outlives its segment, and cannot be rebuilt"});
    } catch (const Stop&) {
      return;
    } catch (const PythonError&) {
      if (is_interrupted()) throw;
      PyErr_Clear();
    }
  }

  void keep(std::shared_ptr<const Boundary> boundary) {
    auto segment = std::make_shared<Segment>(std::move(*recording_));
    segment->boundary = std::move(boundary);
    segment->leaves_an_instruction = stop_ && stop_->leaves_an_instruction();
    segment->sees_only_operands = stop_ && stop_->sees_only_operands;
    if (stop_) segment->unit_method = stop_->unit_method;
    segment->allows_switch = arrival_.allows_switch;
    segment->last_caller = &call_.target.tally;
    segment->number = number_;
    segment->notes = std::move(notes_);
    segment->ends_at_joint = stop_ && stop_->is_joint;
    if (stop_ && stop_->fork != 0)
      segment->fork = std::make_shared<runtime::Fork>(
          runtime::Fork{stop_->fork, runtime::locate(machine_), runtime::stack_of(machine_)});
    stitcher_.unstitch();
    ++position_.recordings;
    ++cache_.kept;
    cache_.charge(*segment);
    // What one call records of captured control flow is cut into parts only to be stitched again.
    if (!std::exchange(call_.has_kept, true) || !began_at_joint_) call_.target.tally.add(&Counts::recordings);
    runtime::log("graphs", [&] { return segment->notes.start.text() + "\n" + graph::print(segment->graph); });
    runtime::log("guards", [&] { return segment->notes.start.text() + "\n" + guards_text(segment->steps); });
    position_.add(std::move(segment));
  }

  CallState& call_;
  SegmentCache& cache_ = call_.cache;
  interp::Machine& machine_ = call_.machine;
  Arrival& arrival_ = call_.arrival;
  bool began_at_joint_ = arrival_.at_joint;
  Stitcher& stitcher_;
  Position& position_;
  record::Journal* journal_;
  std::optional<Cause> cause_;

  std::optional<Stop> stop_;  // empty if the call has returned or raised
  std::optional<record::Recording> recording_;
  Ref exception_;
  // The new segment's number. It is zero if nothing is kept, or if another thread has recorded the same meanwhile.
  uint64_t number_ = 0;
  runtime::Notes notes_;
  size_t unrecorded_depth_ = 0;  // of the function that `move_out` has found, which CPython finishes; or zero
  size_t raising_depth_ = 0;     // of the frame whose assertion has failed, counting from one; or zero
  std::vector<const void*> new_units_;
};

// Whether the statement is an assertion whose catch-ups cost more than a boundary would.
bool fails_often(CallState& call, Position& position, const Segment& segment, uint32_t index) {
  constexpr uint64_t kFreeFailures = 4;
  constexpr uint64_t kHitsPerFailure = 100;
  const graph::Statement& statement = segment.graph.body.statements[index];
  return !call.cache.options.fullgraph && segment.graph.constant_callee(statement) == LEGATO_HELPER("require_truth") &&
         ++position.failures[segment.sites[index]] > kFreeFailures + segment.hits / kHitsPerFailure;
}

}  // namespace

bool record_miss(CallState& call, Stitcher& stitcher, Position* position, guard::Miss& miss) {
  call.has_missed = true;
  if (call.cache.limit || call.cache.bytes() > limits.cache_megabytes << 20U) {
    report_limit(call, record::at_limit(limits.cache_megabytes, "MB of recordings"));
    return false;
  }
  std::optional<Cause> cause;
  if (position == nullptr || is_only_glue(call.cache, call.machine, *position, miss) ||
      !may_record(call, *position, miss, cause))
    return false;
  Attempt(call, stitcher, *position, nullptr, std::move(cause)).run();
  return true;
}

void catch_up(CallState& call, Stitcher& stitcher, Position& position, Segment& segment, runtime::Failure& failure) {
  call.target.tally.add(&Counts::catch_ups);
  call.has_missed = true;
  call.arrival.is_accidental = failure.raised || failure.was_left;
  std::optional<Cause> cause;
  const uint64_t site = segment.sites[failure.statement];
  const uint32_t turned = position.history.turned;
  if (!call.arrival.is_accidental) {
    const graph::Statement& statement = segment.graph.body.statements[failure.statement];
    const bool again = position.failures[site]++ > 0;
    const bool is_check = statement.kind == graph::Kind::kCheck;
    const bool may_turn_dynamic = segment.may_turn_dynamic.contains(failure.statement);
    if (!is_check) {
      if (again) call.cache.marks.stops.try_emplace(site, Stop{Stop::Kind::kQuiet});
    } else if (again || !may_turn_dynamic) {
      position.history.splits.insert(site);
    }
    cause = Cause{{graph::print(segment.graph, statement), "as recorded", "another result"},
                  site,
                  modules_at(segment, &record::ModuleCall::statements, failure.statement)};
    if (is_check) cause->miss.old_value = brief(segment.graph.constant(statement.operands[1]));
    if (is_check && may_turn_dynamic && !failure.journal.answers.empty())
      cause->miss.new_value = brief(failure.journal.answers.back().value.get());
    position.remove(&segment);
  } else if (failure.raised && fails_often(call, position, segment, failure.statement)) {
    call.cache.marks.stops.try_emplace(site, Stop{.reason = record::kOftenFails, .hint = record::kHintOnFailing});
    position.remove(&segment);
  }
  Attempt(call, stitcher, position, &failure.journal, std::move(cause)).run();
  // One read may give several sizes, which turn dynamic one after the other.
  if (position.history.turned != turned) position.failures.erase(site);
}

}  // namespace legato::driver

#include "record/recorder.h"

#include <algorithm>

#include "adapter/registry.h"
#include "base/helpers.h"
#include "base/limits.h"
#include "interp/finalizers.h"
#include "interp/generator.h"

namespace legato::record {
namespace {

constexpr uint64_t kOperationsPerLook = 1024;  // at signals and the clock

bool is_always_rebuilt(PyObject* object) {
  return is_scalar(object) || PyTuple_CheckExact(object) || PyMethod_Check(object) || PyDict_CheckExact(object);
}

// A recording keeps them alive, so if several go at once, it cannot tell in which order their finalizers are due.
// An instruction that may drop them runs plainly.
bool may_drop_several(std::span<const interp::Activation> frames, const Origins& origins) {
  size_t count = 0;
  bool has_outside = false;
  for (const interp::Activation& at : frames) {
    for (PyObject* value : std::span(at.frame->slots, at.frame->state.top)) {
      if (value == nullptr || !interp::runs_code_on_death(value)) continue;
      ++count;
      has_outside = has_outside || origins.holds(value);
    }
  }
  return has_outside && count > 1;
}

}  // namespace

Stop at_limit(uint64_t limit, const char* what) {
  return {Stop::Kind::kLimit,
          "the limit of " + std::to_string(limit) + " " + what + " is reached, so nothing more is recorded",
          "compile smaller parts of the program"};
}

Recorder::Recorder(interp::Machine& machine, Marks& marks, History& history, Dynamic dynamic, Journal* journal,
                   Clock::duration& spent, compat::SignalMask& mask)
    : Observer(machine),
      Trace(machine, marks, history, dynamic, journal),
      mask(mask),
      ordering(machine, *this, marks, history),
      dying(machine, *this),
      frames(machine, *this, history.is_joint),
      forks(machine, marks),
      modules(machine, marks, recording),
      journal(journal),
      marks_(marks),
      history_(history),
      loops_(machine, marks, history, dynamic),
      spent_(spent) {
  dying.watch_variables();
  attentive = !origins.finalizables().empty() || !marks.forked_frames.empty();
  mask.apply();
}

Recorder::~Recorder() {
  spent_ += Clock::now() - resumed_;
  ++unwatched_;
  for (const Ref& generator : dropped_) interp::close_dropped(generator.get());
}

Ref Recorder::call(PyObject* callable, Args args, PyObject* keywords) {
  modules.settle(framework.ops);
  if (!marks_.stops.empty() || !history_.splits.empty()) obey_marks();
  if (loops_.has_left_shared_turns(machine_)) stop({.kind = Stop::Kind::kCut, .allows_switch = false});
  ordering.before_instruction();
  reads.has_moved = calls_++ > 0;
  if (std::exchange(may_switch_, false)) attend_to_others();
  obey_limits();
  const bool is_programs = !machine_.top().code->hidden;
  const bool is_call = is_programs && machine_.top().instruction().op == bytecode::Op::kCall;
  const uint32_t ops = framework.ops;
  recording.operations += is_programs ? 1 : 0;
  in_call_ = true;
  importing_ = false;
  const AtExit leave([&] {
    in_call_ = false;
    mask.apply();
    heap.disturbances.settle();
  });
  if (callable == as_object(&PyRange_Type) && unwatched([&] { return forks.is_captured_loop(); }))
    callable = LEGATO_HELPER("count_range");
  Ref result;
  try {
    result = dispatch(callable, args, keywords);
  } catch (const PythonError&) {
    if (origins.finalizables().empty() || reads.is_catching_up()) throw;
    Ref error = take_error();  // which a look-up in a type would clear
    if (!may_drop_several(machine_.stack(), origins)) throw_error(std::move(error));
    throw Stop{.kind = Stop::Kind::kUnwinds, .outcome = std::move(error)};
  }
  if (result && Py_REFCNT(result.get()) == 1 && !is_always_rebuilt(result.get())) note_birth(result.get());
  attentive = attentive || !origins.finalizables().empty() || dying.is_due();
  const bool is_overdue = is_call && !result && calls_ - polled_at_ >= kOperationsPerLook;
  may_switch_ = is_overdue || (framework.ops != ops && is_call);
  return result;
}

void Recorder::before_op(bool lets_others_run, bool may_run_twice) {
  if (dying.holds_too_much() && calls_ > 1) stop({Stop::Kind::kCut});
  if (lets_others_run) ordering.before_op(may_run_twice);
  if (framework.ops == 0) recording.frames_before_op = frames.kept();
}

void Recorder::obey_marks() {
  const uint64_t site = machine_.site();
  if (const auto mark = marks_.stops.find(site); mark != marks_.stops.end()) return stop(mark->second);
  if (calls_ > 0 && history_.splits.contains(site)) stop({.kind = Stop::Kind::kCut, .is_joint = true});
}

Growth Recorder::growth() const {
  return {recording.graph.body.statements.size() + heap.effects.size(), recording.steps.size(), calls_};
}

void Recorder::obey_limits() {
  const Growth now = growth();
  if (now.statements > limits.statements) stop(at_limit(limits.statements, "statements in a segment"));
  if (now.guards > limits.guards) stop(at_limit(limits.guards, "guards in a segment"));
  if (spent_ >= std::chrono::seconds(limits.recording_seconds))
    stop(at_limit(limits.recording_seconds, "seconds of recording"));
}

// A catch-up lets nobody in, who might change the path that it has to follow.
void Recorder::attend_to_others() {
  if (reads.is_catching_up()) return;
  polled_at_ = calls_;
  polling_ = true;
  const bool has_signal = compat::has_pending_signal() && compat::runs_signal_handlers();
  const unsigned long switches = compat::thread_switches();
  if (has_signal || !recording.has_shared_writes) mask.lift();
  const AtExit done([&] {
    polling_ = false;
    mask.apply();
    // They may have changed what the segment has written or published, which would be taken for its own doing.
    if (!recording.has_shared_writes || (!has_signal && switches == compat::thread_switches())) return;
    overran_ = marks_.is_concurrent = marks_.is_contended = true;
  });
  try {
    untimed(poll);
  } catch (const PythonError&) {
    spoil();  // what the program makes of this exception must not be replayed
    throw;
  }
}

// A catch-up cannot stop before the failed statement. So its recording is dropped, and the next call records instead.
void Recorder::stop(const Stop& reason) {
  if (!reads.is_catching_up()) throw Stop(reason);
  overran_ = true;
}

void Recorder::enter(interp::Activation& activation) {
  frames.read_stack(*activation.frame);
  activation.entered = true;
}

void Recorder::starts_turn() {
  if (!marks_.takes_loop || !marks_.forked_frames.empty() || machine_.top().code->hidden || reads.is_catching_up())
    return;
  const std::optional<Turn> turn = loops_.start_turn(machine_, calls_ > 0);
  if (turn && unwatched([&] { return marks_.takes_loop(machine_, *turn); }))
    throw Stop{.kind = Stop::Kind::kCut, .allows_switch = turn->count > 1 || turn->is_split};
}

void Recorder::looped() {
  // The prelude's loops are C in eager, and so are atomic unless they are very long.
  const uint64_t period = machine_.top().code->hidden ? kOperationsPerLook * 64 : kOperationsPerLook;
  const bool has_new_ops = std::exchange(ops_at_jump_, framework.ops) != framework.ops && !machine_.top().code->hidden;
  if (++calls_ - polled_at_ >= period || has_new_ops) attend_to_others();
  ordering.after_jump_back();
  if (loops_.turn(machine_, growth(), framework.ops)) stop({Stop::Kind::kCut});
}

Ref Recorder::handled() {
  for (size_t i = machine_.depth(); i-- > 0;) {
    if (PyObject* exception = frames.slot(*machine_.stack()[i].frame, bytecode::kHandledSlot)) {
      return Ref::borrow(exception);
    }
  }
  return adopter.adopt_call(LEGATO_HELPER("handled"), {});
}

void Recorder::raised(PyObject* exception) {
  // These may come from the recorder's own work, and not from the program.
  for (PyObject* accident : {PyExc_MemoryError, PyExc_RecursionError, PyExc_KeyboardInterrupt}) {
    if (PyErr_GivenExceptionMatches(exception, accident) != 0) spoil();
  }
  births_.set(exception, last_raise_ = machine_.site());
  interp::chain(exception, handled().get());
}

uint64_t Recorder::birthplace(PyObject* object) const {
  return PyTraceBack_Check(object) || PyFrame_Check(object) ? last_raise_ : births_.get(object);
}

bool Recorder::adopts(PyObject* generator) noexcept {
  if (unwatched_ > 0 || births_.get(generator) == 0 || origins.find(generator) != nullptr) return false;
  try {
    dropped_.push_back(Ref::borrow(generator));
  } catch (const std::bad_alloc&) {
    return false;
  }
  return attentive = true;
}

void Recorder::attend() {
  // The first to die is the last to be pushed, and so the first to run.
  for (; !dropped_.empty(); dropped_.pop_back()) {
    PyObject* drop = LEGATO_HELPER("drop_generator");
    PyObject* generator = dropped_.back().get();
    interp::Defaults none;
    machine_.push(interp::bind(drop, bytecode::code_of(PyFunction_GET_CODE(drop)), {&generator, 1}, nullptr, none));
  }
  if (reads.is_catching_up()) return;
  if (spoiled_) throw Stop{Stop::Kind::kSpoiled};
  if (!origins.finalizables().empty() && machine_.top().instruction().op == bytecode::Op::kReturn &&
      may_drop_several(machine_.stack().last(1), origins)) {
    throw Stop{Stop::Kind::kQuiet};
  }
  Stop stop = {Stop::Kind::kCut};
  forks.mark_joint(stop);
  bool is_due = false;
  for (PyObject* finalizable : origins.finalizables()) {
    // Only the recording keeps it alive, and its finalizer is due.
    if (Py_REFCNT(finalizable) > 1) continue;
    stop.is_joint = dying.is_idle(finalizable) && (stop.is_joint || !is_due);
    is_due = true;
  }
  if (is_due || stop.is_joint || dying.is_due()) throw std::move(stop);
}

void Recorder::spoil(uint64_t site, const PyCodeObject* code) noexcept {
  attentive = true;
  if (std::exchange(spoiled_, true) || site == 0) return;
  const char* verb = (code->co_flags & CO_GENERATOR) != 0 ? "C code resumes the generator " : "C code calls ";
  try {
    marks_.stops.try_emplace(site,
                             Stop{.reason = verb + text_of(code->co_qualname) + "() here, which cannot be followed"});
  } catch (const std::bad_alloc&) {
    return;  // the next recording finds it again
  }
}

void Recorder::started(PyCodeObject* code) noexcept {
  if (polling_) return;
  // A module that an op loads on its first use may run anything, but only once.
  importing_ = importing_ || (in_call_ && PyUnicode_CompareWithASCIIString(code->co_name, "_find_and_load") == 0);
  if (importing_) mask.lift();
  if (unwatched_ > 0 || importing_ || adapter::is_library_file(code->co_filename)) return;
  mask.lift();
  spoil(in_call_ ? machine_.site() : 0, code);
}

void Recorder::resumed(PyObject* generator) noexcept {
  if (unwatched_ > 0) return;
  spoil(in_call_ ? machine_.site() : 0, interp::as_frame(generator).code->object);
}

void Recorder::guard_against_objects() {
  for (size_t i = 0, count = origins.all().size(); i < count; ++i) {
    const Origin& origin = origins.all()[i];
    PyObject* tensor = origin.object;
    if (!origin.place.at_entry() || origin.known || !adapter::is_tensor(tensor)) continue;
    if (PyObject* ask = adapter::type_info(Py_TYPE(tensor)).adapter->holds_objects.get()) {
      adopter.adopt(sources.apply(ask, {&tensor, 1}), legato::call(ask, {tensor}).get());
    }
  }
}

// A replay makes no frames. Where eager might meet the recursion limit, the interpreter has to run instead.
void Recorder::guard_depth() {
  constexpr size_t kFewestFrames = 8;  // an op takes a few too, so nearer the limit no count could be exact
  if (deepest_ < kFewestFrames) return;
  const Ref depth = integer(static_cast<Py_ssize_t>(deepest_));
  guards.test(sources.apply(LEGATO_HELPER("has_room_for"), {{depth.get()}}), guard::Test::kIs, Py_True);
}

Recording Recorder::finish() {
  heap.rely_on_expanded();
  if (is_spoiled()) throw Stop{Stop::Kind::kSpoiled};
  guards.stop_verifying();
  loops_.finish();
  if (framework.ops == 0) recording.frames_before_op = frames.kept();
  unwatched([&] { build_exit(*this); });
  // An op on an array of objects runs their Python, which must see earlier effects and may change what is read later.
  const bool reads_after_op = std::ranges::any_of(recording.last_reads, &Read::statements_before);
  if ((!heap.effects.empty() || reads_after_op) && recording.has_tensor_work) guard_against_objects();
  adopter.finish();
  guard_depth();
  plain.guard_distinct();
  heap.guard_aliases();
  return std::move(recording);
}

}  // namespace legato::record

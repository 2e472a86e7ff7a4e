#include "record/recorder.h"

#include "adapter/registry.h"
#include "base/helpers.h"
#include "interp/generator.h"

namespace legato::record {
namespace {

bool is_always_rebuilt(PyObject* object) {
  return is_scalar(object) || PyTuple_CheckExact(object) || PyMethod_Check(object) || PyDict_CheckExact(object);
}

}  // namespace

Recorder::Recorder(interp::Machine& machine, Marks& marks, History& history, Dynamic dynamic, Journal* journal)
    : Observer(machine),
      trace(machine, history, dynamic),
      frames(machine, trace, history.is_joint),
      forks(machine, marks),
      journal(journal),
      marks_(marks),
      history_(history),
      loops_(marks, history, dynamic) {
  attentive = !trace.mortals().empty() || !marks.forked_frames.empty();
}

Recorder::~Recorder() {
  ++unwatched_;
  for (const Ref& generator : dropped_) interp::close_dropped(generator.get());
}

Ref Recorder::call(PyObject* callable, Args args, PyObject* keywords) {
  if (!marks_.stops.empty() || !history_.splits.empty()) obey_marks();
  ++calls_;
  in_call_ = true;
  importing_ = false;
  const AtExit leave([&] { in_call_ = false; });
  if (callable == as_object(&PyRange_Type) && unwatched([&] { return forks.is_captured_loop(); }))
    callable = LEGATO_HELPER("count_range");
  Ref result = dispatch(callable, args, keywords);
  if (result && Py_REFCNT(result.get()) == 1 && !is_always_rebuilt(result.get())) note_birth(result.get());
  attentive = attentive || !trace.mortals().empty();
  return result;
}

void Recorder::obey_marks() {
  const uint64_t site = machine_.site();
  if (const auto mark = marks_.stops.find(site); mark != marks_.stops.end()) return stop(mark->second);
  if (calls_ > 0 && history_.splits.contains(site)) stop({.kind = Stop::Kind::kCut, .is_joint = true});
}

// A catch-up has to go on. What it records would only fail again, so the next call records in its place.
void Recorder::stop(const Stop& reason) {
  if (!is_catching_up()) throw Stop(reason);
  overran_ = true;
}

void Recorder::enter(interp::Activation& activation) {
  frames.read_stack(*activation.frame);
  activation.entered = true;
}

void Recorder::looped() {
  unwatched(interp::poll);
  const size_t statements = trace.recording.graph.body.statements.size() + heap.effects.size();
  const bool is_rolled = loops_.turn(machine_, trace.recording.steps.size(), statements, framework.ops);
  if (is_rolled) stop({Stop::Kind::kCut});
}

Ref Recorder::handled() {
  for (size_t i = machine_.depth(); i-- > 0;) {
    if (PyObject* exception = frames.slot(*machine_.stack()[i].frame, bytecode::kHandledSlot)) {
      return Ref::borrow(exception);
    }
  }
  PyObject* read = LEGATO_HELPER("handled");
  return trace.adopt_once(trace.apply(read, {}), [&] { return legato::call(read, {}); });
}

void Recorder::raised(PyObject* exception) {
  births_.set(exception, last_raise_ = machine_.site());
  interp::chain(exception, handled().get());
}

uint64_t Recorder::birthplace(PyObject* object) const {
  return PyTraceBack_Check(object) || PyFrame_Check(object) ? last_raise_ : births_.get(object);
}

bool Recorder::adopts(PyObject* generator) noexcept {
  if (unwatched_ > 0 || births_.get(generator) == 0 || trace.origin_of(generator) != nullptr) return false;
  dropped_.push_back(Ref::borrow(generator));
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
  if (is_catching_up()) return;
  if (spoiled_) throw Stop{Stop::Kind::kSpoiled};
  Stop stop = {Stop::Kind::kCut};
  forks.mark_joint(stop);
  bool is_due = false;
  for (PyObject* mortal : trace.mortals()) {
    // Only the recording keeps it alive, and its finalizer is due.
    if (Py_REFCNT(mortal) > 1) continue;
    const bool is_idle = interp::is_generator(mortal) && interp::closes_silently(mortal);
    stop.is_joint = is_idle && (stop.is_joint || !is_due);
    is_due = true;
  }
  if (is_due || stop.is_joint) throw std::move(stop);
}

void Recorder::spoil(uint64_t site, std::string reason) noexcept {
  if (site != 0 && !spoiled_) marks_.stops.try_emplace(site, Stop{.reason = std::move(reason)});
  spoiled_ = attentive = true;
}

void Recorder::started(PyCodeObject* code) noexcept {
  // A module that an op loads on its first use may run anything, but only once.
  importing_ = importing_ || (in_call_ && PyUnicode_CompareWithASCIIString(code->co_name, "_find_and_load") == 0);
  if (unwatched_ > 0 || importing_ || spoiled_ || adapter::is_library_file(code->co_filename)) return;
  spoil(in_call_ ? machine_.site() : 0,
        "C code calls " + text_of(code->co_qualname) + "() here, which cannot be followed");
}

void Recorder::resumed(PyObject* generator) noexcept {
  if (unwatched_ > 0) return;
  spoil(in_call_ ? machine_.site() : 0,
        "C code resumes the generator " + text_of(interp::as_frame(generator).code->object->co_qualname) + "() here");
}

void Recorder::guard_against_objects() {
  std::deque<Origin>& origins = trace.all_origins();
  for (size_t i = 0, count = origins.size(); i < count; ++i) {
    if (!origins[i].place.at_entry() || origins[i].known || !adapter::is_tensor(origins[i].object)) continue;
    PyObject* tensor = origins[i].object;
    if (PyObject* ask = adapter::type_info(Py_TYPE(tensor)).adapter->holds_objects.get()) {
      trace.adopt(trace.apply(ask, {&tensor, 1}), legato::call(ask, {tensor}).get());
    }
  }
}

Recording Recorder::finish() {
  trace.stop_verifying();
  loops_.finish();
  unwatched([&] { build_exit(*this); });
  if (!heap.effects.empty() && trace.recording.has_tensor_work) guard_against_objects();
  trace.pin_addresses_if_needed();
  trace.guard_unit_axes();
  heap.guard_aliases();
  return std::move(trace.recording);
}

}  // namespace legato::record

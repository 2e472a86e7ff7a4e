#include "python/finder.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "adapter/registry.h"
#include "base/hash.h"
#include "base/interruptions.h"
#include "base/packages.h"
#include "base/scope.h"
#include "compat/frames.h"
#include "compat/interception.h"
#include "compat/running_calls.h"
#include "driver/marked_calls.h"
#include "python/candidate.h"
#include "python/compiled.h"
#include "python/tracers.h"
#include "runtime/profiler.h"
#include "runtime/settings.h"

namespace legato::python::finder {
namespace {

constexpr size_t kMostClasses = 256;     // that share one method
constexpr size_t kMostSightings = 4096;  // a program may make new classes for ever
constexpr uint64_t kSearchesForLoops = 3;
constexpr uint64_t kCallsOfAThinFunction = 256;
constexpr int64_t kMostForTheNextCall = 50'000;  // nanoseconds

// In nanoseconds, what is too short to be timed. Python 3.11 shows each frame, and the later ones each new function.
constexpr int64_t kCostOfALook = PY_MINOR_VERSION == 11 ? 50 : 10;
constexpr int64_t kCostOfAnInterception = 60;
constexpr int64_t kCostOfAMeasurement = 250;

// A function, or a method for the objects of one class.
struct Entry {
  enum class State : uint8_t { kWatched, kCompiled, kDismissed };

  State state = State::kWatched;
  bool seeks_loops = true;
  Candidate candidate;
  Ref whole;
  Ref loops;  // compiled for its loops alone
};

// What belongs to one code object. That owns it.
struct Site {
  Kind kind = Kind::kOther;
  bool is_method = false;
  std::optional<bool> has_loop;
  bool is_dismissed = false;
  // By class, or under null. A class that takes the address of a dead one inherits a verdict, but no wrong result.
  std::unordered_map<const PyTypeObject*, Entry> entries;
};

struct Thread {
  PyObject* function = nullptr;  // of the innermost watched call
  bool is_compiled = false;      // that call
  bool is_hidden = false;        // inside a model, or Legato's own Python
  int depth = 0;                 // of watched calls
  Inner inner;                   // of the innermost of those
};

thread_local Thread this_thread;
bool is_on = false;
PyObject* notice_callback = nullptr;
PyObject* take_callback = nullptr;
char uninteresting = 0;  // its address is the note of code that has no site

const compat::CodeNotes& notes() {
  static const compat::CodeNotes instance([](void* note) {
    if (note != &uninteresting) delete static_cast<Site*>(note);
  });
  return instance;
}

Site* site_of(PyCodeObject* code) {
  void* note = notes().get(code);
  return note != &uninteresting ? static_cast<Site*>(note) : nullptr;
}

Site* new_site(PyCodeObject* code) noexcept {
  Site* site = new (std::nothrow) Site;
  if (site == nullptr || !notes().set(code, site)) {
    delete site;
    return nullptr;
  }
  site->is_method =
      code->co_argcount > 0 && PyTuple_GET_ITEM(code->co_localsplusnames, 0) == LEGATO_NAME("self");  // both interned
  return site;
}

bool is_plain_function(const PyCodeObject* code) {
  constexpr int kSuspends = CO_GENERATOR | CO_COROUTINE | CO_ASYNC_GENERATOR | CO_ITERABLE_COROUTINE;
  return (code->co_flags & CO_OPTIMIZED) != 0 && (code->co_flags & kSuspends) == 0;
}

// Comprehensions and generated code have names in angle brackets.
bool is_scripts(const PyCodeObject* code) {
  const auto is_bracketed = [](PyObject* name) {
    return PyUnicode_GET_LENGTH(name) == 0 || PyUnicode_READ_CHAR(name, 0) == '<';
  };
  return is_plain_function(code) && !is_bracketed(code->co_filename) &&
         (!is_bracketed(code->co_name) || PyUnicode_CompareWithASCIIString(code->co_name, "<lambda>") == 0) &&
         !is_installed(code->co_filename) && !adapter::is_library_file(code->co_filename);
}

bool wants(PyCodeObject* code) noexcept {
  runtime::Gain::search_time += kCostOfALook;
  void* note = notes().get(code);
  if (note != nullptr) return note != &uninteresting && !static_cast<Site*>(note)->is_dismissed;
  if (is_scripts(code)) return new_site(code) != nullptr;
  notes().set(code, &uninteresting);
  return false;
}

bool is_marked() {
  const AtExit show([was = std::exchange(this_thread.is_hidden, true)] { this_thread.is_hidden = was; });
  return driver::is_in_marked_call();
}

// Calls Legato's Python. Null if that fails, as it may where the stack is nearly full: the program must not notice.
Ref ask(PyObject* callback, std::initializer_list<PyObject*> args) {
  const AtExit show([was = std::exchange(this_thread.is_hidden, true)] { this_thread.is_hidden = was; });
  const AtExit count([before = runtime::Gain::search_time, began = runtime::profiler::now()] {
    runtime::Gain::search_time = before + runtime::profiler::now() - began;
  });
  try {
    Ref answer = call(callback, args);
    return answer.get() != Py_None ? answer : Ref();
  } catch (const PythonError&) {
    if (is_interrupted()) throw;
    runtime::settings.verify ? PyErr_WriteUnraisable(callback) : PyErr_Clear();
    return {};
  }
}

int64_t investment_of(const runtime::Counts& counts) {
  return static_cast<int64_t>((counts.record_seconds + counts.compile_seconds) * 1e9);
}

// One call of a function that has a site.
class Visit : NonCopyable {
 public:
  Visit(Site& site, PyObject* function, Args args, PyObject* keywords)
      : site_(site), function_(function), args_(args), keywords_(keywords) {}

  Ref run() {
    const bool has_first = args_.size() > (keywords_ != nullptr ? static_cast<size_t>(Py_SIZE(keywords_)) : 0);
    if (site_.kind == Kind::kScout) return has_first ? scout() : plainly();
    const PyTypeObject* owner = site_.is_method && has_first ? Py_TYPE(args_[0]) : nullptr;
    if (site_.entries.size() >= kMostClasses && !site_.entries.contains(owner)) return plainly();
    Entry& entry = site_.entries[owner];
    if (entry.state == Entry::State::kWatched) decide(entry);
    if (entry.state == Entry::State::kDismissed || ((entry.whole || entry.loops) && is_marked())) return plainly();
    return measured(entry);
  }

 private:
  Ref plainly() const {
    const size_t named = keywords_ != nullptr ? Py_SIZE(keywords_) : 0;
    return checked(compat::call_plainly(function_, args_.data(), args_.size() - named, keywords_));
  }

  // Python hears once of each class at each place.
  Ref scout() const {
    static auto* const seen = new std::unordered_set<uint64_t>;
    const uint64_t sighting = mix(mix(0, Py_TYPE(args_[0])), compat::running_code());
    if (seen->size() < kMostSightings && seen->insert(sighting).second) ask(notice_callback, {args_[0]});
    return plainly();
  }

  bool has_loop() const {
    if (!site_.has_loop) {
      site_.has_loop = std::ranges::any_of(bytecode::code_of(PyFunction_GET_CODE(function_)).instructions,
                                           [](const bytecode::Instruction& one) { return one.loop_end != 0; });
    }
    return *site_.has_loop;
  }

  Ref take(bool only_loops) const {
    return ask(take_callback, {function_, make_tuple(args_).get(), integer(static_cast<int>(site_.kind)).get(),
                               boolean(site_.is_method).get(), boolean(only_loops).get()});
  }

  void dismiss(Entry& entry) const {
    entry.state = Entry::State::kDismissed;
    site_.is_dismissed = site_.kind == Kind::kOther && std::ranges::all_of(site_.entries, [](const auto& pair) {
                           return pair.second.state == Entry::State::kDismissed;
                         });
  }

  void decide(Entry& entry) const {
    const Candidate& candidate = entry.candidate;
    const bool is_other = site_.kind == Kind::kOther;
    if (is_other ? candidate.is_function_due(has_loop()) : candidate.is_model_due()) {
      Ref whole = take(false);
      if (entry.state != Entry::State::kWatched) return;  // another thread has come first
      if (!whole && entry.loops) {
        whole = entry.loops;
      } else if (!whole) {
        return dismiss(entry);
      }
      entry.whole = std::move(whole);
      entry.state = Entry::State::kCompiled;
    } else if (candidate.calls() >= kCallsOfAThinFunction && candidate.is_thin()) {
      dismiss(entry);
    } else if (is_other && !entry.loops && std::exchange(entry.seeks_loops, false) && has_loop()) {
      entry.loops = take(true);
    }
  }

  // A closure leads back into the training loop, which is no part of the update. The recorder does not follow a proxy.
  Ref call_step(PyObject* compiled) const {
    std::vector<Ref> proxies;
    SmallVector<PyObject*, 8> args;
    for (PyObject* arg : args_) {
      const bool is_closure = !args.empty() && PyCallable_Check(arg) != 0 && PyType_SUPPORTS_WEAKREFS(Py_TYPE(arg));
      args.push_back(is_closure ? proxies.emplace_back(checked(PyWeakref_NewProxy(arg, nullptr))).get() : arg);
    }
    return call_instead(compiled, function_, args, keywords_);
  }

  // What a frame hook may cost so that this call, which took so long, is intercepted. A forward pass needs none.
  int64_t worth_of_hook(int64_t elapsed) const {
    constexpr int64_t kOfAStep = 5'000;
    if (site_.kind == Kind::kForward || !compat::RunningCall::innermost().needs_frame_hook()) return 0;
    return site_.kind == Kind::kStep ? kOfAStep : elapsed / 8;
  }

  Ref measured(Entry& entry) const {
    const bool is_whole = entry.state == Entry::State::kCompiled;
    const Ref compiled = is_whole ? entry.whole : entry.loops;
    runtime::Gain::search_time += kCostOfAMeasurement;
    Thread& thread = this_thread;
    const Thread outer = thread;
    thread = {function_, static_cast<bool>(compiled), site_.kind == Kind::kForward, outer.depth + 1, {}};
    const int64_t began = runtime::profiler::now();
    bool has_run = false;
    const AtExit leave([&] {
      const int64_t ended = runtime::profiler::now();
      Inner spent = thread.inner;
      if (is_whole || site_.kind != Kind::kOther) spent.time = ended - began;
      if (is_whole) spent.investment = std::max(spent.investment, investment_of(counts_of(compiled.get())));
      if (is_whole) {
        judge(entry, ended - began);
      } else {
        entry.candidate.note_watched(ended - began, thread.inner);
        if (compiled) judge_loops(entry, compiled.get());
      }
      thread = outer;
      thread.inner = {outer.inner.time + spent.time, std::max(outer.inner.investment, spent.investment)};
      // A long call may have used the hook's credit up, which must not hide the function that is called next.
      const int64_t for_the_next = outer.depth == 0 ? std::min((ended - began) / 200, kMostForTheNextCall) : 0;
      compat::after_interception(ended, has_run ? worth_of_hook(ended - began) : for_the_next);
    });
    if (compiled) {
      if (!runtime::settings.record_all)
        ration_recording(compiled.get(), entry.candidate.ration(site_.kind != Kind::kOther));
      Ref result = site_.kind == Kind::kStep ? call_step(compiled.get())
                                             : call_instead(compiled.get(), function_, args_, keywords_);
      has_run = static_cast<bool>(result);
      if (settle_limit(compiled.get())) dismiss(entry);
      if (result) return result;
      // The models inside one that does not pay may do so.
      thread.is_hidden = thread.is_hidden && !entry.candidate.is_left_to_cpython();
    }
    return plainly();
  }

  void judge(Entry& entry, int64_t elapsed) const {
    Candidate& candidate = entry.candidate;
    candidate.note_compiled(elapsed, counts_of(entry.whole.get()));
    if (runtime::settings.record_all) return;
    const bool has_lost = candidate.is_left_to_cpython() || (runtime::Payoff::uses_clock && candidate.is_slower());
    if (candidate.keeps_recording() || (site_.kind == Kind::kOther && has_lost)) dismiss(entry);
  }

  // A search that has found no loop leaves no trace in the counts.
  static void judge_loops(Entry& entry, PyObject* compiled) {
    const runtime::Counts& counts = counts_of(compiled);
    if (counts.statements > 0 || counts.recordings > 0 || entry.loops.get() != compiled) return;
    forget_calls(compiled);
    entry.loops = {};
    entry.seeks_loops = entry.candidate.calls() < kSearchesForLoops;
  }

  Site& site_;
  PyObject* function_;
  Args args_;
  PyObject* keywords_;
};

PyObject* intercepted(PyObject* function, PyObject* const* args, size_t flagged_count, PyObject* keywords) {
  constexpr int kMostDepth = 32;
  runtime::Gain::search_time += kCostOfAnInterception;
  const Ref code = Ref::borrow(PyFunction_GET_CODE(function));
  Site* site = is_on ? site_of(reinterpret_cast<PyCodeObject*>(code.get())) : nullptr;
  const Thread& thread = this_thread;
  // Each level of a recursion would take C stack, and each shape of it a recording.
  const bool may_recur =
      (thread.function == function && !thread.is_compiled) || thread.depth > kMostDepth || compat::is_stack_deep();
  if (site != nullptr && site->kind == Kind::kOther && may_recur) site->is_dismissed = true;
  if (site == nullptr || site->is_dismissed) compat::release(function);
  // A recording, a debugger or a tracer must see all Python that runs. The driver itself has CPython make some calls.
  if (site == nullptr || site->is_dismissed || thread.is_hidden ||
      (thread.is_compiled && thread.function == function) || compat::FrameWatch::current() != nullptr ||
      compat::is_traced() || runtime::Gain::is_inside_comparison() || is_under_tracer()) {
    return compat::call_plainly(function, args, flagged_count, keywords);
  }
  const size_t count = PyVectorcall_NARGS(flagged_count) + (keywords != nullptr ? PyTuple_GET_SIZE(keywords) : 0);
  return for_python([&] { return Visit(*site, function, {args, count}, keywords).run(); });
}

}  // namespace

void start(PyObject* notice, PyObject* take) {
  Py_XSETREF(notice_callback, Py_NewRef(notice));
  Py_XSETREF(take_callback, Py_NewRef(take));
  is_on = true;
  compat::start_intercepting({intercepted, wants});
}

void stop() {
  is_on = false;
  compat::stop_intercepting();
}

void watch(PyObject* function, Kind kind) {
  if (!PyFunction_Check(function)) throw_error(PyExc_TypeError, "expected a Python function");
  auto* code = reinterpret_cast<PyCodeObject*>(PyFunction_GET_CODE(function));
  if (!is_on || !is_plain_function(code)) return;
  Site* site = site_of(code);
  if (site == nullptr) site = new_site(code);
  if (site == nullptr) return;
  if (kind != Kind::kOther && site->kind == Kind::kOther) {
    site->kind = kind;
    site->is_method = true;
    site->is_dismissed = false;
  }
  if (!site->is_dismissed) compat::intercept(function);
}

}  // namespace legato::python::finder

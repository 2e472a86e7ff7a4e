// Follows a machine from a position to the next boundary, and leaves a recording of what it did.
#pragma once

#include <chrono>
#include <map>

#include "base/scope.h"
#include "compat/concurrency.h"
#include "record/forks.h"
#include "record/frames.h"
#include "record/heap.h"
#include "record/loops.h"
#include "record/modules.h"
#include "record/sets.h"

namespace legato::record {

// Thrown by `Recorder::finish` for an object that was built in the segment, outlives it and cannot be built again.
struct Unrebuildable {
  uint64_t birthplace;  // a site, or zero
  std::string what;
};

class Recorder final : public interp::Observer, private compat::FrameWatch, public Trace {
 public:
  using Clock = std::chrono::steady_clock;

  // With a journal, this is a catch-up. `spent` is the time that the function's recordings have taken so far.
  Recorder(interp::Machine& machine, Marks& marks, History& history, Dynamic dynamic, Journal* journal,
           Clock::duration& spent, compat::SignalMask& mask);

  ~Recorder() override;

  // After the machine has finished or thrown a Stop.
  Recording finish();
  bool is_spoiled() const {
    return spoiled_ || overran_ || has_more_to_run() || heap.disturbances.has_mattered() || reads.is_stale() ||
           ordering.has_overrun() || framework.open_scopes != 0;
  }

  // For the emulators. As `Observer::call`; or it throws Stop, having changed nothing.
  Ref dispatch(PyObject* callable, Args args, PyObject* keywords = nullptr);
  Ref dispatch(PyObject* callable, std::initializer_list<PyObject*> args) {
    return dispatch(callable, Args(args.begin(), args.size()));
  }
  // With `first` in front of the other arguments.
  Ref dispatch(PyObject* callable, std::initializer_list<PyObject*> first, Args args, PyObject* keywords);
  // The exception that is being handled, here or by the caller; or None.
  Ref handled();
  // If the object outlives the segment and cannot be rebuilt, the current instruction becomes a boundary.
  void note_birth(PyObject* object) { births_.set(object, machine_.site()); }
  uint64_t birthplace(PyObject* object) const;
  // A call has been inlined, which in eager counts against the recursion limit.
  void note_depth() { deepest_ = std::max(deepest_, machine_.depth()); }
  interp::Machine& machine() const { return machine_; }

  // Runs a call whose Python, whoever wrote it, cannot matter to the recording.
  template <class Body>
  auto unwatched(Body body) {
    ++unwatched_;
    const AtExit watch_again([&] { --unwatched_; });
    return body();
  }

  // Runs what eager would spend its time on too.
  template <class Body>
  auto untimed(Body body) {
    const Clock::time_point paused = Clock::now();
    spent_ += paused - resumed_;
    const AtExit resume([&] {
      resumed_ = Clock::now();
      recording.op_nanoseconds += std::chrono::nanoseconds(resumed_ - paused).count();
    });
    return body();
  }

  // Before a call into a framework that is no mere read of metadata or of a setting. It may throw Stop.
  void before_op(bool lets_others_run, bool may_run_twice = false);
  // Signals are masked except where eager would run their handlers. A handler that ran inside an op's own Python would
  // be mistaken for a part of the op.
  compat::SignalMask& mask;

  Ordering ordering;
  Dying dying;
  Heap heap{*this, ordering, dying};
  Sets sets{*this, heap};
  Frames frames;
  Forks forks;
  ModuleCalls modules;
  Journal* const journal;

  // What the calls into frameworks so far have done.
  struct FrameworkState {
    uint32_t ops = 0;
    uint32_t tensor_writes = 0;
    uint32_t state_writes = 0;
    int open_scopes = 0;  // see `record/overrides.cpp`
    std::vector<const void*> guarded_adapters;
    std::map<std::vector<uint64_t>, std::pair<Ref, Query>> reads;  // by callee, operands and the count of writes
  } framework;

  AddressMap<uint8_t> module_types;  // 1 for a class of modules, 2 for any other whose instance was called
  AddressMap<bool> unmarked;         // by a hash of the function and its first argument's type

  // For each context variable, the effects of the `set` calls that no `reset` has undone, with their tokens.
  std::map<PyObject*, std::vector<std::pair<size_t, Ref>>> context_sets;

  // The tokens whose values lie in the C integers of iterators that were built here, by iterator and field.
  std::map<std::pair<PyObject*, Py_ssize_t>, Ref> iterator_numbers;

 private:
  Ref call(PyObject* callable, Args args, PyObject* keywords) override;
  void read(interp::Activation& activation, int slot) override { frames.slot(*activation.frame, slot); }
  void enter(interp::Activation& activation) override;
  void starts_turn() override;
  void looped() override;
  void raised(PyObject* exception) override;
  void attend() override;
  bool has_more_to_run() const override { return !dropped_.empty(); }
  bool adopts(PyObject* generator) noexcept override;
  void started(PyCodeObject* code) noexcept override;
  void resumed(PyObject* generator) noexcept override;

  Growth growth() const;
  void obey_marks();
  void obey_limits();
  void attend_to_others();
  void stop(const Stop& reason);
  void guard_against_objects();
  void guard_depth();
  // With a site, that instruction becomes a boundary, because C code runs `code` there.
  void spoil(uint64_t site = 0, const PyCodeObject* code = nullptr) noexcept;

  Marks& marks_;
  History& history_;
  Loops loops_;
  Clock::duration& spent_;
  Clock::time_point resumed_ = Clock::now();
  AddressMap<uint64_t> births_;
  std::deque<Ref> dropped_;  // generators that have yet to be closed
  size_t deepest_ = 0;
  uint64_t last_raise_ = 0;
  uint64_t calls_ = 0;
  uint64_t polled_at_ = 0;   // this many calls
  bool may_switch_ = false;  // in eager, CPython would look at signals and other threads now
  uint32_t ops_at_jump_ = 0;
  int unwatched_ = 0;
  bool polling_ = false;
  bool in_call_ = false;
  bool importing_ = false;
  bool spoiled_ = false;
  bool overran_ = false;  // it has passed a place where it should have ended
};

// The end of recording, at a limit of this many of `what`.
Stop at_limit(uint64_t limit, const char* what);

// Fills in the recording's exit.
void build_exit(Recorder& recorder);
// Puts the originals in place of the tokens, in all that the program has stored or can reach from the machine or
// from `outcomes`, of which some may be null.
void restore_originals(Recorder& recorder, Args outcomes);

}  // namespace legato::record

// One call of a compiled function, on its way from segment to segment.
#pragma once

#include "record/recorder.h"
#include "runtime/call.h"
#include "runtime/profiler.h"
#include "runtime/settings.h"

namespace legato::runtime {

class Call {
 public:
  Call(Program& program, Target& target) : program_(program), target_(target) {}
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call() {
    if (replayed_ > 0 && !recorded_) target_.tally.add(&Counts::replays);
    if (replayed_ == 0 && !recorded_) target_.tally.add(&Counts::fallbacks);
  }

  // Null if it leaves the whole call to CPython.
  Ref run(Ref frame);
  // So that a graph is whole as soon as its last arm has run, rather than from the next call on.
  void stitch_for_next_call(Ref frame);

  // After a call that may have compiled something.
  void note_compile_time();

  bool has_recorded() const { return recorded_; }

  // call_payoff.cpp
  void open_ledger();
  // After a call that has returned. `began` is zero unless it was timed.
  void weigh(Payoff::Way way, Args args, const bytecode::Code& code, int64_t began);

 private:
  // Why there is another recording: a miss, and the instruction that needed what failed.
  struct Cause {
    Miss miss;
    uint64_t site;
  };

  // What has come of running under a recorder.
  struct Attempt {
    std::optional<record::Stop> stop;
    std::optional<record::Recording> recording;
    Ref exception;
    uint64_t number = 0;  // of the segment; zero with no recording, or if another thread has made the same meanwhile
    Notes notes;
    size_t whole_from = 0;  // the depth of a call that is to be finished unrecorded; see `move_out`
  };

  // call.cpp
  void attend_to_others();
  void do_chores();
  void compile(Segment& segment);
  bool advance_or_raise(bool at_entry);
  bool advance(bool at_entry);
  enum class Lookup : uint8_t { kReplayed, kMissed, kRepeat };
  Lookup replay_variant(Position& position, guard::Miss& miss);
  Lookup replay(Position& position, Segment& segment, Monitor& monitor, guard::Loaded& loaded,
                std::span<const guard::Source> places, Args private_objects);
  bool is_safe_beside_threads(Position& position, const Segment& segment, const Registers& registers,
                              Args private_objects);
  void go_on_after(Position& position, Segment& segment, bool is_part, std::optional<Failure> failure);
  void cross(const Boundary* boundary, interp::Observer& observer);

  // call_payoff.cpp
  bool hands_over(Position* position);
  void finish_in_cpython(size_t depth);
  template <class Body>
  void as_work(Body body) {
    const int64_t began = ledger_ ? profiler::now() : 0;
    body();
    if (began != 0) ledger_->add_work(profiler::now() - began);
  }

  // call_recording.cpp
  void catch_up(Position& position, Segment& segment, Failure& failure);
  bool is_within_limits();
  bool may_record(Position& position, guard::Miss& miss, std::optional<Cause>& cause);
  void record(Position& position, record::Journal* journal, std::optional<Cause> cause);
  Attempt attempt(Position& position, record::Journal* journal, std::optional<Cause>& cause);
  void run_to(Cause& cause, record::Recorder& recorder);
  size_t move_out(record::Stop& stop);
  bool is_worth_keeping(Position& position, record::Stop& stop);
  std::optional<record::Recording> finish(record::Recorder& recorder, bool ends_call);
  std::shared_ptr<Segment> segment_of(Attempt& made, std::shared_ptr<const Boundary> boundary);
  void keep(Position& position, std::shared_ptr<Segment> segment);
  std::shared_ptr<const Boundary> report(const record::Stop& stop);
  std::shared_ptr<const Boundary> report(const record::Stop& stop, const Line& place, std::vector<Line> stack);
  void cross_limit();
  [[noreturn]] void forbid(const Boundary& boundary);

  // call_stitching.cpp
  bool replay_whole(Position& position);
  bool may_stitch(const Position& wholes) const;
  bool stitch(Position& position);
  void unstitch();

  Program& program_;
  Target& target_;
  interp::Machine machine_;
  interp::Observer plain_{machine_};
  compat::SignalMask mask_;  // on from the guards to the next place where eager would run handlers
  Trail trail_;
  Chores chores_;
  std::unique_ptr<Ledger> ledger_;
  uint64_t replayed_ = 0;  // segments
  bool recorded_ = false;
  bool has_missed_ = false;
  bool allows_switch_ = true;  // eager could let another thread run where the machine stands
  bool discarding_ = false;
  bool at_joint_ = false;
  std::pair<Position*, const Segment*> left_;  // where a whole is kept that a side exit has left, and the whole
};

// Whether its calls may be given back to CPython.
inline bool is_weighed(const Program& program) { return !settings.record_all && !program.options.fullgraph; }
// Has CPython make a call that is one lap of a race.
Ref time_cpython(Program& program, PyObject* function, Args args, PyObject* keywords);

Ref capture_error(const Boundary& boundary);

}  // namespace legato::runtime

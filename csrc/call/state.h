// One call of a compiled function, on its way from segment to segment.
//
// Between two segments the machine stands at a position, and `advance` takes one of four ways from there:
//
//   replay     A cached segment's guards pass. Its graph and its exit run, and then its boundary's instruction.
//   catch up   That replay has failed halfway. The recorder starts again at the position, and takes the results that
//              the replay has already computed from a journal.
//   record     No segment's guards pass. The machine runs under the recorder up to the next boundary.
//   hand over  A limit forbids recording, or replay does not pay here. CPython runs the rest of the frame.
//
// The call ends when the machine has no frame left. The flags at the end of the class carry what one step tells the
// next.
#pragma once

#include "call/call.h"
#include "record/recorder.h"
#include "runtime/profiler.h"
#include "runtime/settings.h"

namespace legato::runtime {

class Call {
 public:
  Call(SegmentCache& cache, Target& target) : cache_(cache), target_(target) {}
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call() {
    if (replayed_ > 0 && !recorded_) target_.tally.add(&Counts::replays);
    if (replayed_ == 0 && !recorded_) target_.tally.add(&Counts::fallbacks);
  }

  // Returns null, having run nothing, if the caller must have CPython make the call.
  Ref run(Ref frame);
  // Stitches captured control flow at the end of a call, so that `explain` and `export` see the joined graph at once.
  void stitch_for_next_call(Ref frame);

  // Reports that the limit on compile time has been reached, which ends recording.
  void note_compile_time();

  bool has_recorded() const { return recorded_; }

  // payoff.cpp
  void open_ledger();
  // Tells the `Payoff` what this call has cost, once it has returned. `began` is zero unless the call was timed.
  void weigh(Payoff::Way way, Args args, const bytecode::Code& code, int64_t began);

 private:
  // The failed guard or check that has led to a recording, and the site of the instruction that needed it.
  struct Cause {
    Miss miss;
    uint64_t site;
  };

  // The outcome of one run of the machine under a recorder.
  struct Attempt {
    std::optional<record::Stop> stop;
    std::optional<record::Recording> recording;
    Ref exception;
    // The new segment's number. It is zero if nothing is kept, or if another thread has recorded the same meanwhile.
    uint64_t number = 0;
    Notes notes;
    // If a boundary lies inside a function that must not be split, this is the depth of its frame; else zero.
    size_t unrecorded_depth = 0;
  };

  // call.cpp
  void attend_to_others();
  void do_deferred_work();
  void compile(Segment& segment);
  bool advance_or_raise(bool at_entry);
  bool advance(bool at_entry);
  enum class Lookup : uint8_t { kReplayed, kMissed, kRepeat };
  Lookup replay_variant(Position& position, guard::Miss& miss);
  Lookup replay(Position& position, Segment& segment, Monitor& monitor, guard::Loaded& loaded,
                std::span<const guard::Source> places, Args private_objects);
  bool is_safe_beside_threads(Position& position, const Segment& segment, const Registers& registers,
                              Args private_objects);
  void go_on_after(Position& position, Segment& segment, bool is_part, std::unique_ptr<Failure> failure);
  void cross(const Boundary* boundary, interp::Observer& observer);

  // payoff.cpp
  bool hands_over(Position* position);
  void finish_in_cpython(size_t depth);
  template <class Body>
  void as_work(Body body) {
    const int64_t began = ledger_ ? profiler::now() : 0;
    body();
    if (began != 0) ledger_->add_work(profiler::now() - began);
  }

  // recording.cpp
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

  // stitching.cpp
  bool replay_stitched(Position& position);
  bool may_stitch(const Position& stitched) const;
  bool stitch(Position& position);
  void unstitch();

  SegmentCache& cache_;
  Target& target_;
  interp::Machine machine_;
  interp::Observer plain_{machine_};
  // Signals are masked from a segment's guards to the next place where eager would run a handler.
  compat::SignalMask mask_;
  SegmentPath segment_path_;
  DeferredWork deferred_;
  std::unique_ptr<Ledger> ledger_;  // null unless this call is being weighed
  uint64_t replayed_ = 0;           // the number of segments that this call has replayed
  bool recorded_ = false;           // the recorder has run in this call
  bool has_missed_ = false;         // some position had no segment that ran to its exit
  // Eager could let another thread or a signal's handler run where the machine stands.
  bool allows_switch_ = true;
  // An accident has brought the call to a position that later calls will not reach, so recordings are not kept.
  bool discarding_ = false;
  // The last segment was cut inside captured control flow, so the next one can be stitched to it.
  bool at_joint_ = false;
  // The stitched segment that a side exit has left in this call, and the position that holds it. It is dropped, to be
  // stitched again, once the call has recorded the arm that it lacked.
  std::pair<Position*, const Segment*> left_;
};

// Whether its calls may be given back to CPython.
inline bool is_weighed(const SegmentCache& cache) { return !settings.record_all && !cache.options.fullgraph; }
// Has CPython make a call that is one lap of a race.
Ref time_cpython(SegmentCache& cache, PyObject* function, Args args, PyObject* keywords);

Ref capture_error(const Boundary& boundary);

}  // namespace legato::runtime

// One call of a compiled function, on its way from segment to segment.
#pragma once

#include "record/recorder.h"
#include "runtime/call.h"

namespace legato::runtime {

class Call {
 public:
  Call(Program& program, Target& target) : program_(program), target_(target) {}
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call() {
    if (replayed_.segments > 0 && !recorded_) target_.tally.add(&Counts::replays);
    if (replayed_.segments == 0 && !recorded_) target_.tally.add(&Counts::fallbacks);
  }

  // Null if it leaves the whole call to CPython.
  Ref run(Ref frame);
  // So that a graph is whole as soon as its last arm has run, rather than from the next call on.
  void stitch_for_next_call(Ref frame);

  // After a call that may have compiled something.
  void note_compile_time();

  bool has_recorded() const { return recorded_; }
  const Replayed& replayed() const { return replayed_; }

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
  bool advance_or_raise(bool at_entry);
  bool advance(bool at_entry);
  bool replay_variant(Position& position, guard::Miss& miss);
  void replay(Position& position, Segment& segment, guard::Loaded& loaded, std::span<const guard::Source> places);
  void cross(const Boundary* boundary, interp::Observer& observer);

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
  Trail trail_;
  Replayed replayed_;
  bool recorded_ = false;
  bool discarding_ = false;
  bool at_joint_ = false;
  std::pair<Position*, const Segment*> left_;  // where a whole is kept that a side exit has left, and the whole
};

Ref capture_error(const Boundary& boundary);

}  // namespace legato::runtime

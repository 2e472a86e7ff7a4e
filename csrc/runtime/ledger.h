// What one compiled call has saved over CPython and what it has cost, from position to position.
//
// The cost is measured: it is all the time outside ops, regions and boundaries. The saving is an estimate, from the
// Python operations and the ops that the segments stand for.
#pragma once

#include <cstdint>
#include <vector>

#include "interp/machine.h"
#include "record/recording.h"

namespace legato::runtime {

struct Position;
class Registers;
class Segment;

class Ledger {
 public:
  // In nanoseconds.
  struct Totals {
    int64_t balance() const { return saved - overhead - recording; }

    int64_t elapsed = 0;
    int64_t saved = 0;
    int64_t overhead = 0;        // of replay
    int64_t recording = 0;       // the overhead of that, and of running unrecorded
    bool may_hide_loss = false;  // some of what counts as work may be slower than it is in eager

    // For reports.
    int64_t spared = 0;  // as `saved`, but kernels count by the time that the recording saw their ops take
    int64_t replays = 0;
    int64_t turns = 0;
    int64_t in_loops = 0;
  };

  // The rest of a frame, from a position on, that has cost much more than it saved.
  struct Loss {
    Position* position;
    size_t depth;  // of the frame, counting from one
    int64_t nanoseconds;
    int64_t elapsed;  // in that rest
  };

  explicit Ledger(uint64_t call);

  // An estimate of what CPython spends between the recording's ops.
  static int64_t python_of(const record::Recording& recording);

  // The machine stands at a position, which is null if it has none.
  void arrive(Position* position, const interp::Machine& machine);
  // Time that eager would have spent too.
  void add_work(int64_t nanoseconds) { work_ += nanoseconds; }
  void add_saving(int64_t nanoseconds) { saved_ += nanoseconds; }
  void doubt_work() { totals_.may_hide_loss = true; }
  void add_replay(const Segment& segment, const Registers& registers, int64_t nanoseconds);
  // Of a compiled loop.
  void add_turns(uint64_t turns);
  void add_recording(const record::Recording& recording);
  void close();

  // Where guards grow with the data, a loop is quadratic, and its first call may be too long to wait for a verdict.
  // Then this gives the depth of the frame that is better left to CPython at once; else zero.
  size_t runaway_depth();

  const Totals& totals() const { return totals_; }
  const std::vector<Loss>& losses() const { return losses_; }

 private:
  // The best place, so far, at which to have left a running frame.
  struct Peak {
    const interp::Frame* frame;
    Position* position;
    int64_t balance;
    int64_t elapsed;
  };
  // The latest few positions.
  struct Window {
    int64_t overhead = 0;
    int64_t useful = 0;
    size_t positions = 0;
    size_t depth = SIZE_MAX;
  };

  void end_interval();
  void end_frames(size_t kept, int64_t balance_without_ops);

  uint64_t call_;
  int64_t last_;
  // Of the interval since then.
  int64_t work_ = 0;
  int64_t saved_ = 0;
  size_t frames_before_op_ = SIZE_MAX;
  bool has_had_ops_ = false;
  bool is_recording_ = false;
  bool is_investment_ = false;

  int64_t elapsed_before_ = 0;  // by the start of the interval that has just ended
  int64_t balance_ = 0;         // as that of the totals, but recordings of many ops are free
  Totals totals_;
  Window window_;
  std::vector<Peak> peaks_;
  std::vector<Loss> losses_;
};

}  // namespace legato::runtime

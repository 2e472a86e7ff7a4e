// A recording that can be replayed.
#pragma once

#include <memory>

#include "guard/shortcut_cache.h"
#include "interp/machine.h"
#include "record/recording.h"
#include "runtime/backend.h"
#include "runtime/counts.h"
#include "runtime/drops.h"
#include "runtime/ledger.h"
#include "runtime/monitor.h"
#include "runtime/notes.h"
#include "runtime/stitched.h"

namespace legato::runtime {

// Why a replay did not reach its exit.
struct Failure {
  uint32_t statement;
  bool raised;
  bool was_left;  // nothing has failed: the monitor has ended the replay
  record::Journal journal;
  bool is_dropped = false;        // it is a transaction whose reads are out of date, and has had no effect
  bool has_moved = false;         // by a side exit, to the entry of a part
  std::shared_ptr<Segment> part;  // whose statement it then is, if any's
};

class Segment : public record::Recording, public std::enable_shared_from_this<Segment> {
 public:
  explicit Segment(record::Recording recording);

  // Makes the regions, unless that has been done. `backend` must live whenever the segment is replayed.
  void compile(BackendChoice& backend, Tally& tally);
  bool is_compiled() const { return compiled_; }
  std::string name() const { return "segment " + std::to_string(number); }
  // An estimate of the memory that it holds, without its regions.
  size_t bytes() const;
  // The regions as their back end got them.
  std::vector<std::string> programs() const;
  // See `BackendChoice::replay_reasons`. It adds what the splits of regions have left out.
  std::vector<std::string> replay_reasons(const BackendChoice& backend) const;

  // With the graph's inputs in `registers`, and all that the guards have read in `loaded`, which it lets go of when
  // done. On success it gives null, and the machine stands at the exit; on failure it has not moved, unless this is
  // stitched.
  std::unique_ptr<Failure> replay(Registers& registers, guard::Loaded& loaded, interp::Machine& machine,
                                  SegmentPath& segment_path, Ledger* ledger);
  // Runs the body, and gives how many of its statements have succeeded.
  uint32_t run(Registers& registers);

  std::vector<std::unique_ptr<Region>> regions;
  guard::ShortcutCache shortcuts;
  bool leaves_an_instruction = false;  // to be run plainly before the next segment
  bool sees_only_operands = false;     // as the `Stop` says of that instruction
  Ref unit_method;                     // likewise
  std::shared_ptr<const Boundary> boundary;
  uint64_t number = 0;  // among its program's
  uint64_t hits = 0;
  Drops drops;
  bool allows_switch = true;           // eager could let another thread run where it ends
  std::shared_ptr<void> charge;        // of its memory, to its program
  int64_t fused_nanoseconds = 0;       // an estimate of what its regions save by not calling each op
  const Tally* last_caller = nullptr;  // to whose call the `addresses` belong; it may have died since
  Notes notes;

  bool ends_at_joint = false;
  std::shared_ptr<const Fork> fork;  // if its last statement is one
  // Of a stitched segment.
  std::vector<Stitch> stitches;
  std::unordered_set<std::shared_ptr<Segment>> parts;

 private:
  // Who looks on at one run.
  struct Onlookers {
    bool is_sampled;
    bool has_foreign_profiler;
    double region_seconds = 0;
  };

  uint32_t run_body(Registers& registers, Onlookers* onlookers);
  uint32_t observe_statements(uint32_t first, uint32_t last, Registers& registers, const Onlookers& onlookers);
  bool observe_region(Region& region, Registers& registers, Onlookers& onlookers);
  bool run_region(Region& region, Registers& registers, Onlookers* onlookers);
  void take_news(Region& region, Tally& tally);

  bool compiled_ = false;
  std::vector<std::unique_ptr<Region>> split_regions_;  // another thread may still be in one
  BackendChoice* backend_ = nullptr;
  bool is_pending_ = false;  // a block gets its regions when replay first runs it
};

void run_exit(const record::Exit& exit, Registers& registers, interp::Machine& machine);

// An `if` or a `while`. False if it failed, perhaps with an error set.
bool run_nested(const graph::Statement& statement, const Stitch& stitch, Registers& registers);
// After `registers.failed` has failed.
Failure leave_by_side_exit(Registers& registers, Ref exception, interp::Machine& machine);

// The answers that the graph's calls have given, up to the statement that failed or at which the replay was left.
record::Journal make_journal(const Segment& segment, const Registers& registers, uint32_t failed, const Ref& exception,
                             Monitor::Leaving leaving);

// Runs the body's statements [first, last). It gives `last`, or the one that failed, perhaps with an error set.
uint32_t run_statements(const Segment& segment, uint32_t first, uint32_t last, Registers& registers);

}  // namespace legato::runtime

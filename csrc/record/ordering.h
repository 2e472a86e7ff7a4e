// Where a segment must end so that other threads and signal handlers see only what they could see in eager.
//
// A replay reads all at its entry and writes all at its exit. That is one atomic step only if nobody else runs in
// between, and an op may let them. So in a concurrent program a segment has either ops or writes to shared objects,
// and never both. One with writes then holds the GIL from its guards to its exit. One with ops is watched instead
// (`runtime/monitor.h`).
//
// The exception is a *transaction*, which keeps a model in one segment although each layer stores to its cache. It
// starts with an op, all its ops can run twice unnoticed, and no op follows a write that threads might signal with. If
// another thread has changed what it read, it is dropped before any write, and the program has no more transactions.
//
// Writes to *private* objects, which only the call's own frames can reach, go with either.
#pragma once

#include "record/trace.h"

namespace legato::record {

class Ordering {
 public:
  // Before the trace holds any object.
  Ordering(interp::Machine& machine, Trace& trace, Marks& marks, History& history);

  // Each of these may throw Stop.
  void before_instruction();
  // A write `may_wait` if it is not of the kind that threads signal with.
  void before_write(const Origin& object, bool may_wait = false);
  // Before a call into a framework that may release the GIL or run Python.
  void before_op(bool may_run_twice);
  // A leaf is the user's own Python, which must see all effects in any program.
  void before_leaf(bool has_effects);
  void after_jump_back();

  bool is_concurrent() const { return marks_.is_concurrent; }
  // The segment has gone past a place where it should have ended. The next recording will end there.
  bool has_overrun() const { return has_overrun_; }

 private:
  struct Place {
    const interp::Frame* frame;
    int32_t next;
  };

  bool is_private(const Origin& object);
  void cut(bool allows_switch = false);

  interp::Machine& machine_;
  Trace& trace_;
  Marks& marks_;
  History& history_;
  std::vector<Place> entry_;
  SmallVector<PyObject*, 32> private_;  // sorted
  bool follows_op_ = false;             // no instruction has begun since the last op
  bool is_first_after_op_ = false;      // the current one is the first
  uint64_t first_after_op_ = 0;         // its site
  uint64_t visit_ = 0;                  // how often the recording has come there after an op
  std::unordered_map<uint64_t, uint64_t> visits_;
  bool has_overrun_ = false;
  bool has_urgent_write_ = false;  // one that may not wait for an op
};

}  // namespace legato::record

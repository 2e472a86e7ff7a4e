// A recording's reads of outside objects, which another thread or a signal's handler may change at any op.
#pragma once

#include "interp/machine.h"
#include "record/recording.h"

namespace legato::record {

class Reads {
 public:
  Reads(interp::Machine& machine, Recording& recording, Marks& marks, const Journal* journal)
      : machine_(machine), recording_(recording), marks_(marks), journal_(journal) {}

  // The program reads `source` for the first time, and `found` is there. It gives what the program is to see, which in
  // a catch-up is what the replay saw.
  PyObject* first(guard::Source source, PyObject* found);
  // The same for a later time. If the value has changed, the segment ends here, so that the next one reads it anew.
  void again(guard::Source source, PyObject* found);
  // Whether `found` is what the program has seen at `source`.
  bool has_seen(guard::Source source, PyObject* found) const { return source < seen_.size() && seen_[source] == found; }
  Read now() const;

  // The program has gone on with a value that is no longer there, so the recording is worthless.
  bool is_stale() const { return is_stale_; }

  // A catch-up has yet to reach the statement at which the replay failed, so the segment cannot end here.
  bool is_catching_up() const { return journal_ != nullptr && !journal_->is_spent(); }

  bool has_moved = false;  // the segment has an instruction, so it can end
  bool is_direct = false;  // C code is about to read the container itself, so even a catch-up must see it as it is

 private:
  interp::Machine& machine_;
  Recording& recording_;
  Marks& marks_;
  const Journal* journal_;
  std::vector<PyObject*> seen_;  // by source; the trace holds them
  bool is_stale_ = false;
};

}  // namespace legato::record

// Frames that existed before the segment: those at its entry, and outside generators that it resumes.
#pragma once

#include <deque>

#include "record/trace.h"

namespace legato::record {

struct OutsideFrame {
  interp::Frame* frame;
  Source source;
  interp::State state;  // at the entry
  std::vector<uint8_t> unread;
  // What each slot held once it had been read. A slot that was overwritten unread has `done()` here.
  std::vector<PyObject*> read;
};

// The step that loads a slot of the frame at `source`.
guard::Step slot_step(const interp::Frame& frame, Source source, int index);

class Frames : NonCopyable {
 public:
  // At a joint, the numbers in variables are dynamic at once: they may have come from either arm, or from any turn.
  Frames(interp::Machine& machine, Trace& trace, bool at_joint);
  ~Frames();

  // Guards where a generator stands. Null if it was built here.
  OutsideFrame* watch(PyObject* generator);
  // Adopts a slot's value if it is still the one from before the segment.
  PyObject* slot(interp::Frame& frame, int index);
  void read_stack(interp::Frame& frame);

  const std::deque<OutsideFrame>& outside() const { return outside_; }
  // How many of the entry's frames are still in their places.
  size_t kept() const;

 private:
  OutsideFrame& add(interp::Frame& frame, Source source);

  interp::Machine& machine_;
  Trace& trace_;
  size_t roots_;
  bool at_joint_;
  std::deque<OutsideFrame> outside_;
  AddressMap<OutsideFrame*> by_frame_;
};

}  // namespace legato::record

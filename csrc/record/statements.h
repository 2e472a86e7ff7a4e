// Writes the graph of a recording: its statements, their operands, and where each result is released.
#pragma once

#include "record/sources.h"

namespace legato::record {

class Statements : NonCopyable {
 public:
  Statements(interp::Machine& machine, Recording& recording, Origins& origins, Sources& sources)
      : machine_(machine), recording_(recording), origins_(origins), sources_(sources) {}
  // The weak references go first, so that no callback finds this half destroyed.
  ~Statements() { weak_references_.clear(); }

  ValueId constant(PyObject* object);
  ValueId input(Source source);
  bool is_input(Source source) const { return source < inputs_.size() && inputs_[source] != graph::kNoValue; }
  ValueId value_of(Origin& origin);
  // For a tensor, a token, plain data, or a list, a tuple or a slice of those.
  ValueId operand(PyObject* object);

  ValueId emit(graph::Statement statement, bool has_result);
  // Adds a call, with a result unless it must return None.
  ValueId emit_call(graph::Kind kind, PyObject* callee, Args args, PyObject* keywords, bool has_result = true);
  void check(ValueId id, PyObject* expected, bool may_turn_dynamic);
  // Checks whether the objects at two places are one.
  void check_same(Place left, Place right, bool same, bool may_turn_dynamic);
  bool has_dynamic_check() const { return has_dynamic_check_; }

  void release(ValueId id);
  // Releases the result after whichever statement is the last when the program lets go of it.
  void release_on_death(Origin& result);
  // Does that for results which have no weak references, if nothing else holds them now.
  void sweep(bool all);

  // The frame that an op's warnings name, or null.
  interp::Frame* blamed_frame() const { return machine_.visible_frame(frames_skipped); }
  size_t frames_skipped = 0;

 private:
  Location location();
  static PyObject* on_death(PyObject* capsule, PyObject* weak);

  interp::Machine& machine_;
  Recording& recording_;
  Origins& origins_;
  Sources& sources_;
  AddressMap<uint32_t> constants_;  // one more than the index
  std::vector<ValueId> inputs_;     // by source
  bool has_dynamic_check_ = false;
  std::vector<std::pair<Ref, Origin*>> unwatchable_;  // results that have no weak references
  std::vector<Ref> weak_references_;
  AddressMap<Origin*> by_weak_reference_;
  Ref death_callback_;
};

// For `Recording::examples`.
Ref example_of(PyObject* input);
// Ends the recording, because the program uses an origin that `is_nowhere` as a number.
[[noreturn]] void refuse_address();

}  // namespace legato::record

#include "record/ordering.h"

#include <algorithm>

#include "base/hash.h"
#include "base/threads.h"
#include "interp/ownership.h"

namespace legato::record {

Ordering::Ordering(interp::Machine& machine, Trace& trace, Marks& marks, History& history)
    : machine_(machine), trace_(trace), marks_(marks), history_(history) {
  for (const interp::Activation& at : machine.stack()) entry_.push_back({at.frame, at.frame->state.next});
  marks.is_concurrent = marks.is_concurrent || has_other_threads();
  trace.recording.can_be_dropped = !marks.is_contended && marks.forked_frames.empty();
  if (marks.is_concurrent && !history.shares_all) interp::list_private_objects(machine, private_);
}

// A catch-up cannot stop before the failed statement, so it only notes that it should have.
void Ordering::cut(bool allows_switch) {
  if (!trace_.reads.is_catching_up()) throw Stop{.kind = Stop::Kind::kCut, .allows_switch = allows_switch};
  has_overrun_ = true;
}

void Ordering::before_instruction() {
  is_first_after_op_ = std::exchange(follows_op_, false);
  if (is_first_after_op_) first_after_op_ = machine_.site();
  if (is_first_after_op_ && is_concurrent()) {
    visit_ = ++visits_[first_after_op_];
    if (marks_.fresh_reads.contains(mix(first_after_op_, visit_))) cut();
  }
  if (trace_.recording.lets_others_run && !marks_.fresh_reads.empty() && marks_.fresh_reads.contains(machine_.site()))
    cut();
}

// An instance's `__dict__` may not have existed when the private objects were listed.
bool Ordering::is_private(const Origin& object) {
  const guard::Step& step = trace_.recording.steps[object.place.source];
  const Origin* holder = &object;
  if (step.load == guard::Load::kDict && !std::ranges::binary_search(private_, object.object)) {
    const auto is_owner = [&](PyObject* one) {
      const Origin* origin = trace_.origins.find(one);
      return origin != nullptr && origin->place.source == step.from;
    };
    const auto* const owner = std::ranges::find_if(private_, is_owner);
    if (owner != private_.end()) holder = trace_.origins.find(*owner);
  }
  if (!std::ranges::binary_search(private_, holder->object)) return false;
  std::vector<ValueId>& inputs = trace_.recording.private_inputs;
  if (const ValueId id = trace_.statements.input(holder->place.source); std::ranges::count(inputs, id) == 0)
    inputs.push_back(id);
  return true;
}

void Ordering::before_write(const Origin& object, bool may_wait) {
  Recording& recording = trace_.recording;
  if (!private_.empty() && is_private(object)) return;
  recording.can_be_dropped = recording.can_be_dropped && recording.lets_others_run;
  has_urgent_write_ = has_urgent_write_ || !may_wait;
  if (is_concurrent() && recording.lets_others_run && !recording.has_shared_writes && !recording.can_be_dropped) {
    if (is_first_after_op_) {
      cut();
    } else {
      // What has been read since the last op may decide this write, and belongs in one segment with it.
      // After a loop that always has as many turns, only its last one need end a segment.
      const bool is_last_turn = visit_ > 1 && !history_.varies(mix(first_after_op_, uint64_t{0}), visit_);
      marks_.fresh_reads.insert(is_last_turn ? mix(first_after_op_, visit_) : first_after_op_);
      has_overrun_ = true;
    }
  }
  recording.has_shared_writes = true;
}

void Ordering::before_op(bool may_run_twice) {
  Recording& recording = trace_.recording;
  const bool can_be_dropped = recording.can_be_dropped && may_run_twice && !has_urgent_write_;
  if (is_concurrent() && recording.has_shared_writes && !can_be_dropped) cut();
  recording.can_be_dropped = can_be_dropped;
  recording.lets_others_run = follows_op_ = true;
}

void Ordering::before_leaf(bool has_effects) {
  if (has_effects) cut(true);
}

// A loop that is a cycle of segments needs one end at which other threads may run, or it would never let them in.
// A segment that has come to the loop from before it is no part of such a cycle.
void Ordering::after_jump_back() {
  const interp::Frame& frame = machine_.top();
  if (history_.allows_switch || frame.code->hidden || machine_.depth() > entry_.size()) return;
  const Place& start = entry_[machine_.depth() - 1];
  if (start.frame == &frame && start.next >= frame.state.next) cut(true);
}

}  // namespace legato::record

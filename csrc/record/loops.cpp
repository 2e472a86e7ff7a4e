#include "record/loops.h"

#include "base/limits.h"
#include "interp/iterator_state.h"

namespace legato::record {

bool Loops::turn(interp::Machine& machine, Growth growth, size_t ops) {
  const std::pair head(machine.depth(), machine.top().state.next);
  const uint64_t site = machine.site();
  has_jumped_back_ = !machine.top().code->hidden;
  if (!machine.top().code->hidden) outermost_ = std::min(outermost_, head);
  while (!running_.empty() && running_.back().head >= head && running_.back().site != site) end_innermost();
  if (running_.empty() || running_.back().site != site) running_.push_back({head, site, ops, ops, 0, growth.guards});
  ++running_.back().turns;
  running_.back().last_ops = ops;
  // The outermost loop makes the longest segments, so it is worth waiting a while for its back edge.
  const size_t patience = head == outermost_ ? 1 : 3;
  const size_t budget = patience * limits.unrolled_statements;
  if (growth.statements > budget || growth.guards > 10 * budget ||
      growth.operations > patience * limits.unrolled_operations) {
    marks_.rolled_loops.insert(site);
  }
  const Running& loop = running_.back();
  // A turn that needs guards of its own reads other objects than the one before, as over a list of layers.
  const bool may_roll_early = loop.turns == 2 && growth.guards == loop.first_guards && loop.last_ops > loop.first_ops &&
                              dynamic_ != Dynamic::kNever;
  const bool is_rolled = loop.turns == 1 && marks_.rolled_loops.contains(site);
  if ((may_roll_early || is_rolled) && is_long(machine)) {
    marks_.rolled_loops.insert(site);
    marks_.long_loops.insert(site);
  }
  return !marks_.rolled_loops.empty() && marks_.rolled_loops.contains(site) && !takes_another_turn(machine, growth);
}

bool Loops::is_long(const interp::Machine& machine) const {
  const interp::TurnsLeft left = interp::turns_left(machine.top());
  return left.are_alike && marks_.forked_frames.empty() &&
         std::cmp_greater_equal(left.count, limits.unrolled_turns - 2);
}

// A few short turns of a long loop share a segment, and so the cost of entering it. The last such segment ends with its
// loop, so that what follows is not recorded again for each number of turns that may be left.
bool Loops::takes_another_turn(interp::Machine& machine, Growth growth) {
  constexpr uint64_t kMostTurns = 8;
  constexpr size_t kMostStatements = 512;
  const Running& loop = running_.back();
  if (loop.site != first_site_ || loop.turns >= kMostTurns || growth.statements >= kMostStatements ||
      !marks_.long_loops.contains(loop.site) || !marks_.forked_frames.empty())
    return false;
  shared_ = Shared{machine.depth(), machine.top().instruction().loop_end};
  return true;
}

bool Loops::has_left_shared_turns(const interp::Machine& machine) const {
  return shared_ && (machine.depth() < shared_->depth ||
                     (machine.depth() == shared_->depth && machine.top().state.next > shared_->last));
}

std::optional<Turn> Loops::start_turn(interp::Machine& machine, bool has_called) {
  const bool has_jumped_back = std::exchange(has_jumped_back_, false);
  if (!has_called && machine.site() == first_site_) return std::nullopt;
  const uint64_t count = ++visits_[machine.site()];
  return Turn{count, count == 1 && has_jumped_back};
}

// Only a loop's first run in a recording counts: an inner loop's later runs may well be longer or shorter.
void Loops::end_innermost() {
  const Running loop = running_.back();
  running_.pop_back();
  if (dynamic_ == Dynamic::kNever || loop.last_ops == loop.first_ops || !counted_.insert(loop.site).second) return;
  if (history_.varies(loop.site, loop.turns)) marks_.rolled_loops.insert(loop.site);
}

void Loops::finish() {
  while (!running_.empty()) end_innermost();
}

}  // namespace legato::record

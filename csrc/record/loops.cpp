#include "record/loops.h"

#include "base/limits.h"

namespace legato::record {

bool Loops::turn(interp::Machine& machine, Growth growth, size_t ops) {
  const std::pair head(machine.depth(), machine.top().state.next);
  const uint64_t site = machine.site();
  if (!machine.top().code->hidden) outermost_ = std::min(outermost_, head);
  while (!running_.empty() && running_.back().head >= head && running_.back().site != site) end_innermost();
  if (running_.empty() || running_.back().site != site) running_.push_back({head, site, ops, ops, 0});
  ++running_.back().turns;
  running_.back().last_ops = ops;
  // The outermost loop makes the longest segments, so it is worth waiting a while for its back edge.
  const size_t patience = head == outermost_ ? 1 : 3;
  const size_t budget = patience * limits.unrolled_statements;
  if (growth.statements > budget || growth.guards > 10 * budget ||
      growth.operations > patience * limits.unrolled_operations) {
    marks_.rolled_loops.insert(site);
  }
  return !marks_.rolled_loops.empty() && marks_.rolled_loops.contains(site);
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

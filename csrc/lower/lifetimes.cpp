#include "lower/lifetimes.h"

#include "cpu/limits.h"

namespace legato::lower {

// An in-place op's result lives as long as its operand does.
uint32_t Lifetimes::release_of(graph::ValueId id) const {
  if (graph::is_constant(id)) return graph::kNoStatement;
  const graph::Value& value = graph_.value(id);
  return value.same_as == graph::kNoValue ? value.released_by
                                          : std::max(value.released_by, graph_.value(value.same_as).released_by);
}

std::vector<Lifetimes::Change> Lifetimes::changes(const Footprint& footprint) const {
  const auto is_inside = [&](uint32_t statement) { return statement >= first_ && statement < last_; };
  std::vector<Change> changes(last_ - first_);
  for (const Footprint::Allocation& allocation : footprint.allocations) {
    uint32_t freed = 0;
    for (const int32_t slot : allocation.slots) freed = std::max(freed, release_of(values_[slot]));
    if (is_inside(freed)) changes[freed - first_].freed += allocation.bytes;
    const graph::ValueId origin = values_[allocation.slots.front()];
    if (!graph::is_constant(origin) && is_inside(graph_.value(origin).defined_by))
      changes[graph_.value(origin).defined_by - first_].made += allocation.bytes;
  }
  return changes;
}

// An eighth is allowed for the gaps in an arena, which the framework's allocator has too.
bool Lifetimes::is_excessive(const Footprint& footprint) const {
  if (footprint.bytes <= cpu::kMostExtraBytes) return false;
  int64_t alive = 0;
  int64_t peak = 0;
  for (const Change& change : changes(footprint)) {
    peak = std::max(peak, alive + change.made);
    alive += change.made - change.freed;
  }
  return footprint.bytes > peak + peak / 8 + cpu::kMostExtraBytes;
}

uint32_t Lifetimes::find_cut(const Footprint& footprint) const {
  const std::vector<Change> all = changes(footprint);
  const size_t margin = std::max<size_t>(all.size() / 4, 1);
  size_t best = 0;
  int64_t least = INT64_MAX;
  int64_t alive = 0;
  for (size_t i = 0; i + margin <= all.size(); ++i) {
    if (i >= margin && alive < least) {
      best = i;
      least = alive;
    }
    alive += all[i].made - all[i].freed;
  }
  return first_ + static_cast<uint32_t>(best);
}

}  // namespace legato::lower

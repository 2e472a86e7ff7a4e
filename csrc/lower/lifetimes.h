// Compares a plan's peak memory with eager's, at the sizes that the plan is for.
//
// A region holds its inputs, its results and its whole arena until its end, while eager frees each tensor when the
// program lets go of it. Where that makes a large difference, the region is cut in two.
#pragma once

#include "graph/graph.h"

namespace legato::lower {

// The memory of one plan. It depends only on the subgraph, so graphs can share it.
struct Footprint {
  // A large allocation that eager would have, and the slots of the tensors that share it. The first is its origin.
  struct Allocation {
    int64_t bytes;
    std::vector<int32_t> slots;
  };

  int64_t bytes = 0;  // of the arena and the new results
  std::vector<Allocation> allocations;
};

// When one graph frees the tensors of its statements [first, last).
class Lifetimes {
 public:
  // `values` has the graph's value for each of the subgraph's slots.
  Lifetimes(const graph::Graph& graph, uint32_t first, uint32_t last, std::span<const graph::ValueId> values)
      : graph_(graph), first_(first), last_(last), values_(values) {}

  // Whether the plan's peak is too far above eager's.
  bool is_excessive(const Footprint& footprint) const;

  // A statement in the middle half before which little is alive. `first` if there is only one.
  uint32_t find_cut(const Footprint& footprint) const;

 private:
  // What one statement allocates, and what is freed after it.
  struct Change {
    int64_t made = 0;
    int64_t freed = 0;
  };

  std::vector<Change> changes(const Footprint& footprint) const;
  uint32_t release_of(graph::ValueId id) const;

  const graph::Graph& graph_;
  uint32_t first_;
  uint32_t last_;
  std::span<const graph::ValueId> values_;
};

}  // namespace legato::lower

// Results that are an input with more elements at the end of each row, as a cache of keys is after `cat`.
//
// If such a result is kept with spare room after each row, the next one can take its place and need not copy it.
#pragma once

#include "cpu/buffers.h"
#include "cpu/kernels.h"

namespace legato::cpu {

// Both tensors are row-major. A row is all that lies along the axis that grows and the axes after it.
template <class Int>
struct BasicGrowth {
  ValueId source;  // buffers. Nothing but the copy reads the source
  ValueId target;
  int32_t source_argument;
  int32_t target_argument;
  Int rows;
  Int old_row;  // in elements
  Int row;
};
using Growth = BasicGrowth<Size>;

struct FixedGrowth : BasicGrowth<int64_t> {
  // From row to row, where they have room. It changes four times while the row doubles.
  int64_t pitch() const;
};
FixedGrowth fix(const Growth& growth, const Bindings& bindings);

// Only those of floats, along an axis whose size varies. They are in the order of their targets.
std::vector<Growth> find_growths(const BufferGraph& graph);

// Rewrites a step for targets whose rows lie `pitch` apart, and have their sources' elements already. The copies are
// dropped. False if a view runs from one row into the next, or writes to those elements. The growths keep their order.
bool make_room(std::vector<FixedNode>& nodes, std::span<const FixedGrowth> growths);

}  // namespace legato::cpu

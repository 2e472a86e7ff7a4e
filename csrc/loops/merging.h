// Where paths meet. Those whose values have the same forms become one, and the others go on side by side.
#pragma once

#include <functional>

#include "loops/emitter.h"

namespace legato::loops {

// Apart from its `Form`, that includes the constants that decide how an array is swept and a range is counted.
bool have_same_form(const Emitter& emitter, const Value& one, const Value& other);

// A value of the same form as all of these. `leaf` gets the first of them, the number of a leaf, and that leaf of each.
using LeafCombiner = std::function<Reg(const Value& first, size_t index, const Regs& leaves)>;
const Value* combine(Emitter& emitter, Values values, const LeafCombiner& leaf);

// Makes a path the emitter's own, and takes it back.
void resume(Emitter& emitter, Path path);
Path suspend(Emitter& emitter);

// All stand at the same instruction. Each path that comes of them has a new block.
std::vector<Path> merge(Emitter& emitter, std::vector<Path> paths);

// One version of a loop, for the forms with which it is entered.
class LoopHead {
 public:
  // Opens the loop on the emitter's path. Only the `varying` slots get variables. A constant that an array has there
  // stays one, unless one of the `earlier` versions has had another.
  LoopHead(Emitter& emitter, const std::vector<int32_t>& varying, std::span<const LoopHead> earlier);

  // Ends the emitter's path with a jump back to here, if it fits.
  bool take_back(Emitter& emitter) const;

 private:
  bool fits(const Emitter& emitter, const Value& own, const Value& value, Regs& variables, Regs& values) const;

  int32_t block_;
  std::vector<const Value*> slots_;
  Regs variables_;
};

// Empties the variables that the rest of the frame does not read, of those that are given.
void drop_dead(Emitter& emitter, Frame& frame, std::span<const int32_t> slots);

}  // namespace legato::loops

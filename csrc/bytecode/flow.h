// Where a code object's paths part and meet, and which variables matter there.
#pragma once

#include <optional>
#include <vector>

#include "bytecode/code.h"

namespace legato::bytecode {

class Flow {
 public:
  // Instructions, both ends included.
  struct Loop {
    int32_t first;
    int32_t last;

    bool contains(int32_t instruction) const { return first <= instruction && instruction <= last; }
  };

  explicit Flow(const Code& code);

  // Paths meet before this instruction, or one leaves a loop for it.
  bool is_joint(int32_t instruction) const { return joints_[instruction]; }
  // The loop whose turns start with this instruction.
  std::optional<Loop> loop_at(int32_t instruction) const { return loops_[instruction]; }
  // Whether what a variable's slot holds before this instruction may still be read.
  bool is_live(int32_t instruction, int32_t slot) const;

 private:
  void find_loops();

  const Code& code_;
  std::vector<bool> joints_;
  std::vector<std::optional<Loop>> loops_;
  bool reads_by_name_ = false;
};

// The most values that its instructions keep on the stack, which may be far more than the bytecode does.
// The count stops once it is past `limit`.
int32_t deepest_stack(const Code& code, int32_t limit);

// Whether every path from this instruction soon ends in a `raise`.
bool only_raises(const Code& code, int32_t instruction);

// Sets `Instruction::loop_end`. A loop includes each one that starts inside it.
void mark_loops(Code& code);

// The slot of the iterator that the loop at this head advances, for a frame with this many slots in use. Or zero.
int32_t iterator_slot(const Code& code, int32_t head, size_t top);

// Worked out once for each code.
const Flow& flow_of(const Code& code);

}  // namespace legato::bytecode

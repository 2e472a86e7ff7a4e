// A fused loop: a short register program, interpreted over tiles that fit the first-level cache.
#pragma once

#include <functional>

#include "cpu/kernels.h"

namespace legato::cpu {

// The interpreter addresses a tile's values by slot. Slots below `operands.size()` point into memory, and move with the
// tile; the others are registers in scratch memory.
struct Loop {
  // Memory that the loop reads or writes.
  struct Operand {
    int32_t buffer;
    int64_t offset;     // in bytes
    int64_t width;      // of an element
    FixedDims strides;  // in elements, for each of `sizes`
  };

  struct Instruction {
    MapKernel kernel;
    uint32_t out;
    std::array<uint32_t, 3> in;
  };

  // Between an operand and a slot.
  struct Transfer {
    TileKernel kernel;
    uint32_t operand;
    uint32_t slot;
  };

  struct MaskedStore {
    MaskedKernel kernel;
    uint32_t operand;
    uint32_t slot;
    uint32_t mask;  // its slot
  };

  // An operand that collects a reduction, and is first filled with its neutral element.
  struct Total {
    uint32_t operand;
    int64_t count;
    uint64_t neutral;  // its bits
  };

  FixedDims sizes;  // at least two axes; a tile is a rectangle of the last two
  int64_t tile_rows = 1;
  int64_t tile_columns = 1;
  int shared_axis = -1;  // what threads may share out; no reduction runs along it
  int64_t work = 0;
  uint32_t registers = 0;
  int64_t register_bytes = 0;

  std::vector<Operand> operands;
  std::vector<Total> totals;
  std::vector<Transfer> loads;  // for each tile: these, then the instructions, then the stores
  std::vector<Instruction> instructions;
  std::vector<Transfer> stores;
  std::vector<MaskedStore> masked_stores;

  // For one thread's registers and slots.
  int64_t memory_bytes() const {
    return registers * register_bytes + static_cast<int64_t>((operands.size() + registers) * sizeof(char*));
  }

  // False if a kernel gave up. Given that much `memory`, it visits every tile even where no more can be had: a loop may
  // be the one that saves an input, or come after the commit point.
  bool run(char* const* bases, char* memory) const;
};

// `is_kept(buffer)` says whether what the group writes there is needed after it.
Loop compile_loop(std::span<const FixedNode> group, const Kernels& kernels,
                  const std::function<bool(int32_t)>& is_kept);

}  // namespace legato::cpu

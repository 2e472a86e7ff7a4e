// The tile interpreter.
#include "cpu/loop.h"

#include <mutex>

#include "cpu/aligned_memory.h"
#include "cpu/threads.h"

namespace legato::cpu {
namespace {

// One thread's pass over a part of the loop.
class Sweep {
 public:
  Sweep(const Loop& loop, char* const* bases, char* memory)
      : loop_(loop),
        rows_axis_(loop.sizes.rank() - 2),
        slots_(reinterpret_cast<char**>(memory + loop.registers * loop.register_bytes)) {
    const size_t operands = loop.operands.size();
    for (size_t i = 0; i < operands; ++i) slots_[i] = bases[loop.operands[i].buffer] + loop.operands[i].offset;
    for (size_t i = 0; i < loop.registers; ++i) slots_[operands + i] = memory + i * loop.register_bytes;
  }

  void advance(int axis, int64_t steps) {
    char** slot = slots_;
    for (const Loop::Operand& operand : loop_.operands) *slot++ += steps * operand.strides[axis] * operand.width;
  }

  // Leaves the operands' slots where it found them.
  bool cover(const FixedDims& sizes, int axis) {
    const int64_t size = sizes[axis];
    const int64_t step = axis < rows_axis_ ? 1 : axis == rows_axis_ ? loop_.tile_rows : loop_.tile_columns;
    bool done = true;
    int64_t at = 0;
    for (;; at += step) {
      const int64_t count = std::min(step, size - at);
      if (axis == rows_axis_) rows_ = count;
      done &= axis > rows_axis_ ? run_tile(rows_, count) : cover(sizes, axis + 1);
      if (at + step >= size) break;
      advance(axis, step);
    }
    if (at > 0) advance(axis, -at);
    return done;
  }

  bool run_tile(int64_t rows, int64_t columns) {
    char** const slots = slots_;
    const auto patch_of = [&](uint32_t operand) {
      const FixedDims& strides = loop_.operands[operand].strides;
      return Patch{slots[operand], rows, columns, strides[rows_axis_], strides[rows_axis_ + 1]};
    };
    const auto transfer = [&](const Loop::Transfer& move) { move.kernel(patch_of(move.operand), slots[move.slot]); };
    for (const Loop::Transfer& load : loop_.loads) transfer(load);
    bool done = true;
    const int64_t count = rows * columns;
    for (const auto& [kernel, out, in] : loop_.instructions) {
      done &= kernel(slots[out], slots[in[0]], slots[in[1]], slots[in[2]], count);
    }
    for (const Loop::Transfer& store : loop_.stores) transfer(store);
    for (const auto& [kernel, operand, slot, mask] : loop_.masked_stores)
      kernel(patch_of(operand), slots[slot], slots[mask]);
    return done;
  }

 private:
  const Loop& loop_;
  int rows_axis_;
  int64_t rows_ = 1;
  char** slots_;
};

char* scratch_or_null(int64_t bytes) {
  try {
    return static_cast<char*>(scratch(ScratchLevel::kKernel, bytes));
  } catch (const std::bad_alloc&) {
    return nullptr;
  }
}

}  // namespace

bool Loop::run(char* const* bases, char* memory) const {
  for (const Total& total : totals) {
    const Operand& operand = operands[total.operand];
    char* const data = bases[operand.buffer] + operand.offset;
    if (operand.width == 8) {
      std::fill_n(reinterpret_cast<uint64_t*>(data), total.count, total.neutral);
    } else if (operand.width == 4) {
      std::fill_n(reinterpret_cast<uint32_t*>(data), total.count, static_cast<uint32_t>(total.neutral));
    } else if (operand.width == 2) {
      std::fill_n(reinterpret_cast<uint16_t*>(data), total.count, static_cast<uint16_t>(total.neutral));
    } else {
      std::fill_n(data, total.count, static_cast<char>(total.neutral));
    }
  }
  if (sizes.rank() == 2 && sizes[0] <= tile_rows && sizes[1] <= tile_columns) {
    return Sweep(*this, bases, memory).run_tile(sizes[0], sizes[1]);
  }
  if (shared_axis < 0 || threads_for(work) == 1) return Sweep(*this, bases, memory).cover(sizes, 0);

  // Ranges hold whole tiles, so that the tiles are the same whatever the number of threads.
  const int last = sizes.rank() - 1;
  const int64_t step = shared_axis == last ? tile_columns : shared_axis == last - 1 ? tile_rows : 1;
  std::mutex turns;  // at `memory`, among the threads that have none of their own
  return parallel_for(divide_up(sizes[shared_axis], step), work, [&](int64_t begin, int64_t end) {
    char* const own = scratch_or_null(memory_bytes());
    std::unique_lock turn(turns, std::defer_lock);
    if (own == nullptr) turn.lock();
    Sweep sweep(*this, bases, own != nullptr ? own : memory);
    sweep.advance(shared_axis, begin * step);
    FixedDims part = sizes;
    part[shared_axis] = std::min(end * step, sizes[shared_axis]) - begin * step;
    return sweep.cover(part, 0);
  });
}

}  // namespace legato::cpu

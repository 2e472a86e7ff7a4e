#include "codegen/cleanup.h"

#include <algorithm>
#include <cstddef>
#include <functional>
#include <utility>

#include "codegen/forwarding.h"

namespace legato::codegen {
namespace {

void remove_dead_instructions(Program& program) {
  std::vector<bool> is_read(program.registers.size());
  std::vector<bool> is_kept(program.kept.size());
  bool has_grown = true;
  const auto read = [&](std::initializer_list<Reg> regs) {
    for (const Reg reg : regs) is_read[reg] = true;
  };
  const auto keep = [&](int32_t exit) {
    const int32_t list = program.exits[exit];
    if (is_kept[list]) return;
    is_kept[list] = true;
    for (const Reg reg : program.kept[list]) is_read[reg] = true;
  };
  const auto is_live = [&](const Instruction& at) { return at.has_effect() || is_read[at.result]; };
  // A loop's edge assigns variables that earlier blocks read, so one pass backward may not find all.
  for (std::ptrdiff_t count = 0; has_grown;) {
    for (auto block = program.blocks.rbegin(); block != program.blocks.rend(); ++block) {
      if (block->taken != kNone) read({block->condition.a, block->condition.b});
      if (block->exit != kNone) keep(block->exit);
      for (auto at = block->instructions.rbegin(); at != block->instructions.rend(); ++at) {
        if (!is_live(*at)) continue;
        read({at->a, at->b, at->c, at->d});
        if (at->has_exit()) keep(at->target);
      }
    }
    const std::ptrdiff_t before = count;
    count = std::count(is_read.begin(), is_read.end(), true);
    has_grown = count != before;
  }
  for (Block& block : program.blocks) std::erase_if(block.instructions, std::not_fn(is_live));
}

void remove_empty_blocks(Program& program) {
  std::vector<Block>& blocks = program.blocks;
  std::vector<int32_t> successors(blocks.size());  // the block that takes each one's place
  for (int32_t i = static_cast<int32_t>(blocks.size()); i-- > 0;) {
    const Block& block = blocks[i];
    const bool only_jumps = i > 0 && block.instructions.empty() && block.taken == kNone && block.next > i;
    successors[i] = only_jumps ? successors[block.next] : i;
  }
  std::vector<int32_t> numbers(blocks.size());
  std::vector<Block> kept;
  for (int32_t i = 0; i < std::ssize(blocks); ++i) {
    numbers[i] = static_cast<int32_t>(kept.size());
    if (successors[i] == i) kept.push_back(std::move(blocks[i]));
  }
  for (Block& block : kept) {
    for (int32_t* edge : {&block.taken, &block.next}) {
      if (*edge != kNone) *edge = numbers[successors[*edge]];
    }
  }
  blocks = std::move(kept);
}

// The blocks from this one on that nothing else leads to, if all they do is a few cheap steps on integers, and moves.
struct Arm {
  Arm(const Program& program, const std::vector<int>& entries, int32_t first) : end(first) {
    constexpr size_t kMostSteps = 6;
    const auto is_cheap = [](const Instruction& at) {
      const bool computes = at.op >= Op::kAdd && at.op <= Op::kSelect && at.op != Op::kDivide && at.op != Op::kConvert;
      return at.op == Op::kMove || (computes && at.type.is_integer());
    };
    while (entries[end] == 1) {
      const Block& block = program.blocks[end];
      if (block.taken != kNone || block.next <= end || !std::ranges::all_of(block.instructions, is_cheap)) break;
      for (const Instruction& at : block.instructions) (at.op == Op::kMove ? moves : steps).push_back(at);
      blocks.push_back(std::exchange(end, block.next));
    }
    is_small = steps.size() <= kMostSteps && moves.size() <= kMostSteps;
  }

  int32_t end;
  std::vector<int32_t> blocks;
  std::vector<Instruction> steps;
  std::vector<Instruction> moves;  // into the variables of `end`
  bool is_small;
};

// A branch on data is often mispredicted, which costs more than both arms do.
void replace_small_branches(Program& program) {
  std::vector<int> entries(program.blocks.size());
  for (const Block& block : program.blocks) {
    for (const int32_t edge : {block.taken, block.next}) {
      if (edge != kNone) ++entries[edge];
    }
  }
  for (int32_t number = 0; number < std::ssize(program.blocks); ++number) {
    Block& block = program.blocks[number];
    if (block.taken <= number || block.next <= number) continue;
    const Arm taken(program, entries, block.taken);
    const Arm other(program, entries, block.next);
    if (taken.end != other.end || !taken.is_small || !other.is_small || entries[taken.end] != 2 ||
        !std::ranges::equal(taken.moves, other.moves, {}, &Instruction::result, &Instruction::result))
      continue;
    for (const Arm* arm : {&taken, &other}) {
      block.instructions.insert(block.instructions.end(), arm->steps.begin(), arm->steps.end());
      for (const int32_t emptied : arm->blocks) program.blocks[emptied].instructions.clear();
    }
    for (size_t i = 0; i < taken.moves.size(); ++i) {
      Instruction choice = taken.moves[i];
      choice.op = Op::kSelect;
      choice.c = taken.moves[i].a;
      choice.d = other.moves[i].a;
      static_cast<Condition&>(choice) = block.condition;
      block.instructions.push_back(choice);
    }
    block.taken = kNone;
  }
}

}  // namespace

void clean_up(Program& program) {
  remove_dead_instructions(program);
  replace_small_branches(program);
  remove_empty_blocks(program);
  forward_stores(program);
}

}  // namespace legato::codegen

#include "codegen/forwarding.h"

#include <algorithm>
#include <limits>
#include <map>
#include <span>

namespace legato::codegen {
namespace {

// The blocks of a loop that has no other inside it.
class InnerLoop {
 public:
  InnerLoop(Program& program, int32_t first, int32_t last)
      : program_(program), first_(first), blocks_(std::span(program.blocks).subspan(first, last - first + 1)) {}

  void forward() {
    for (Block& block : blocks_) {
      for (Instruction& load : block.instructions) {
        if (const Instruction* store = load.op == Op::kLoad ? store_before(load) : nullptr) return hint(load, *store);
      }
    }
  }

 private:
  template <class Test>
  const Instruction* find(const Test& test) const {
    for (const Block& block : blocks_) {
      if (const auto found = std::ranges::find_if(block.instructions, test); found != block.instructions.end())
        return &*found;
    }
    return nullptr;
  }

  // What a turn adds to a variable, or zero if that is not known.
  Word step_of(Reg variable) const {
    const Instruction* at = find([&](const Instruction& one) { return one.result == variable; });
    if (at != nullptr && at->op == Op::kMove) at = find([&](const Instruction& one) { return one.result == at->a; });
    if (at == nullptr || at->a != variable || !program_.registers[at->b].is_constant) return 0;
    const Word operand = program_.registers[at->b].bits;
    if (operand != 1 && operand != -1) return 0;
    return at->op == Op::kAdd || at->op == Op::kAddOrExit ? operand : at->op == Op::kSubtractOrExit ? -operand : 0;
  }

  // One to the element that the load takes a turn later, by the same index from the same unchanging base.
  const Instruction* store_before(const Instruction& load) const {
    const auto moves_base = [&](const Instruction& at) { return at.result == load.a; };
    if (load.b == kNoReg || load.type.is_wide || !is_float(load.type.lane) || load.target != bytes_of(load.type.lane) ||
        find(moves_base) != nullptr)
      return nullptr;
    const Word ahead = step_of(load.b) * load.target;
    return find([&](const Instruction& at) {
      return ahead != 0 && at.op == Op::kStore && at.type == load.type && at.a == load.a && at.b == load.b &&
             at.target == load.target && at.number - load.number == ahead;
    });
  }

  Reg add_register(Register reg) {
    program_.registers.push_back(reg);
    return static_cast<Reg>(program_.registers.size() - 1);
  }

  Instruction step(Op op, Reg result, Reg a, Reg b = kNoReg) const {
    Instruction at;
    at.op = op;
    at.type = program_.registers[result].type;
    at.result = result;
    at.a = a;
    at.b = b;
    return at;
  }

  // Any other store, and any helper, may write the same element.
  void hint(Instruction& load, const Instruction store) {
    const Reg value = load.c = add_register({load.type});
    const Reg index = load.d = add_register({});
    const Reg distance = add_register({{}, true, (store.number - load.number) / load.target});
    const Instruction forget = step(Op::kMove, index, add_register({{}, true, std::numeric_limits<Word>::min()}));
    for (Block& block : blocks_) {
      std::vector<Instruction> all;
      for (const Instruction& at : block.instructions) {
        all.push_back(at);
        if (at == store) {
          all.insert(all.end(), {step(Op::kMove, value, store.c), step(Op::kAdd, index, store.b, distance)});
        } else if (at.op == Op::kStore || at.op == Op::kCall) {
          all.push_back(forget);
        }
      }
      block.instructions = std::move(all);
    }
    const auto is_inside = [&](int32_t block) { return block >= first_ && block < first_ + std::ssize(blocks_); };
    const Instruction clear = step(Op::kMove, value, add_register({store.type, true, 0}));
    for (int32_t number = 0; number < std::ssize(program_.blocks); ++number) {
      Block& block = program_.blocks[number];
      if (!is_inside(number) && (is_inside(block.taken) || is_inside(block.next)))
        block.instructions.insert(block.instructions.end(), {forget, clear});
    }
  }

  Program& program_;
  int32_t first_;
  std::span<Block> blocks_;
};

}  // namespace

void forward_stores(Program& program) {
  std::map<int32_t, int32_t> loops;  // from each one's first block to its last
  for (int32_t number = 0; number < std::ssize(program.blocks); ++number) {
    for (const int32_t edge : {program.blocks[number].taken, program.blocks[number].next}) {
      if (edge != kNone && edge <= number) loops[edge] = number;
    }
  }
  for (auto loop = loops.begin(); loop != loops.end(); ++loop) {
    const auto next = std::next(loop);
    if (next == loops.end() || next->first > loop->second) InnerLoop(program, loop->first, loop->second).forward();
  }
}

}  // namespace legato::codegen

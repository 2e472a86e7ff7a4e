#include "codegen/program.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <sstream>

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
  for (ptrdiff_t count = 0; has_grown;) {
    for (auto block = program.blocks.rbegin(); block != program.blocks.rend(); ++block) {
      if (block->taken != kNone) read({block->condition.a, block->condition.b});
      if (block->exit != kNone) keep(block->exit);
      for (auto at = block->instructions.rbegin(); at != block->instructions.rend(); ++at) {
        if (!is_live(*at)) continue;
        read({at->a, at->b, at->c, at->d});
        if (at->has_exit()) keep(at->target);
      }
    }
    const ptrdiff_t before = count;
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

class Printer {
 public:
  explicit Printer(const Program& program) : program_(program) {}

  std::string print() {
    for (size_t i = 0; i < program_.blocks.size(); ++i) {
      const Block& block = program_.blocks[i];
      text_ << "b" << i << ":\n";
      for (const Instruction& at : block.instructions) print(at);
      if (block.taken != kNone) {
        text_ << "  if";
        print_condition(block.condition);
        text_ << " go to b" << block.taken << "\n";
      }
      if (block.next == kNone) text_ << "  exit " << block.exit << "\n";
      if (block.next != kNone && block.next != static_cast<int32_t>(i) + 1) text_ << "  go to b" << block.next << "\n";
    }
    return text_.str();
  }

 private:
  void print(Reg reg) {
    const Register& known = program_.registers[reg];
    if (reg == kNoReg) return;
    text_ << " ";
    if (!known.is_constant) {
      text_ << "r" << reg;
    } else if (known.type.lane == Lane::kF64) {
      text_ << std::bit_cast<double>(known.bits);
    } else if (known.type.lane == Lane::kF32) {
      text_ << std::bit_cast<float>(static_cast<uint32_t>(known.bits));
    } else {
      text_ << known.bits;
    }
  }

  void print_condition(const Condition& condition) {
    constexpr const char* kTests[] = {"==", "<", "<=", "below", "unordered"};
    text_ << (condition.is_negated ? " not" : "");
    print(condition.a);
    text_ << " " << kTests[static_cast<int>(condition.test)];
    print(condition.b);
  }

  void print(const Instruction& at) {
#define LEGATO_TEXT(id, name) name,
    constexpr const char* kOps[] = {LEGATO_CODEGEN_OPS(LEGATO_TEXT)};
#undef LEGATO_TEXT
    constexpr const char* kLanes[] = {"", ".i32", ".u32", ".i16", ".u16", ".i8", ".u8", ".f32", ".f64"};
    text_ << "  ";
    if (at.result != kNoReg) text_ << "r" << at.result << " = ";
    text_ << kOps[static_cast<int>(at.op)] << kLanes[static_cast<int>(at.type.lane)];
    if (at.type.is_wide) text_ << "x" << kVectorBytes / bytes_of(at.type.lane);
    if (at.op == Op::kSelect || at.op == Op::kExitIf) {
      print_condition(at);
    } else {
      print(at.a);
      print(at.b);
    }
    if (at.b != kNoReg && (at.op == Op::kLoad || at.op == Op::kStore)) text_ << "*" << at.target;
    if (at.number != 0 && at.op != Op::kCall && at.op != Op::kCallPure) text_ << " #" << at.number;
    print(at.c);
    print(at.d);
    if (at.has_exit()) text_ << " (exit " << at.target << ")";
    text_ << "\n";
  }

  const Program& program_;
  std::ostringstream text_;
};

}  // namespace

void prune(Program& program) {
  remove_dead_instructions(program);
  remove_empty_blocks(program);
}

std::string print(const Program& program) { return Printer(program).print(); }

}  // namespace legato::codegen

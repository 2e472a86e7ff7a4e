#include "bytecode/flow.h"

#include <algorithm>
#include <functional>

#include "base/helpers.h"

namespace legato::bytecode {
namespace {

bool jumps(Op op) { return op == Op::kJump || op == Op::kJumpIf || op == Op::kJumpUnless; }

// The instructions that may come after one, but for its handler.
class Successors {
 public:
  Successors(const Code& code, int32_t instruction) {
    const Instruction& at = code.instructions[instruction];
    const bool raises = at.op == Op::kReraise || (at.op == Op::kInvoke && at.object == LEGATO_HELPER("throw"));
    if (jumps(at.op)) next_[count_++] = at.number;
    if (at.op != Op::kJump && at.op != Op::kReturn && !raises) next_[count_++] = instruction + 1;
  }
  const int32_t* begin() const { return next_; }
  const int32_t* end() const { return next_ + count_; }

 private:
  int32_t next_[2] = {};
  int count_ = 0;
};

int32_t stack_effect(const Instruction& at) {
  switch (at.op) {
    case Op::kConstant:
    case Op::kLoad:
    case Op::kLoadRaw:
    case Op::kCopy:
    case Op::kSuspend:
      return 1;
    case Op::kStore:
    case Op::kPop:
    case Op::kJumpIf:
    case Op::kJumpUnless:
    case Op::kReturn:
      return -1;
    case Op::kSpread:
      return at.number - 1;
    case Op::kInvoke:
    case Op::kReraise:
    case Op::kCall:
      return 1 - at.number;
    case Op::kSwap:
    case Op::kTruth:
    case Op::kUnpack:
    case Op::kJump:
    case Op::kYield:
      break;
  }
  return 0;
}

}  // namespace

bool only_raises(const Code& code, int32_t instruction) {
  constexpr size_t kMostInstructions = 1000;
  std::vector<int32_t> reached{instruction};
  bool raises = false;
  for (size_t i = 0; i < reached.size(); ++i) {
    const Op op = code.instructions[reached[i]].op;
    if (op == Op::kReturn || op == Op::kYield || i == kMostInstructions) return false;
    const Successors successors(code, reached[i]);
    raises = raises || successors.begin() == successors.end();
    for (const int32_t next : successors) {
      if (std::ranges::count(reached, next) == 0) reached.push_back(next);
    }
  }
  return raises;
}

int32_t deepest_stack(const Code& code, int32_t limit) {
  std::vector<int32_t> depths(code.instructions.size() + 1, -1);  // before each instruction
  std::vector<int32_t> open;
  int32_t deepest = 0;
  const auto reach = [&](int32_t instruction, int32_t depth) {
    if (depth <= depths[instruction]) return;
    depths[instruction] = depth;
    deepest = std::max(deepest, depth);
    if (instruction < std::ssize(code.instructions)) open.push_back(instruction);
  };
  for (reach(0, 0); !open.empty() && deepest <= limit;) {
    const int32_t here = open.back();
    open.pop_back();
    const Instruction& at = code.instructions[here];
    const int32_t after = depths[here] + stack_effect(at);
    for (const int32_t next : Successors(code, here)) reach(next, after);
    if (at.handler == kNoHandler) continue;
    // A handler that keeps the stack is a `yield`'s, whose value the exception replaces.
    const Handler& handler = code.handlers[at.handler];
    reach(handler.target,
          handler.depth == Handler::kKeepStack ? after : handler.depth + (handler.pushes_offset ? 2 : 1));
  }
  return deepest;
}

// A handler may lie behind the rest of the code and jump back into it. That is no loop, so handlers are not visited.
void mark_loops(Code& code) {
  std::vector<Instruction>& all = code.instructions;
  std::vector<bool> is_reached(all.size() + 1);
  std::vector<int32_t> heads;
  is_reached[0] = true;
  for (int32_t from = 0; from < std::ssize(all); ++from) {
    if (!is_reached[from]) continue;
    for (const int32_t to : Successors(code, from)) {
      is_reached[to] = true;
      if (to <= from && std::exchange(all[to].loop_end, from) == 0) heads.push_back(to);
    }
  }
  std::ranges::sort(heads, std::greater());
  for (const int32_t head : heads) {
    int32_t& end = all[head].loop_end;
    for (int32_t inner = head; inner <= end; ++inner) end = std::max(end, all[inner].loop_end);
  }
}

int32_t iterator_slot(const Code& code, int32_t head, size_t top) {
  const Instruction* const at = &code.instructions[head];
  const bool advances = at[0].op == Op::kCopy && at[1].object == LEGATO_HELPER("advance");
  return advances ? static_cast<int32_t>(top) - at[0].number : 0;
}

Flow::Flow(const Code& code) : code_(code), joints_(code.instructions.size() + 1), loops_(joints_.size()) {
  find_loops();
  std::vector<bool> reached(joints_.size());
  reached[0] = true;
  for (int32_t from = 0; from < std::ssize(code.instructions); ++from) {
    for (const int32_t to : Successors(code, from)) {
      if (reached[to]) joints_[to] = true;
      reached[to] = true;
    }
  }
  for (const std::optional<Loop>& loop : loops_) {
    for (int32_t from = loop ? loop->first : 0; loop && from <= loop->last; ++from) {
      for (const int32_t to : Successors(code, from)) joints_[to] = joints_[to] || !loop->contains(to);
    }
  }
  const Ref names = attribute(as_object(code.object), "co_names");
  reads_by_name_ = std::ranges::any_of(items_of(names.get()), [](PyObject* name) {
    return std::ranges::any_of(std::initializer_list{"locals", "vars", "eval", "exec", "f_locals", "super"},
                               [&](const char* reader) { return PyUnicode_CompareWithASCIIString(name, reader) == 0; });
  });
}

void Flow::find_loops() {
  for (int32_t from = 0; from < std::ssize(code_.instructions); ++from) {
    const Instruction& at = code_.instructions[from];
    if (jumps(at.op) && at.number <= from) loops_[at.number] = Loop{at.number, from};
  }
  // Where CPython repeats a `while` test at the bottom, a `continue` goes back to the first test. That is one loop,
  // and each of its turns passes the start of the body.
  for (std::optional<Loop>& earlier : loops_) {
    for (int32_t start = earlier ? earlier->first : 0; earlier && start <= earlier->last; ++start) {
      if (!loops_[start] || loops_[start]->last <= earlier->last) continue;
      loops_[start]->first = earlier->first;
      earlier.reset();
    }
  }
}

bool Flow::is_live(int32_t instruction, int32_t slot) const {
  if (reads_by_name_) return true;
  std::vector<bool> seen(code_.instructions.size());
  for (std::vector<int32_t> open{instruction}; !open.empty();) {
    const int32_t here = open.back();
    open.pop_back();
    if (here == std::ssize(seen) || seen[here]) continue;
    seen[here] = true;
    const Instruction& at = code_.instructions[here];
    if ((at.op == Op::kLoad || at.op == Op::kLoadRaw) && at.number == slot) return true;
    if (at.handler != kNoHandler) open.push_back(code_.handlers[at.handler].target);
    if (at.op == Op::kStore && at.number == slot) continue;
    for (const int32_t next : Successors(code_, here)) open.push_back(next);
  }
  return false;
}

const Flow& flow_of(const Code& code) {
  if (!code.flow) {
    auto flow = std::make_shared<const Flow>(code);
    // A collection meanwhile can let another thread get there first.
    if (!code.flow) code.flow = std::move(flow);
  }
  return *code.flow;
}

}  // namespace legato::bytecode

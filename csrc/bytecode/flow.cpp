#include "bytecode/flow.h"

#include <algorithm>

namespace legato::bytecode {
namespace {

bool jumps(Op op) { return op == Op::kJump || op == Op::kJumpIf || op == Op::kJumpUnless; }

}  // namespace

Flow::Flow(const Code& code) : code_(code), joints_(code.instructions.size() + 1), loops_(joints_.size()) {
  find_loops();
  std::vector<bool> reached(joints_.size());
  reached[0] = true;
  for (int32_t from = 0; from < std::ssize(code.instructions); ++from) {
    for (const int32_t to : successors(from)) {
      if (reached[to]) joints_[to] = true;
      reached[to] = true;
    }
  }
  for (const std::optional<Loop>& loop : loops_) {
    for (int32_t from = loop ? loop->first : 0; loop && from <= loop->last; ++from) {
      for (const int32_t to : successors(from)) joints_[to] = joints_[to] || !loop->contains(to);
    }
  }
  const Ref names = attribute(as_object(code.object), "co_names");
  reads_by_name_ = std::ranges::any_of(items_of(names.get()), [](PyObject* name) {
    return std::ranges::any_of(std::initializer_list{"locals", "vars", "eval", "exec", "f_locals", "super"},
                               [&](const char* reader) { return PyUnicode_CompareWithASCIIString(name, reader) == 0; });
  });
}

// But for its handler.
std::vector<int32_t> Flow::successors(int32_t instruction) const {
  const Instruction& at = code_.instructions[instruction];
  std::vector<int32_t> next;
  if (jumps(at.op)) next.push_back(at.number);
  if (at.op != Op::kJump && at.op != Op::kReturn && at.op != Op::kReraise) next.push_back(instruction + 1);
  return next;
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
    for (const int32_t next : successors(here)) open.push_back(next);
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

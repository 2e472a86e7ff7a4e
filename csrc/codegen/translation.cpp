#include "codegen/translation.h"

#include <algorithm>
#include <numeric>

namespace legato::codegen {
namespace {

// The blocks in the order of their code. One that only leaves its loop goes to the end, so that a turn jumps less.
// Calls keep their order.
std::vector<int32_t> lay_out(const Program& program) {
  std::vector<int32_t> order(program.blocks.size());
  std::iota(order.begin(), order.end(), 0);
  std::vector<int32_t> loop_ends(order.size(), INT32_MAX);  // of the innermost loop around each block
  for (const int32_t last : order) {
    for (const int32_t edge : {program.blocks[last].taken, program.blocks[last].next}) {
      for (int32_t inside = edge; edge != kNone && inside <= last; ++inside)
        loop_ends[inside] = std::min(loop_ends[inside], last);
    }
  }
  const auto calls = [](const Instruction& at) { return at.op == Op::kCall || at.op == Op::kCallPure; };
  std::ranges::stable_partition(order, [&](int32_t number) {
    const Block& block = program.blocks[number];
    const bool leaves = block.taken == kNone && (block.exit != kNone || block.next > loop_ends[number]);
    return number == 0 || !leaves || std::ranges::any_of(block.instructions, calls);
  });
  return order;
}

}  // namespace

Translation::Translation(const Program& program, const RegisterFile& file)
    : program_(program),
      file_(file),
      allocation_(allocate(program, file)),
      made_{{}, program.slots, std::vector<int32_t>(program.registers.size(), kNone)},
      labels_(program.blocks.size()),
      exits_(program.exits.size()) {}

MachineCode Translation::run() {
  const Label end = new_label();
  emit_start();
  const std::vector<int32_t> order = lay_out(program_);
  for (size_t i = 0; i < order.size(); ++i)
    emit_block(order[i], i + 1 < order.size() ? order[i + 1] : static_cast<int32_t>(order.size()));
  for (const std::function<void()>& emit : cold_) emit();
  for (int32_t exit = 0; exit < std::ssize(exits_); ++exit) {
    const std::optional<Label> label = exits_[exit];
    if (!label) continue;
    place(*label);
    emit_exit_number(exit);
    emit_branch(std::nullopt, end);
  }
  place(end);
  store_all_registers();
  emit_end();
  new_slots(2);  // an instruction on the bits of one float may read a vector's worth
  for (const auto& [at, label] : jumps_) patch(&made_.bytes[at], labels_[label] - static_cast<ptrdiff_t>(at));
  return std::move(made_);
}

void Translation::emit_block(int32_t number, int32_t following) {
  const Block& block = program_.blocks[number];
  place(number);
  for (const Instruction& at : block.instructions) emit(at);
  if (block.taken == following) return emit_branch(!block.condition, block.next);
  if (block.taken != kNone) emit_branch(block.condition, block.taken);
  if (block.next != following)
    emit_branch(std::nullopt, block.next != kNone ? static_cast<Label>(block.next) : exit_label(block.exit));
}

// Every exit does, so that none needs code of its own.
void Translation::store_all_registers() {
  const int32_t integers = new_slots(32);
  const int32_t floats = new_slots(32);
  for (const int number : file_.integers) emit_transfer({}, number, integers + number, true);
  for (const int number : file_.floats) emit_transfer({Lane::kF64}, number, floats + number, true);
  for (const std::vector<Reg>& kept : program_.kept) {
    for (const Reg reg : kept) {
      const int32_t first = type_of(reg).is_integer() ? integers : floats;
      made_.homes[reg] = number_of(reg) != Allocation::kInMemory ? first + number_of(reg) : home_of(reg);
    }
  }
}

int32_t Translation::home_of(Reg reg) {
  const Register& known = program_.registers[reg];
  if (made_.homes[reg] == kNone) made_.homes[reg] = new_slots(known.type.is_wide ? kVectorBytes / 8 : 1, known.bits);
  return made_.homes[reg];
}

int32_t Translation::new_slots(size_t count, Word value) {
  made_.slots.insert(made_.slots.end(), count, value);
  return static_cast<int32_t>(made_.slots.size() - count);
}

Translation::Label Translation::new_label() {
  labels_.push_back(0);
  return labels_.size() - 1;
}

Translation::Label Translation::exit_label(int32_t exit) {
  std::optional<Label>& label = exits_[exit];
  if (!label) label = new_label();
  return *label;
}

void Translation::seldom(const std::function<void(Label)>& branch, std::function<void()> emit) {
  const Label away = new_label();
  const Label back = new_label();
  branch(away);
  place(back);
  cold_.emplace_back([this, away, back, emit = std::move(emit)] {
    place(away);
    emit();
    emit_branch(std::nullopt, back);
  });
}

void Translation::around_call(const std::function<void()>& emit) {
  const std::vector<Reg>& saved = allocation_.clobbered[calls_++];
  for (const Reg reg : saved) emit_transfer(type_of(reg), number_of(reg), home_of(reg), true);
  emit();
  for (const Reg reg : saved) emit_transfer(type_of(reg), number_of(reg), home_of(reg), false);
}

}  // namespace legato::codegen

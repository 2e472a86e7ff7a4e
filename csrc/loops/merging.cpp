#include "loops/merging.h"

#include <algorithm>

#include "bytecode/flow.h"
#include "loops/sweeps.h"

namespace legato::loops {
namespace {

bool is_live(const Frame& frame, int32_t slot) {
  return slot >= frame.code->stack_start || bytecode::flow_of(*frame.code).is_live(frame.next, slot);
}

bool have_same_forms(const Emitter& emitter, const Path& one, const Path& other) {
  return std::ranges::equal(one.frames.back().slots, other.frames.back().slots,
                            [&](const Value* a, const Value* b) { return have_same_form(emitter, *a, *b); });
}

// A dead variable that all the paths agree on is kept, for a traceback to show.
void drop_dead_differences(Emitter& emitter, std::vector<Path>& paths) {
  const Frame& first = paths[0].top();
  const Value* const null = emitter.constant(nullptr);
  for (int32_t slot = bytecode::kFirstLocal; slot < first.code->stack_start; ++slot) {
    const auto differs = [&](Path& path) { return path.top().slots[slot] != first.slots[slot]; };
    if (std::ranges::none_of(paths, differs) || is_live(first, slot)) continue;
    for (Path& path : paths) path.top().slots[slot] = null;
  }
}

Path join(Emitter& emitter, std::vector<Path> paths) {
  codegen::Builder& code = emitter.code;
  std::vector<int32_t> blocks(paths.size());
  std::ranges::transform(paths, blocks.begin(), &Path::block);
  code.join(blocks);
  emitter.path = paths[0];
  if (paths.size() == 1) return suspend(emitter);
  const int32_t joined = code.block();
  Regs variables;
  std::vector<Regs> values(paths.size());
  const auto leaf = [&](const Value& /*first*/, size_t /*index*/, const Regs& leaves) {
    if (std::ranges::count(leaves, leaves[0]) == std::ssize(leaves)) return leaves[0];
    codegen::Bounds bounds = code.bounds_of(leaves[0]);
    for (size_t i = 0; i < leaves.size(); ++i) {
      values[i].push_back(leaves[i]);
      bounds = {std::min(bounds.low, code.bounds_of(leaves[i]).low),
                std::max(bounds.high, code.bounds_of(leaves[i]).high)};
    }
    return variables.emplace_back(code.variable(code.type_of(leaves[0]), bounds));
  };
  std::vector<const Value*>& slots = emitter.path.top().slots;
  for (size_t slot = 0; slot < slots.size(); ++slot) {
    std::vector<const Value*> all(paths.size());
    for (size_t i = 0; i < paths.size(); ++i) all[i] = paths[i].top().slots[slot];
    slots[slot] = combine(emitter, all, leaf);
  }
  for (size_t i = 0; i < paths.size(); ++i) {
    code.go_to(blocks[i]);
    code.assign(variables, values[i]);
  }
  code.go_to(joined);
  emitter.take_snapshot();
  return suspend(emitter);
}

// The bounds that a leaf keeps in every turn. A count stays within one step of its range.
codegen::Bounds lasting_bounds(const Value& value, size_t index) {
  if (value.kind == Kind::kCounter) return {-4 * kLargestCount, 4 * kLargestCount};
  if (value.kind == Kind::kCursor || (value.kind == Kind::kArray && index >= 2 && index <= value.leaves.size() / 2))
    return kSizeBounds;
  return value.kind == Kind::kNumber && value.element == kBool ? codegen::Bounds{0, 1} : codegen::Bounds{};
}

// An iterator changes only its count, and the iterators that it holds.
const Value* with_variables(Emitter& emitter, const Value& value, const Value* earlier, const LeafCombiner& variable) {
  if (value.kind == Kind::kOutside || value.leaves.size() + value.parts.size() == 0) return &value;
  Value made = value;
  made.source = guard::kNoSource;
  for (size_t i = 0; i < made.leaves.size(); ++i) {
    const bool may_stay = (value.kind == Kind::kArray || value.kind == Kind::kRange) && i >= 2;
    const bool stays = may_stay && emitter.code.known(value.leaves[i]) &&
                       (earlier == nullptr || earlier->leaves[i] == value.leaves[i]);
    if (value.is_iterator() ? i == 0 : !stays) made.leaves[i] = variable(value, i, {value.leaves[i]});
  }
  for (size_t i = 0; i < made.parts.size() && value.kind != Kind::kCursor; ++i)
    made.parts[i] =
        with_variables(emitter, *value.parts[i], earlier != nullptr ? earlier->parts[i] : nullptr, variable);
  return emitter.add(std::move(made));
}

}  // namespace

bool have_same_form(const Emitter& emitter, const Value& one, const Value& other) {
  if (&one == &other) return true;
  if (static_cast<const Form&>(one) != other || one.leaves.size() != other.leaves.size() || one.slot != other.slot)
    return false;
  if (one.kind == Kind::kOutside) return one.source == other.source;
  const codegen::Builder& code = emitter.code;
  const auto agree_on = [&](Word constant, Reg a, Reg b) {
    return (code.known(a) == constant) == (code.known(b) == constant);
  };
  if (one.kind == Kind::kArray) {
    const auto agree_on_unit = [&](Reg a, Reg b) { return agree_on(1, a, b); };
    return std::ranges::equal(one.sizes(), other.sizes(), agree_on_unit) &&
           agree_on(one.element.bytes, one.leaves.back(), other.leaves.back());
  }
  if (one.kind == Kind::kRange || one.kind == Kind::kCounter)
    return code.known(one.leaves[2]) == code.known(other.leaves[2]);
  return one.object == other.object && std::ranges::equal(one.parts, other.parts, [&](const Value* a, const Value* b) {
           return have_same_form(emitter, *a, *b);
         });
}

const Value* combine(Emitter& emitter, Values values, const LeafCombiner& leaf) {
  const Value& first = *values[0];
  if (std::ranges::count(values, &first) == std::ssize(values) || first.kind == Kind::kOutside) return &first;
  Value made = first;
  made.source = guard::kNoSource;
  for (size_t i = 0; i < made.leaves.size(); ++i) {
    Regs leaves;
    for (const Value* value : values) leaves.push_back(value->leaves[i]);
    made.leaves[i] = leaf(first, i, leaves);
  }
  for (size_t i = 0; i < made.parts.size(); ++i) {
    std::vector<const Value*> parts;
    for (const Value* value : values) parts.push_back(value->parts[i]);
    made.parts[i] = combine(emitter, parts, leaf);
  }
  return emitter.add(std::move(made));
}

void resume(Emitter& emitter, Path path) {
  emitter.code.go_to(path.block);
  emitter.path = std::move(path);
  emitter.computed.clear();
  emitter.allocated.clear();
}

Path suspend(Emitter& emitter) {
  emitter.path.block = emitter.code.block();
  return std::move(emitter.path);
}

std::vector<Path> merge(Emitter& emitter, std::vector<Path> paths) {
  if (paths.size() > 1) {
    for (Path& path : paths) {
      resume(emitter, std::move(path));
      materialize_stack(emitter);
      emitter.check_flags();
      path = suspend(emitter);
    }
    drop_dead_differences(emitter, paths);
  }
  std::vector<std::vector<Path>> groups;
  for (Path& path : paths) {
    const auto fits = [&](const std::vector<Path>& group) { return have_same_forms(emitter, group[0], path); };
    const auto group = std::ranges::find_if(groups, fits);
    (group != groups.end() ? *group : groups.emplace_back()).push_back(std::move(path));
  }
  std::vector<Path> merged;
  merged.reserve(groups.size());
  for (std::vector<Path>& group : groups) merged.push_back(join(emitter, std::move(group)));
  return merged;
}

void drop_dead(Emitter& emitter, Frame& frame, std::span<const int32_t> slots) {
  for (const int32_t slot : slots) {
    if (frame.slots[slot]->kind != Kind::kNull && !is_live(frame, slot)) frame.slots[slot] = emitter.constant(nullptr);
  }
}

LoopHead::LoopHead(Emitter& emitter, const std::vector<int32_t>& varying, std::span<const LoopHead> earlier) {
  codegen::Builder& code = emitter.code;
  materialize_stack(emitter);
  emitter.check_flags();
  const int32_t entry = code.block();
  code.join({&entry, 1});
  const int32_t before = code.block();
  code.open_loop();
  block_ = code.block();
  Regs initial;
  const auto variable = [&](const Value& value, size_t index, const Regs& leaves) {
    initial.push_back(leaves[0]);
    return variables_.emplace_back(code.variable(code.type_of(leaves[0]), lasting_bounds(value, index)));
  };
  std::vector<const Value*>& slots = emitter.path.top().slots;
  for (const int32_t slot : varying) {
    const Value* previous = nullptr;
    for (const LoopHead& head : earlier) {
      if (have_same_form(emitter, *head.slots_[slot], *slots[slot])) previous = head.slots_[slot];
    }
    slots[slot] = with_variables(emitter, *slots[slot], previous, variable);
  }
  slots_ = slots;
  code.go_to(before);
  code.assign(variables_, initial);
  code.go_to(block_);
  emitter.take_snapshot();
}

bool LoopHead::fits(const Emitter& emitter, const Value& own, const Value& value, Regs& variables, Regs& values) const {
  if (&own == &value) return true;
  if (!have_same_form(emitter, own, value)) return false;
  for (size_t i = 0; i < own.leaves.size(); ++i) {
    if (own.leaves[i] == value.leaves[i]) continue;
    if (std::ranges::count(variables_, own.leaves[i]) == 0) return false;
    variables.push_back(own.leaves[i]);
    values.push_back(value.leaves[i]);
  }
  return std::ranges::equal(own.parts, value.parts,
                            [&](const Value* a, const Value* b) { return fits(emitter, *a, *b, variables, values); });
}

bool LoopHead::take_back(Emitter& emitter) const {
  Regs variables;
  Regs values;
  const auto fit = [&](const Value* own, const Value* value) { return fits(emitter, *own, *value, variables, values); };
  if (!emitter.code.dominates(block_) || !std::ranges::equal(slots_, emitter.path.top().slots, fit)) return false;
  emitter.code.assign(variables, values);
  emitter.code.jump_back(block_);
  return true;
}

}  // namespace legato::loops

#include "runtime/counters.h"

#include <algorithm>

#include "base/values.h"
#include "runtime/segment.h"

namespace legato::runtime {
namespace {

using guard::Load;

bool adds(const guard::Step& callee) {
  if (callee.load != Load::kConstant || !PyCFunction_Check(callee.key.get())) return false;
  const std::string name = name_of(callee.key.get());
  return name == "add" || name == "iadd" || name == "sub" || name == "isub";
}

bool is_used(const ir::Block& block, ir::ValueId id) {
  return std::ranges::any_of(block.statements, [&](const ir::Statement& statement) {
    return std::ranges::count(statement.operands, id) > 0 ||
           std::ranges::any_of(statement.blocks, [&](const ir::Block& inner) {
             return is_used(inner, id) || std::ranges::count(inner.results, id) > 0;
           });
  });
}

}  // namespace

std::vector<uint32_t> find_counters(const Segment& segment) {
  std::vector<bool> is_stored(segment.graph.values.size());
  bool has_effects = false;
  for (const record::Action& action : segment.exit.actions) {
    if (!action.is_effect) continue;
    has_effects = true;
    for (const ir::ValueId id : action.operands) {
      if (!ir::is_constant(id)) is_stored[ir::index_of(id)] = true;
    }
  }
  if (!has_effects) return {};
  // What a framework was asked may have changed through the segment's own ops.
  std::vector<bool> is_pythons;
  for (const guard::Step& step : segment.steps) {
    const bool follows = step.from == guard::kNoSource || is_pythons[step.from];
    is_pythons.push_back(follows && (step.load != Load::kApply || adds(segment.steps[step.from])) &&
                         std::ranges::all_of(step.operands, [&](guard::Source one) { return is_pythons[one]; }));
  }
  std::vector<uint32_t> counters;
  bool stores_a_sum = false;
  for (uint32_t i = 0; i < segment.sources.size(); ++i) {
    const guard::Source source = segment.sources[i];
    if (!is_pythons[source] || !segment.examples[i] || !is_scalar(segment.examples[i].get())) continue;
    counters.push_back(i);
    stores_a_sum = stores_a_sum ||
                   (segment.steps[source].load == Load::kApply && is_stored[ir::index_of(segment.graph.inputs[i])]);
  }
  if (!stores_a_sum) counters.clear();
  return counters;
}

void refresh_counters(const Segment& segment, const interp::Machine& machine, Registers& registers) {
  SmallVector<PyObject*, 8> frames;
  machine.list_frames(frames);
  guard::Loaded loaded(frames);
  const std::shared_ptr<const guard::Shortcut> shortcut = segment.lessons.shortcut_for(frames);
  const bool is_short = shortcut && shortcut->run(loaded);
  if (!is_short && !loaded.run(segment.steps)) return;
  const auto now = [&](uint32_t i) { return loaded[is_short ? shortcut->outputs()[i] : segment.sources[i]]; };
  for (const uint32_t i : segment.counters) {
    const ir::ValueId id = segment.graph.inputs[i];
    if (!same_value(registers[id], now(i)) && is_used(segment.graph.body, id)) return;
  }
  for (const uint32_t i : segment.counters) registers.set(segment.graph.inputs[i], Ref::borrow(now(i)));
}

}  // namespace legato::runtime

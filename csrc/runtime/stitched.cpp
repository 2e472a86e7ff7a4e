// Running `if` and `while` statements, and leaving a stitched graph.
#include <algorithm>

#include "base/interruptions.h"
#include "base/threads.h"
#include "lower/turns.h"
#include "runtime/segment.h"

namespace legato::runtime {
namespace {

// Afterwards `targets` have the block's results. All at once: a loop's results may be its variables in another order.
bool run_block(Segment& block, std::span<const graph::ValueId> targets, Registers& registers) {
  const graph::Graph& graph = block.graph;
  if (graph.body.never_ran || block.run(registers) < graph.body.statements.size()) return false;
  SmallVector<PyObject*, 8> values;
  for (const graph::ValueId id : graph.body.results) values.push_back(Py_NewRef(registers[id]));
  for (const graph::ValueId id : graph.body.results) {
    if (!graph::is_constant(id) && graph.value(id).defined_by != graph::kNoStatement) registers.take(id);
  }
  for (size_t i = 0; i < targets.size(); ++i) registers.set(targets[i], Ref::steal(values[i]));
  return true;
}

bool run_loop(const graph::Statement& statement, Segment& body, Registers& registers) {
  std::optional<lower::Turns> turns;
  if (lower::Turns::of(&registers) == nullptr) turns.emplace(&registers);
  for (size_t i = 0; i < statement.outputs.size(); ++i)
    registers.set(statement.outputs[i], Ref::borrow(registers[statement.operands[i]]));
  while (registers[statement.blocks[0].results[0]] == Py_True) {
    try {
      poll();
    } catch (const PythonError&) {
      return false;
    }
    if (!registers.monitor->before_turn() || !run_block(body, statement.outputs, registers)) return false;
  }
  return true;
}

}  // namespace

bool run_nested(const graph::Statement& statement, const Stitch& stitch, Registers& registers) {
  if (statement.kind == graph::Kind::kWhile) return run_loop(statement, *stitch.blocks[1], registers);
  return run_block(*stitch.blocks[registers[statement.operands[0]] == Py_True ? 0 : 1], statement.outputs, registers);
}

Failure leave_by_side_exit(Registers& registers, Ref exception, interp::Machine& machine) {
  const Stitch& stitch = *registers.failed;
  const SideExit& side = *stitch.exit;
  const Monitor::Leaving leaving = registers.monitor->leaving;
  Failure failure{.statement = stitch.place,
                  .raised = static_cast<bool>(exception),
                  .was_left = leaving != Monitor::Leaving::kNo,
                  .has_moved = true,
                  .part = side.part};
  if (side.part) {
    Registers own(side.part->graph);
    for (uint32_t i = 0; i < side.values.size(); ++i) {
      if (side.values[i] != graph::kNoValue && side.part->graph.values[i].released_by >= stitch.place)
        own.set(graph::ValueId{i}, Ref::borrow(registers[side.values[i]]));
    }
    own.unexpected = registers.unexpected;
    failure.journal = make_journal(*side.part, own, stitch.place, exception, leaving);
  }
  run_exit(side.exit, registers, machine);
  // A test that was made from a guard only fails if it raises, as the guard would. A signal's exception is raised.
  if (exception && !side.part) {
    restore_error(std::move(exception));
    if (!stitch.blocks.empty() || is_interrupted()) {
      machine.interrupt();
    } else {
      PyErr_Clear();
    }
  }
  return failure;
}

}  // namespace legato::runtime

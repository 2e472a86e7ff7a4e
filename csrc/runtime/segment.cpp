#include "runtime/segment.h"

#include <chrono>

#include "runtime/profiler.h"
#include "runtime/settings.h"
#include "runtime/traced.h"

namespace legato::runtime {
namespace {

// Shorter guard programs are as fast as their shortcut would be.
constexpr size_t kFewestStepsToCut = 16;

}  // namespace

Segment::Segment(record::Recording recording) : Recording(std::move(recording)) {}

void Segment::compile(Tally& tally) {
  if (compiled_) return;
  compiled_ = true;
  if (!has_tensor_work) return;
  const auto began = std::chrono::steady_clock::now();
  CompileCounts counts;
  // A replay that another thread began meanwhile has its own view of the regions: none.
  regions = native_regions(graph, settings.record_all, counts);
  tally.add(&Counts::compiles, counts.compiles);
  tally.add(&Counts::compile_hits, counts.compile_hits);
  tally.add(&Counts::compile_seconds, std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count());
  for (const auto& region : regions) log("kernels", [&] { return region->print(); });
}

std::optional<Failure> Segment::replay(guard::Loaded& loaded, std::span<const guard::Source> places,
                                       interp::Machine& machine, Tally& tally, Trail& trail) {
  Registers registers(graph);
  for (size_t i = 0; i < places.size(); ++i) registers.set(graph.inputs[i], Ref::borrow(loaded[places[i]]));
  loaded.truncate(0);
  const auto size = static_cast<uint32_t>(graph.body.statements.size());
  const bool is_traced = profiler::tracers > 0;
  const auto run = is_traced ? trace_statements : run_statements;
  uint32_t next = 0;
  bool failed = false;
  for (const auto& region : std::span(regions)) {
    next = run(*this, graph.body, next, region->first, registers);
    failed = next < region->first;
    if (failed) break;
    if (!(is_traced ? trace_region(graph, *region, registers) : region->run(registers))) continue;
    tally.add(&Counts::native_statements, region->last - region->first);
    for (; next < region->last; ++next) {
      for (const ir::ValueId id : graph.body.statements[next].releases) registers.take(id);
    }
  }
  if (!failed) next = run(*this, graph.body, next, size, registers);
  tally.add(&Counts::statements, next);
  if (next == size) {
    trail.replayed(number, hits, exit.returned != ir::kNoValue, graph, registers, notes);
    run_exit(registers, machine);
    return std::nullopt;
  }
  const Ref exception = PyErr_Occurred() != nullptr ? take_error() : Ref();
  const bool raised = static_cast<bool>(exception);
  return Failure{next, raised, make_journal(*this, registers, next, exception)};
}

void Segment::run_exit(Registers& registers, interp::Machine& machine) const {
  for (const record::Action& action : exit.actions) {
    SmallVector<PyObject*, 16> operands;
    for (const ir::ValueId id : action.operands) operands.push_back(id != ir::kNoValue ? registers[id] : nullptr);
    registers.set(action.result, action.run(operands, action.word));
  }
  machine.pop_to(exit.kept_frames);
  for (const ir::ValueId frame : exit.pushed_frames) machine.push(Ref::borrow(registers[frame]));
  if (exit.returned != ir::kNoValue) machine.result = Ref::borrow(registers[exit.returned]);
}

// From two passes in a row. While the shortcut keeps failing, the lessons grow ever rarer.
void Segment::learn(const guard::Loaded& loaded) {
  if (steps.size() < kFewestStepsToCut || ++long_passes_ < next_lesson_) return;
  if (long_passes_ == next_lesson_) {
    snapshot_ = guard::Snapshot(steps, loaded);
    return;
  }
  shortcut = std::make_shared<guard::Shortcut>(steps, sources, std::exchange(snapshot_, {}), loaded);
  next_lesson_ = 2 * long_passes_ - 1;
}

}  // namespace legato::runtime

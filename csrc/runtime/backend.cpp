#include "runtime/backend.h"

#include "adapter/registry.h"
#include "base/scope.h"
#include "cpu/memory_pool.h"
#include "lower/backend.h"
#include "lower/turns.h"
#include "region/compiler.h"
#include "region/partition.h"
#include "runtime/monitor.h"
#include "runtime/payoff.h"
#include "runtime/settings.h"

namespace legato::runtime {
namespace {

// No error stays set, and a failure gives no extents.
std::vector<region::Extent> extents_of(const graph::Graph& graph, const BackendChoice& choice,
                                       std::vector<std::string>* reasons) {
  try {
    const region::Backends backends =
        choice.native ? lower::native_backends(graph) : region::compiler_backends(graph, choice.compiler.get());
    return region::find_extents(graph, backends, choice.selection, reasons);
  } catch (...) {
    region::reason_for_failure();
    return {};
  }
}

void compile_later(Region& region, const Registers& registers) {
  std::vector<std::pair<int32_t, Ref>> inputs;
  inputs.reserve(region.site().inputs.size());
  for (const auto& [slot, id] : region.site().inputs) inputs.emplace_back(slot, Ref::borrow(registers[id]));
  // The segment keeps the region alive.
  registers.monitor->deferred->push_back([&region, segment = registers.monitor->segment(), inputs = std::move(inputs)] {
    region::Arguments arguments(region.subgraph());
    for (const auto& [slot, input] : inputs) arguments.values.borrow(slot, input.get());
    region.run(arguments, Region::Mode::kCompileOnly);
  });
}

// Only a lack of memory can fail it, and it is too late to decline.
void make_held_write(const graph::Graph& graph, const graph::Statement& write, const Registers& registers) {
  SmallVector<PyObject*, 4> operands;
  for (const graph::ValueId id : write.operands) operands.push_back(registers[id]);
  if (!region::Operation(graph, write).perform(operands)) PyErr_WriteUnraisable(registers[write.callee]);
}

void log_compile(const Region& region) noexcept {
  try {
    log("kernels", [&] { return region.listing(); });
  } catch (...) {
    region::reason_for_failure();
  }
}

}  // namespace

std::vector<std::unique_ptr<Region>> BackendChoice::regions_of(const graph::Graph& graph, CompileCounts& counts) {
  selection.takes_all = settings.record_all || selection.fewest_ops == 1;
  selection.races = !selection.takes_all && Payoff::uses_clock;
  std::vector<std::unique_ptr<Region>> regions;
  for (region::Extent& extent : extents_of(graph, *this, nullptr))
    regions.push_back(std::make_unique<Region>(graph, std::move(extent), selection, counts));
  for (const std::unique_ptr<Region>& region : regions) {
    if (!region->site().extent.backend->traits.compiles_slowly) region->take_number();
  }
  return regions;
}

std::vector<std::string> BackendChoice::replay_reasons(const graph::Graph& graph,
                                                       std::span<const std::unique_ptr<Region>> regions) const {
  std::vector<std::string> reasons(graph.body.statements.size());
  const std::vector<region::Extent> extents = extents_of(graph, *this, &reasons);
  for (size_t i = 0; i < reasons.size(); ++i) {
    const bool is_op = graph.body.statements[i].kind == graph::Kind::kOp;
    if (reasons[i].empty())
      reasons[i] = is_op ? "its tensors are not plain memory on the CPU" : "it is not tensor work";
  }
  for (const region::Extent& extent : extents)
    std::fill(reasons.begin() + extent.first, reasons.begin() + extent.last, region::kTooSmall);
  for (const std::unique_ptr<Region>& region : regions)
    std::fill(reasons.begin() + region->first, reasons.begin() + region->last, region->refusal);
  return reasons;
}

void BackendChoice::check_framework(Args args, std::span<const graph::Graph* const> graphs) {
  const Ref given = checked(PySet_New(nullptr));
  const Ref recorded = checked(PySet_New(nullptr));
  for (PyObject* arg : args) {
    if (adapter::is_tensor(arg)) checked_status(PySet_Add(given.get(), as_object(Py_TYPE(arg))));
  }
  for (const graph::Graph* graph : graphs) {
    for (const graph::Value& value : graph->values) {
      if (value.is_tensor && value.type) checked_status(PySet_Add(recorded.get(), value.type.get()));
    }
  }
  if (PySet_GET_SIZE(given.get()) + PySet_GET_SIZE(recorded.get()) == 0) return;
  suits = call(attribute(compiler.get(), "suits").get(), {given.get(), recorded.get()}).get() == Py_True;
}

bool run_on_registers(Region& region, Registers& registers) noexcept try {
  const region::Site& site = region.site();
  region::Arguments arguments(region.subgraph());
  for (const auto& [slot, id] : site.inputs) arguments.values.borrow(slot, registers[id]);
  arguments.rooms = registers.rooms;
  const Region::Mode mode = registers.monitor->deferred != nullptr ? Region::Mode::kAtomic : Region::Mode::kPlain;
  lower::Turns* const turns = lower::Turns::of(&registers);
  if (turns != nullptr) turns->serve(&arguments.values);
  const AtExit end([&] {
    if (turns != nullptr) turns->serve(nullptr);
  });
  const bool has_repeated = turns != nullptr && turns->repeat(site, arguments);
  const Region::Outcome outcome = has_repeated ? Region::Outcome::kDone : region.run(arguments, mode);
  if (turns != nullptr && !site.extent.held_writes.empty()) turns->forget();
  if (region.news && region.news->counts.compiles > 0 && !region.news->is_split) log_compile(region);
  if (outcome == Region::Outcome::kPutOff) compile_later(region, registers);
  if (outcome != Region::Outcome::kDone) return false;
  for (const auto& [slot, id] : site.outputs) registers.set(id, Ref::borrow(arguments.values[slot]));
  for (const uint32_t index : site.extent.held_writes)
    make_held_write(site.graph, site.graph.body.statements[index], registers);
  return true;
} catch (...) {
  region.refusal = region::reason_for_failure();
  return false;
}

void clear_compile_cache() {
  region::CacheEntry::clear_cache();
  cpu::free_idle_memory();
}

}  // namespace legato::runtime

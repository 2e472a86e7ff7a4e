// The `native` back end as replay sees it.
#include "runtime/native_regions.h"

#include "lower/compiled.h"
#include "lower/evaluator.h"
#include "lower/partition.h"
#include "native/memory_pool.h"

namespace legato::runtime {
namespace {

class NativeRegion final : public Region {
 public:
  NativeRegion(const ir::Graph& graph, lower::Extent extent, std::shared_ptr<lower::Compiled> compiled,
               lower::Binding binding)
      : Region(extent.first, extent.last),
        graph_(graph),
        held_writes_(std::move(extent.held_writes)),
        ending_(std::move(extent.ending)),
        compiled_(std::move(compiled)),
        binding_(std::move(binding)) {}

  bool run(Registers& registers) noexcept override {
    try {
      lower::Values values(compiled_->recipe());
      for (const auto& [slot, id] : binding_.inputs) values.borrow(slot, registers[id]);
      if (!compiled_->run(values, refusal_)) return false;
      for (const auto& [slot, id] : binding_.outputs) registers.set(id, Ref::borrow(values[slot]));
      for (const uint32_t index : held_writes_) write_setting(graph_.body.statements[index], registers);
      return true;
    } catch (...) {
      refusal_ = lower::reason_for_failure();
      return false;
    }
  }

  std::string print() const override {
    std::string text =
        "native region of statements " + std::to_string(first) + " to " + std::to_string(last - 1) + "\n";
    text += compiled_->listing();
    if (!refusal_.empty()) text += "left to replay at times: " + refusal_ + "\n";
    if (ending_.empty()) return text;
    return text + "ends before `" + ir::print(graph_, graph_.body.statements[last]) + "`: " + ending_ + "\n";
  }

  const std::string& refusal() const { return refusal_; }

 private:
  // Only a lack of memory can fail it, and it is too late to decline.
  void write_setting(const ir::Statement& write, const Registers& registers) const {
    SmallVector<PyObject*, 4> operands;
    for (const ir::ValueId id : write.operands) operands.push_back(registers[id]);
    if (!lower::Operation(graph_, write).perform(operands)) PyErr_WriteUnraisable(registers[write.callee]);
  }

  const ir::Graph& graph_;
  std::vector<uint32_t> held_writes_;
  std::string ending_;
  std::string refusal_;  // the latest
  std::shared_ptr<lower::Compiled> compiled_;
  lower::Binding binding_;
};

// A lone op has nothing to fuse with, and its result would have to be allocated by the framework anyway.
int least_ops(bool take_all) { return take_all ? 1 : 2; }

}  // namespace

std::vector<std::unique_ptr<Region>> native_regions(const ir::Graph& graph, bool take_all, CompileCounts& counts) {
  std::vector<std::unique_ptr<Region>> regions;
  for (lower::Extent& extent : lower::find_extents(graph, least_ops(take_all))) {
    auto [recipe, binding] = lower::make_recipe(graph, extent);
    auto [compiled, is_hit] = lower::Compiled::find(std::move(recipe), take_all);
    ++(is_hit ? counts.compile_hits : counts.compiles);
    regions.push_back(
        std::make_unique<NativeRegion>(graph, std::move(extent), std::move(compiled), std::move(binding)));
  }
  return regions;
}

std::vector<std::string> replay_reasons(const ir::Graph& graph, std::span<const std::unique_ptr<Region>> regions,
                                        bool take_all) {
  std::vector<std::string> reasons = lower::find_refusals(graph, least_ops(take_all));
  for (std::string& reason : reasons) {
    if (reason.empty()) reason = "its region is too small to pay, or has not been compiled yet";
  }
  for (const auto& region : regions) {
    const auto* native = dynamic_cast<const NativeRegion*>(region.get());
    std::fill(reasons.begin() + region->first, reasons.begin() + region->last,
              native != nullptr ? native->refusal() : "");
  }
  return reasons;
}

void clear_compile_cache() {
  lower::Compiled::clear_cache();
  native::free_idle_memory();
}

}  // namespace legato::runtime

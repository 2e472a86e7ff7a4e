// The `native` back end as replay sees it.
#include "runtime/native_regions.h"

#include "base/threads.h"
#include "lower/compiled.h"
#include "lower/evaluator.h"
#include "lower/partition.h"
#include "native/memory_pool.h"
#include "runtime/monitor.h"

namespace legato::runtime {
namespace {

// A lone op has nothing to fuse with, and its result would have to be allocated by the framework anyway.
int least_ops(bool take_all) { return take_all ? 1 : 2; }

class NativeRegion final : public Region {
 public:
  NativeRegion(const ir::Graph& graph, lower::Extent extent, bool take_all, CompileCounts& counts)
      : Region(extent.first, extent.last), graph_(graph), extent_(std::move(extent)), take_all_(take_all) {
    auto [subgraph, binding] = lower::extract_subgraph(graph, extent_);
    auto [compiled, is_hit] = lower::Compiled::find(std::move(subgraph), take_all);
    ++(is_hit ? counts.compile_hits : counts.compiles);
    compiled_ = std::move(compiled);
    binding_ = std::move(binding);
  }

  bool run(Registers& registers) noexcept override {
    try {
      lower::Values values(compiled_->subgraph());
      for (const auto& [slot, id] : binding_.inputs) values.borrow(slot, registers[id]);
      lower::Compiled::Attempt attempt{.refusal = refusal_, .is_atomic = registers.monitor->deferred != nullptr};
      if (!compiled_->run(values, {graph_, first, last, binding_.values}, attempt)) {
        if (attempt.cut > first) split(*attempt.cut);
        if (attempt.lacks_plan) plan_later(registers);
        return false;
      }
      for (const auto& [slot, id] : binding_.outputs) registers.set(id, Ref::borrow(values[slot]));
      for (const uint32_t index : extent_.held_writes) write_setting(graph_.body.statements[index], registers);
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
    if (extent_.ending.empty()) return text;
    return text + "ends before `" + ir::print(graph_, graph_.body.statements[last]) + "`: " + extent_.ending + "\n";
  }

  const std::string& refusal() const { return refusal_; }

 private:
  void plan_later(const Registers& registers) {
    std::vector<std::pair<int32_t, Ref>> inputs;
    inputs.reserve(binding_.inputs.size());
    for (const auto& [slot, id] : binding_.inputs) inputs.emplace_back(slot, Ref::borrow(registers[id]));
    registers.monitor->deferred->push_back([this, segment = registers.monitor->segment(), inputs = std::move(inputs)] {
      lower::Values values(compiled_->subgraph());
      for (const auto& [slot, input] : inputs) values.borrow(slot, input.get());
      lower::Compiled::Attempt attempt{.refusal = refusal_, .only_plans = true};
      try {
        compiled_->run(values, {graph_, first, last, binding_.values}, attempt);
      } catch (...) {
        lower::reason_for_failure();
      }
    });
  }

  // The news are published last, since other threads may run while the parts are found.
  void split(uint32_t cut) {
    auto latest = std::make_unique<News>(News{.is_split = true});
    for (lower::Extent& part : lower::cut_extent(graph_, extent_, cut, least_ops(take_all_)))
      latest->parts.push_back(std::make_unique<NativeRegion>(graph_, std::move(part), take_all_, latest->counts));
    for (const auto& part : latest->parts) part->number = number;
    if (postponed_errors == 0) news = std::move(latest);
  }

  // Only a lack of memory can fail it, and it is too late to decline.
  void write_setting(const ir::Statement& write, const Registers& registers) const {
    SmallVector<PyObject*, 4> operands;
    for (const ir::ValueId id : write.operands) operands.push_back(registers[id]);
    if (!lower::Operation(graph_, write).perform(operands)) PyErr_WriteUnraisable(registers[write.callee]);
  }

  const ir::Graph& graph_;
  lower::Extent extent_;
  bool take_all_;
  std::string refusal_;  // the latest
  std::shared_ptr<lower::Compiled> compiled_;
  lower::Binding binding_;
};

}  // namespace

std::vector<std::unique_ptr<Region>> native_regions(const ir::Graph& graph, bool take_all, CompileCounts& counts) {
  std::vector<std::unique_ptr<Region>> regions;
  for (lower::Extent& extent : lower::find_extents(graph, least_ops(take_all)))
    regions.push_back(std::make_unique<NativeRegion>(graph, std::move(extent), take_all, counts));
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

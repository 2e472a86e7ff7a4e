#include "cpu/bound_plan.h"

#include <bit>

#include "cpu/arena_planner.h"
#include "cpu/threads.h"

namespace legato::cpu {
namespace {

// A narrower integer is the first bytes of this one.
uint64_t bits_of(int64_t value, DType dtype) {
  if (dtype == DType::kFloat32) return std::bit_cast<uint32_t>(static_cast<float>(value));
  return dtype == DType::kFloat64 ? std::bit_cast<uint64_t>(static_cast<double>(value)) : value;
}

}  // namespace

BoundPlan::BoundPlan(const Plan& plan, const Bindings& bindings, std::span<const FixedGrowth> roomy) : plan_(plan) {
  place_temporaries(bindings);
  for (const auto& [size, dtype] : plan.sizes_) sizes_.push_back(bits_of(bindings(size), dtype));
  const auto relocated = [&](const View& view) {
    FixedView fixed = fix(view, bindings);
    if (fixed) plan.relocate(fixed.buffer, fixed.offset, size_of(fixed.dtype));
    return fixed;
  };
  for (const Undo& undo : plan.undos_)
    undos_.push_back({undo.step, relocated(undo.written), relocated(undo.saved), relocated(undo.chosen)});

  static const Step nothing{KernelCall{[](const FixedNode&, char* const*) { return true; }}};
  steps_.reserve(plan.steps_.size());
  for (const Step& step : plan.steps_) steps_.push_back(&step);
  own_steps_.reserve(plan.varying_steps_.size());
  for (const auto& [index, nodes, is_dry_run] : plan.varying_steps_) {
    std::vector<FixedNode> fixed = fix(nodes, bindings);
    require(make_room(fixed, roomy), "a view runs across the rows of a tensor that grows");
    if (fixed.empty()) {
      steps_[index] = &nothing;
      continue;
    }
    Step& step = own_steps_.emplace_back(plan.compile_step(index, std::move(fixed), is_dry_run));
    Step::for_buffers(step,
                      [&](int32_t& buffer, int64_t& offset, int64_t unit) { plan.relocate(buffer, offset, unit); });
    steps_[index] = &step;
  }

  arena_bytes_ = temporary_bytes_;
  for (const Step* step : steps_) {
    work_ += step->work;
    const Loop* loop = std::get_if<Loop>(&step->code);
    if (loop != nullptr) arena_bytes_ = std::max(arena_bytes_, temporary_bytes_ + loop->memory_bytes());
    uses_scratch_ |= loop == nullptr;
  }
  uses_scratch_ |= work_ >= 2 * kWorkPerThread;  // a loop does where threads share it
  require(arena_bytes_ <= kMostArenaBytes, "its temporaries would pass the limit on the arena");
}

void BoundPlan::place_temporaries(const Bindings& bindings) {
  ArenaPlanner arena;
  offsets_.resize(plan_.varying_bytes_.size());
  for (const auto& [temporary, takes] : plan_.arena_events_) {
    const int64_t bytes = bindings(plan_.varying_bytes_[temporary]);
    if (takes) {
      offsets_[temporary] = plan_.constant_bytes_ + arena.take(bytes);
    } else {
      arena.give_back(offsets_[temporary] - plan_.constant_bytes_, bytes);
    }
  }
  temporary_bytes_ = plan_.constant_bytes_ + arena.size();
}

int64_t BoundPlan::bytes() const {
  int64_t total = bytes_of(steps_) + bytes_of(own_steps_) + bytes_of(undos_) + bytes_of(sizes_) + bytes_of(offsets_);
  for (const Step& step : own_steps_) total += step.bytes();
  return total;
}

}  // namespace legato::cpu

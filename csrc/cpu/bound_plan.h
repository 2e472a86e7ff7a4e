// A plan with the sizes of one call filled in. Making one takes time in proportion to the steps whose sizes vary.
#pragma once

#include "cpu/plan.h"

namespace legato::cpu {

// It never changes once it is made, so any number of threads can run it. Its plan must outlive it.
class BoundPlan {
 public:
  // The bindings must meet the conditions of the plan's symbols. Throws Unsupported past the limit on the arena.
  // The targets of the `roomy` growths are to lie as `make_room` says. It also throws if a step cannot take that.
  BoundPlan(const Plan& plan, const Bindings& bindings, std::span<const FixedGrowth> roomy = {});
  BoundPlan(const BoundPlan&) = delete;
  BoundPlan& operator=(const BoundPlan&) = delete;

  const Plan& plan() const { return plan_; }
  int64_t temporary_bytes() const { return temporary_bytes_; }
  // In the units of threads.h.
  int64_t work() const { return work_; }
  // Of what it adds to its plan.
  int64_t bytes() const;

 private:
  friend class Run;

  struct FixedUndo {
    size_t step;
    FixedView written;
    FixedView saved;
    FixedView chosen;
  };

  void place_temporaries(const Bindings& bindings);

  const Plan& plan_;
  std::vector<const Step*> steps_;  // the plan's, or else its own
  std::vector<Step> own_steps_;
  std::vector<FixedUndo> undos_;
  std::vector<uint64_t> sizes_;
  std::vector<int64_t> offsets_;  // in the arena, of the temporaries whose sizes vary
  int64_t temporary_bytes_ = 0;
  int64_t arena_bytes_ = 0;  // those, and then the memory of a loop
  int64_t work_ = 0;
  bool uses_scratch_ = false;
};

}  // namespace legato::cpu

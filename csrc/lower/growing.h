// Lets a plan write the results that grow (`cpu/growth.h`) to their rooms (`region/rooms.h`).
#pragma once

#include "cpu/bound_plan.h"
#include "region/rooms.h"
#include "region/signature.h"

namespace legato::lower {

struct GrowingResult {
  cpu::Growth growth;
  int32_t argument;  // of the subgraph, that it grows from
  int32_t slot;
  int64_t width;  // of an element, in bytes
};

// A plan for the sizes of one call, and for the rooms that this call has. Its steps depend on both.
class SizedPlan {
 public:
  // Throws as a BoundPlan does.
  SizedPlan(const cpu::Plan& plan, std::span<const GrowingResult> results, const tensor::Bindings& bindings,
            const region::Arguments& arguments);

  const cpu::BoundPlan* operator->() const { return binding_.plan.get(); }

 private:
  friend class Growing;

  struct Result {
    GrowingResult known;
    cpu::FixedGrowth growth;
  };
  struct Binding {
    std::vector<bool> has_room;  // for each result
    std::unique_ptr<cpu::BoundPlan> plan;
  };

  std::vector<bool> choose_rooms(const region::Arguments& arguments) const;
  // With no rooms, if the plan cannot take these.
  Binding bind(const cpu::Plan& plan, std::vector<bool> has_room) const;

  tensor::Bindings bindings_;
  std::vector<Result> results_;  // none if they are too small for their copies to count
  Binding binding_;
};

// The rooms of one run.
class Growing : NonCopyable {
 public:
  // Chooses the results that get one, and settles all the arguments that the plan will read.
  Growing(const SizedPlan& sized, region::Arguments& arguments) : sized_(sized), arguments_(arguments) {
    if (!sized.results_.empty() || (arguments.rooms != nullptr && !arguments.rooms->is_empty())) prepare();
  }

  const cpu::BoundPlan& plan() const { return *binding().plan; }
  // Once the results are allocated: puts the rooms in their places.
  void move_in(char** bases);
  // After the kernels. If the run `is_checked`, the framework is about to read the tensors.
  void finish(bool is_checked);

 private:
  struct Place {
    char* data;  // the tensor's own
    std::shared_ptr<region::Rooms::Room> room;
  };

  const SizedPlan::Binding& binding() const { return own_.plan ? own_ : sized_.binding_; }
  void prepare();

  const SizedPlan& sized_;
  region::Arguments& arguments_;
  SizedPlan::Binding own_;  // if it has other rooms than the call that was bound
  std::vector<Place> places_;
};

}  // namespace legato::lower

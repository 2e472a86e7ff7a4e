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

// A plan's, with the sizes of one call. It is empty if they are too small for their copies to count.
class Growths {
 public:
  Growths(std::span<const GrowingResult> results, const tensor::Bindings& bindings);

 private:
  friend class Growing;

  std::span<const GrowingResult> results_;
  std::vector<cpu::FixedGrowth> fixed_;  // for each of them
  tensor::Bindings bindings_;
};

// One run's part in that.
class Growing : NonCopyable {
 public:
  // Chooses the results that get a room, and settles all the arguments that the plan will read.
  Growing(const Growths& growths, const cpu::BoundPlan& plan, region::Arguments& arguments)
      : growths_(growths), plain_(plan), arguments_(arguments) {
    if (arguments.rooms != nullptr && !arguments.rooms->is_empty()) choose();
  }

  const cpu::BoundPlan& plan() const { return roomy_ ? *roomy_ : plain_; }
  // Once the results are allocated: it puts the rooms in their places.
  void move_in(char** bases) {
    if (arguments_.rooms != nullptr && !growths_.results_.empty()) take_rooms(bases);
  }
  // After the kernels. If the run `is_checked`, the framework is about to read the tensors.
  void finish(bool is_checked);

 private:
  struct Result {
    bool has_room = false;
    char* data = nullptr;  // the tensor's own
    std::shared_ptr<region::Rooms::Room> room;
  };

  void choose();
  void take_rooms(char** bases);

  const Growths& growths_;
  const cpu::BoundPlan& plain_;
  region::Arguments& arguments_;
  std::vector<Result> results_;
  std::unique_ptr<cpu::BoundPlan> roomy_;
};

}  // namespace legato::lower

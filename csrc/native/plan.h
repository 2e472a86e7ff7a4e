// A graph made ready to run: its steps, and the place of each temporary in one arena.
#pragma once

#include <variant>

#include "native/limits.h"
#include "native/loop.h"
#include "native/schedule.h"

namespace legato::native {

template <class T>
int64_t bytes_of(const std::vector<T>& items) {
  return static_cast<int64_t>(items.capacity() * sizeof(T));
}

// A step finds each buffer at an offset from one of a run's bases. The graph's arguments follow the run's own.
inline constexpr int32_t kArenaBase = 0;
inline constexpr int32_t kConstantBase = 1;
inline constexpr int32_t kOwnBases = 2;

struct PlanOptions {
  bool float_errors = false;                  // a run may be asked to fail on floating-point errors
  bool undoable = false;                      // a run may be undone although nothing in it failed
  bool listed = false;                        // it keeps a listing
  int64_t most_held_bytes = kMostExtraBytes;  // see ScheduleOptions
  int64_t most_atomic_elements = 0;           // see `first_atomic_step`
  void (*poll)() = [] {};                     // called between passes, and may throw
};

// It never changes once it is made, so any number of threads can run it.
class Plan {
 public:
  // Throws Unsupported past a limit on memory.
  Plan(NodeGraph graph, const Kernels& kernels, PlanOptions options);

  int64_t temporary_bytes() const { return temporary_bytes_; }
  // Of the plan itself.
  int64_t bytes() const;
  // In the units of threads.h.
  int64_t work() const { return work_; }
  size_t steps() const { return steps_.size(); }
  // The first step that reads few enough elements of an input, which the plan then writes. From there on a run must
  // exclude others, or their updates could be lost. It is `steps()` if there is none.
  size_t first_atomic_step() const { return first_atomic_step_; }
  bool convolves() const { return convolves_; }
  // Whether being able to give up on its writes to inputs costs more than fusing its nodes gains.
  bool overhead_dominates() const { return overhead_dominates_; }
  // One line for each node, up to a limit, grouped by step.
  const std::string& listing() const { return listing_; }

 private:
  friend class Run;

  struct KernelCall {
    NodeKernel kernel;
    Node node;
  };
  using Step = std::variant<Loop, KernelCall>;

  // Calls `visit(buffer, offset, unit)` for each reference to a buffer. `offset` counts units of that many bytes.
  template <class AnyStep, class Visit>
  static void for_buffers(AnyStep& step, const Visit& visit) {
    if (auto* loop = std::get_if<Loop>(&step)) {
      for (auto& operand : loop->operands) visit(operand.buffer, operand.offset, 1);
      return;
    }
    auto& node = std::get<KernelCall>(step).node;
    visit(node.output.buffer, node.output.offset, size_of(node.output.dtype));
    for (auto& input : node.inputs) {
      if (input) visit(input.buffer, input.offset, size_of(input.dtype));
    }
  }

  void add_steps(const NodeGraph& graph, Schedule& schedule, const Kernels& kernels);
  void place_buffers(const NodeGraph& graph);

  std::vector<Step> steps_;
  size_t commit_ = 0;  // the number of steps before the commit point
  size_t first_atomic_step_ = 0;
  std::vector<Undo> undos_;
  std::vector<size_t> ends_of_use_;  // for each base, one past the last step that uses it
  std::vector<uint64_t> constants_;
  int64_t temporary_bytes_ = 0;
  int64_t arena_bytes_ = 0;  // those, and then the memory of a loop
  int64_t work_ = 0;
  bool is_long_ = false;
  bool convolves_ = false;
  bool overhead_dominates_ = false;
  bool uses_scratch_ = false;
  std::string listing_;
};

}  // namespace legato::native

// A graph made ready to run: its steps in order, and the place of each buffer. It serves all sizes that meet the
// conditions of its symbols. Steps whose sizes are all constant are compiled here, and the others by `BoundPlan`.
#pragma once

#include <variant>

#include "cpu/growth.h"
#include "cpu/limits.h"
#include "cpu/loop.h"
#include "cpu/schedule.h"

namespace legato::cpu {

template <class T>
int64_t bytes_of(const std::vector<T>& items) {
  return static_cast<int64_t>(items.capacity() * sizeof(T));
}

// A step finds each buffer at an offset from one of a run's bases. First come these, then the graph's arguments, and
// then one for each temporary whose size varies.
inline constexpr int32_t kArenaBase = 0;
inline constexpr int32_t kConstantBase = 1;
inline constexpr int32_t kSizeBase = 2;
inline constexpr int32_t kOwnBases = 3;

std::vector<FixedNode> fix(const Group& nodes, const Bindings& bindings);

struct KernelCall {
  NodeKernel kernel;
  FixedNode node;
};

// Whether its kernel alone may be worth a region. Where errors count, as in NumPy, the library's products are as good.
bool is_large_product(const Node& node, bool float_errors);

// One loop or one call of a kernel, with fixed sizes.
struct Step {
  // Calls `visit(buffer, offset, unit)` for each reference to a buffer. `offset` counts units of that many bytes.
  template <class Self, class Visit>
  static void for_buffers(Self& step, const Visit& visit) {
    if (auto* loop = std::get_if<Loop>(&step.code)) {
      for (auto& operand : loop->operands) visit(operand.buffer, operand.offset, 1);
      return;
    }
    auto& node = std::get<KernelCall>(step.code).node;
    visit(node.output.buffer, node.output.offset, size_of(node.output.dtype));
    for (auto& input : node.inputs) {
      if (input) visit(input.buffer, input.offset, size_of(input.dtype));
    }
  }
  // Of the step itself.
  int64_t bytes() const;

  std::variant<Loop, KernelCall> code;
  int64_t work = 0;  // in the units of threads.h
};

struct PlanOptions {
  bool float_errors = false;               // a run may be asked to fail on floating-point errors
  bool undoable = false;                   // a run may be undone although nothing in it failed
  Size most_held_bytes = kMostExtraBytes;  // see ScheduleOptions
  int64_t most_atomic_elements = 0;        // see `first_atomic_step`
  bool has_lists = false;                  // so it is sorted into columns, and a run excludes others throughout
  void (*poll)() = [] {};                  // called between stages, and may throw
};

// It never changes once it is made, so any number of threads can bind and run it.
class Plan {
 public:
  // `hints` has the values of the graph's symbols. Throws Unsupported past a limit on memory.
  Plan(Graph graph, const Bindings& hints, const Kernels& kernels, const PlanOptions& options);

  int32_t bases() const { return static_cast<int32_t>(ends_of_use_.size()); }
  size_t steps() const { return steps_.size(); }
  // Of the plan itself.
  int64_t bytes() const;
  // The first step that reads few enough elements of an input, which the plan then writes. From there on a run must
  // exclude others, or their updates could be lost. It is `steps()` if there is none.
  size_t first_atomic_step() const { return first_atomic_step_; }
  bool has_large_product() const { return has_large_product_; }
  // Whether being able to give up on its writes to inputs costs more than fusing its nodes gains.
  bool overhead_dominates() const { return overhead_dominates_; }
  const std::vector<Growth>& growths() const { return growths_; }
  // One line for each node, up to a limit, grouped by step.
  const std::string& listing() const { return listing_; }

 private:
  friend class BoundPlan;
  friend class Run;

  // A step with a size, a stride or an offset that is not constant.
  struct VaryingStep {
    size_t index;
    Group nodes;
    bool is_dry_run;
  };

  // A temporary whose size is not constant takes its range of the arena, or gives it back.
  struct ArenaEvent {
    int32_t temporary;  // counted among those
    bool takes;
  };

  struct Place {
    int32_t base = -1;
    int64_t offset = 0;     // in bytes
    size_t kept_until = 0;  // the last step that reads it from memory
  };

  Step compile_step(size_t index, std::vector<FixedNode> nodes, bool is_dry_run) const;
  void relocate(int32_t& buffer, int64_t& offset, int64_t unit) const;
  void find_last_readers(const BufferGraph& graph, const std::vector<Group>& groups);
  void find_stages(const BufferGraph& graph);
  void place_buffers(const BufferGraph& graph);

  const Kernels& kernels_;
  std::vector<Step> steps_;  // a varying one has the sizes of the hints
  std::vector<VaryingStep> varying_steps_;
  // For each step, how many of those after it are in its *stage*: kernels that need nothing from each other.
  std::vector<uint8_t> companions_;
  std::vector<Place> places_;  // for each buffer
  std::vector<Size> varying_bytes_;
  std::vector<ArenaEvent> arena_events_;
  int64_t constant_bytes_ = 0;  // of the temporaries with constant sizes, which lie at the start of the arena
  std::vector<std::pair<Size, DType>> sizes_;
  std::vector<uint64_t> constants_;
  std::vector<Undo> undos_;
  std::vector<Growth> growths_;
  std::vector<size_t> ends_of_use_;  // for each base, one past the last step that uses it
  size_t commit_ = 0;                // the number of steps before the commit point
  size_t first_atomic_step_ = 0;
  bool has_large_product_ = false;
  bool overhead_dominates_ = false;
  std::string listing_;
};

}  // namespace legato::cpu

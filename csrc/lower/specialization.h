// A subgraph planned for one input signature: its kernels, and how its results become the framework's objects.
#pragma once

#include "adapter/memory.h"
#include "base/small_vector.h"
#include "lower/lifetimes.h"
#include "lower/subgraph.h"
#include "native/run.h"

namespace legato::lower {

// The objects in a subgraph's slots during one run.
class Values {
 public:
  explicit Values(const Subgraph& subgraph);
  Values(const Values&) = delete;
  Values& operator=(const Values&) = delete;
  ~Values();

  PyObject* operator[](int32_t slot) const {
    return slots_[slot] != nullptr ? slots_[slot] : subgraph_.slots[slot].constant.get();
  }
  void borrow(int32_t slot, PyObject* object) { slots_[slot] = object; }
  void set(int32_t slot, Ref object);

  // Really runs a step. False if a check fails or the result does not fit; throws PythonError if it raises.
  bool perform(const Step& step);

 private:
  const Subgraph& subgraph_;
  SmallVector<PyObject*, 64> slots_;
  SmallVector<PyObject*, 16> owned_;
};

// Where a tensor among the subgraph's arguments lies, as found on this call.
struct Location {
  char* data;
  bool writable;
};

class Specialization {
 public:
  enum class Outcome : uint8_t {
    kDone,
    kDeclined,    // before any kernel ran
    kLostMemory,  // likewise: an input's allocation is too small, or has changed since it was located
    kGaveUp,
    kLackedMemory,
  };

  // Throws as an Evaluator does. Sets `pinned[i]` for each number among the arguments whose value the plan depends on.
  Specialization(const Subgraph& subgraph, const Values& values, std::vector<bool>& pinned, bool listed);

  // Puts each planned value that escapes in its slot. `locations` has an entry for each of the subgraph's arguments.
  // Unless the outcome is kDone no tensor has changed, and likewise if it throws.
  Outcome run(Values& values, const Location* locations, unsigned watched_errors) const;

  // Whether the tensors have the layouts that it was planned for.
  bool fits(const Values& values) const;

  const native::Plan& plan() const { return *plan_; }
  const Footprint& footprint() const { return footprint_; }
  // The calls of the framework that a run still makes.
  int calls() const { return calls_; }
  int64_t bytes() const {
    return plan_->bytes() + native::bytes_of(inputs_) + native::bytes_of(before_) + native::bytes_of(after_) +
           native::bytes_of(footprint_.allocations);
  }

 private:
  friend class Execution;
  friend class Lowering;

  // An argument of the subgraph that is one of the program.
  struct Input {
    int32_t argument;  // of the subgraph
    int32_t base;
    bool is_number = false;
    bool written = false;
    int64_t first_byte = 0;  // the bytes that it reaches, from its first element
    int64_t end_byte = 0;
    native::Layout layout;
  };

  // One step of making the results.
  struct Action {
    enum class Kind : uint8_t {
      kAllocate,  // a new tensor with `layout`, made by `object`, for `base`
      kScalar,    // likewise a NumPy scalar
      kTruth,     // one of NumPy's two booleans, by the byte at `base`
      kView,      // replays the slot's step, which must give `layout` at `offset` bytes from `base`
      kReplay,    // replays the slot's step
      kAlias,     // the object in the slot `base`
      kKnown,     // `object`, or a copy of it if it is a list
    };

    Kind kind;
    int32_t slot;
    int32_t base = 0;
    int64_t offset = 0;
    native::Layout layout;
    Ref object;
  };

  bool accept_inputs(const Values& values, const Location* locations, char** bases, uint64_t* cells) const;
  bool is_overlap_written(char* const* bases) const;
  void note_writes(const Values& values) const noexcept;
  bool apply(const Action& action, Values& values, char** bases) const;
  bool make_results(Values& values, char** bases, bool holds_off_collector) const;
  bool verify(native::Run& run, const Values& values, char* const* bases) const;

  const Subgraph& subgraph_;
  std::optional<native::Plan> plan_;
  Footprint footprint_;
  std::vector<Input> inputs_;
  std::vector<int32_t> without_gradient_;  // the subgraph's arguments that must need none
  std::vector<Action> before_;             // the kernels
  std::vector<Action> after_;
  int32_t bases_ = 0;
  int calls_ = 0;
  bool writes_ = false;
  bool replays_ = false;  // an op, such as a view, which may run Python
};

}  // namespace legato::lower

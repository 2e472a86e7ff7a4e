// Runs a specialization's kernels on its inputs' memory, safely among signal handlers, finalizers and other threads.
//
// Python may run at many points after an input's address was read. So each address is confirmed just before the kernels
// start, and again after signal handlers. Where other threads run beside the kernels, the allocations are held.
#pragma once

#include "lower/specialization.h"

namespace legato::lower {

// About a twentieth of a millisecond. Getting the GIL back from a busy thread takes far longer than shorter work does.
inline constexpr int64_t kWorkWithoutGil = 1'000'000;

// For its lifetime, kernels may use as many threads as the framework would, if the work is worth them.
class Threads {
 public:
  Threads(const Table& table, int64_t work);

 private:
  std::optional<cpu::ThreadLimit> limit_;
};

// An allocation can start the garbage collector, and with it finalizers.
class CollectorPause : NonCopyable {
 public:
  explicit CollectorPause(bool pauses = true) : was_enabled_(pauses && PyGC_Disable() != 0) {}
  ~CollectorPause() { end(); }

  void end() {
    if (std::exchange(was_enabled_, false)) PyGC_Enable();
  }

 private:
  bool was_enabled_;
};

class Execution final : private cpu::Host {
 public:
  // Throws std::bad_alloc if there is no memory for the arena.
  Execution(const Specialization& specialization, const cpu::BoundPlan& plan, const Values& values, char** bases);

  // Unless the outcome is done no input has changed, and likewise if it throws.
  // `is_undisturbed` says that no Python has run since the addresses were read.
  Specialization::Outcome execute(unsigned watched, bool is_undisturbed);

  cpu::Run& run() { return run_; }

 private:
  // What may have happened to the inputs since their addresses were read.
  enum class Doubt : uint8_t {
    kNone,
    kMoved,    // before any kernel ran, so a change of layout alone can count as coming after the region
    kChanged,  // in any way
  };

  bool is_in_place(const Specialization::Input& input, Doubt doubt) const;
  bool confirm_inputs(Doubt doubt) const;
  bool prepare_to_release_gil(Doubt doubt);
  bool are_others_idle() const;
  bool execute_without_gil(unsigned watched, bool waits_for_request);
  bool attend_to_signals() noexcept;
  bool may_go_on() noexcept override;
  bool let_others_in() noexcept override;
  void exclude_others() noexcept override;

  PyObject* tensor_of(const Specialization::Input& input) const {
    return values_[specialization_.subgraph_.arguments[input.argument]];
  }

  const Specialization& specialization_;
  const Table& table_;
  const Values& values_;
  char** bases_;
  cpu::Run run_;
  std::vector<Ref> held_;
  std::vector<cpu::Tripwires> tripwires_;
  PyThreadState* released_ = nullptr;  // this thread, while it does not hold the GIL
  int pauses_ = 0;
};

}  // namespace legato::lower

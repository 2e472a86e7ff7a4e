// One run of a plan.
#pragma once

#include <span>

#include "cpu/bound_plan.h"
#include "cpu/memory_pool.h"

namespace legato::cpu {

// A word outside the plan that changes if an argument's memory is moved or freed, and the value that it had.
struct Tripwire {
  const uintptr_t* word = nullptr;
  uintptr_t value = 0;

  bool is_tripped() const { return word != nullptr && __atomic_load_n(word, __ATOMIC_RELAXED) != value; }
};
using Tripwires = std::array<Tripwire, 2>;  // for an address and a size

// What a run that takes a while needs from its caller.
class Host {
 public:
  // Up to its commit point, a long plan asks this every few milliseconds, and gives up if the answer is no.
  virtual bool may_go_on() noexcept = 0;
  // Called once, if the run was told to wait for a request. It gives up if the answer is no.
  virtual bool let_others_in() noexcept = 0;
  // Called before the plan's first atomic step. It keeps other runs out until this one has ended.
  virtual void exclude_others() noexcept = 0;

 protected:
  ~Host() = default;
};

class Run {
 public:
  // `bases` has room for all of the plan's. The caller fills in the graph's arguments, and the run all others.
  // Throws std::bad_alloc if there is no memory for the arena.
  Run(const BoundPlan& bound, char** bases);

  // False if a kernel gave up or one of the `watched` floating-point errors occurred. The inputs are then as they were.
  bool execute(unsigned watched = 0, Host* host = nullptr) noexcept;

  // Runs every step, whatever its kernel makes of the data. That is for a backward pass, which nothing else could run.
  // Throws std::bad_alloc if a kernel finds no memory.
  void insist();

  // Gives the inputs their old contents back. The run must not have passed the commit point.
  void undo() noexcept;

  // With an entry for each base, a run also gives up before a step whose memory another thread has taken away.
  void set_tripwires(std::span<const Tripwires> tripwires) { tripwires_ = tripwires; }

  // The host keeps others out at first. It is told to let them in before a long step, before the commit point unless
  // that is the end, and once the lowest bit of this byte is set.
  void wait_for_request(const volatile void* byte) { request_ = static_cast<const volatile uint8_t*>(byte); }

  // Whether it has written to an input so far.
  bool has_written() const { return !bound_.undos_.empty() && bound_.undos_.front().step < finished_; }
  // Whether a step that is yet to run reads or writes this base.
  bool needs(int32_t base) const { return plan_.ends_of_use_[base] > finished_; }
  // Whether a kernel gave up for want of scratch memory.
  bool lacked_memory() const { return lacked_memory_; }

 private:
  void restore(const BoundPlan::FixedUndo& undo, int axis, std::array<int64_t, 3> offsets);
  bool reach_commit(unsigned watched);
  bool yield_if(bool is_due);
  bool run_next_step();
  bool run_stage(int count);
  bool has_moved(int32_t base) const;
  bool has_next_steps_memory_moved() const;
  bool has_needed_memory_moved() const;

  const BoundPlan& bound_;
  const Plan& plan_;
  char** bases_;
  Arena arena_;
  Host* host_ = nullptr;
  std::span<const Tripwires> tripwires_;
  const volatile uint8_t* request_ = nullptr;
  size_t finished_ = 0;
  bool lacked_memory_ = false;
};

}  // namespace legato::cpu

// A program made ready to run: its steps, and the place of each temporary in one arena.
#pragma once

#include <variant>

#include "native/aligned_memory.h"
#include "native/loop.h"

namespace legato::native {

template <class T>
int64_t bytes_of(const std::vector<T>& items) {
  return static_cast<int64_t>(items.capacity() * sizeof(T));
}

struct PlanOptions {
  bool float_errors = false;  // a run may be asked to fail on floating-point errors
  bool undoable = false;      // a run may be undone although nothing in it failed
  bool listed = false;        // it keeps a listing
};

// It never changes once it is made, so any number of threads can run it.
class Plan {
 public:
  // Throws Unsupported past the limit on the arena.
  Plan(Program program, const Kernels& kernels, PlanOptions options);

  int64_t temporary_bytes() const { return temporary_bytes_; }
  // Of the plan itself.
  int64_t bytes() const;
  // If not, a run cannot fail.
  bool is_undoable() const { return is_undoable_; }
  // In the units of threads.h.
  int64_t work() const { return work_; }
  size_t steps() const { return steps_.size(); }
  bool convolves() const { return convolves_; }
  // Whether saving the inputs that it overwrites costs more than fusing its nodes gains.
  bool backups_dominate() const { return backups_dominate_; }
  // One line for each node, up to a limit, grouped by step.
  const std::string& listing() const { return listing_; }

 private:
  friend class Run;

  struct KernelCall {
    NodeKernel kernel;
    Node node;
  };
  using Step = std::variant<Loop, KernelCall>;

  struct Undo {
    size_t after;  // the step that makes the backup
    Step step;
  };

  // Calls `visit(buffer, offset, unit)` for each reference to a buffer. `offset` counts units of that many bytes.
  template <class Visit>
  static void for_buffers(Step& step, const Visit& visit);

  void add_steps(const Program& program, std::vector<Group>& groups, const Kernels& kernels);
  void place_buffers(const Program& program);

  std::vector<Step> steps_;
  std::vector<Undo> undos_;
  std::vector<uint64_t> constants_;
  int64_t temporary_bytes_ = 0;
  int64_t arena_bytes_ = 0;  // those, and then the memory of a loop
  int64_t work_ = 0;
  bool is_long_ = false;
  bool convolves_ = false;
  bool backups_dominate_ = false;
  bool is_undoable_ = false;
  std::string listing_;
};

// One run of a plan. It borrows the thread's arena, so that memory stays mapped and cached from one run to the next.
class Run {
 public:
  // The entries of `bases` that the run fills in itself. The program's arguments follow them.
  static constexpr int kOwnBases = 2;

  // Throws std::bad_alloc if there is no memory for the arena.
  Run(const Plan& plan, char** bases);
  Run(const Run&) = delete;
  Run& operator=(const Run&) = delete;
  ~Run();

  // False if a kernel gave up or one of the `watched` floating-point errors occurred. The inputs are then as they were.
  // A long plan calls `may_go_on` every few milliseconds, and gives up if that says no.
  bool execute(unsigned watched = 0, const std::function<bool()>& may_go_on = {}) noexcept;

  // Gives the inputs their old contents back.
  void undo() noexcept;

  // Whether a kernel gave up for want of scratch memory.
  bool lacked_memory() const { return lacked_memory_; }

 private:
  char* loop_memory() const;

  const Plan& plan_;
  char** bases_;
  AlignedMemory arena_;
  size_t finished_ = 0;
  bool lacked_memory_ = false;
};

}  // namespace legato::native

// Which calls of modules become *units*: calls that end the segment and are compiled on their own, so that one
// recording of the module serves every caller. That is the fate of a large one that keeps being recorded for reasons
// that lie outside it, or that is bound to be.
#pragma once

#include "interp/machine.h"
#include "record/recording.h"

namespace legato::record {

// The calls of modules in one recording.
class ModuleCalls {
 public:
  // Why this recording is made.
  struct Occasion {
    bool may_recur = false;             // else nothing is held against a module
    bool is_miss = false;               // a variant at this position has missed
    std::vector<const void*> culprits;  // the modules in whose calls it has
  };

  ModuleCalls(interp::Machine& machine, Marks& marks, Recording& recording)
      : machine_(machine), all_(marks.modules), recording_(recording), start_(machine.site()) {}

  // Before the first instruction.
  void begin(Occasion occasion);
  // Before each call, when the recording has this many ops.
  void settle(uint32_t ops) {
    while (!open_.empty() && open_.back().depth >= machine_.depth()) close(ops, false);
  }
  // The program calls a module, by this Python function. True if that is a unit.
  bool enter(PyObject* module, PyObject* method, uint32_t ops, const std::function<bool()>& may_stop,
             const std::function<bool()>& has_many_layers);
  void finish(uint32_t ops);

  // The modules that have become units during this recording.
  std::vector<const void*> new_units;
  // The functions by which large modules were called.
  std::vector<Ref> methods;
  // Whether the recording began outside every module, and how many of its ops lie in large ones.
  bool began_outside = true;
  uint32_t ops_inside = 0;

 private:
  struct Open {
    size_t call;   // in the recording's list
    size_t depth;  // of the machine, with the caller on top
    uint64_t site;
    uint32_t first_op;
    uint32_t ops_inside;
    const void* type;
    Ref method;
  };

  void open(const void* module, size_t depth, uint32_t ops, const void* type, PyObject* method);
  void close(uint32_t ops, bool is_running);
  bool is_needless_miss(const void* module) const;
  bool is_bound_to_recur() const;
  void charge(const void* address, Modules::Module& module, uint32_t waste);

  interp::Machine& machine_;
  Modules& all_;
  Recording& recording_;
  uint64_t start_;  // the site at which the recording began
  bool is_at_entry_ = machine_.depth() == 1 && machine_.top().state.next == 0;
  Occasion occasion_;
  std::vector<Open> open_;
  std::unordered_map<uint64_t, uint32_t> ops_by_call_;  // by module and site
};

}  // namespace legato::record

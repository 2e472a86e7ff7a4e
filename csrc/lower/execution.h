// Runs a variant's kernels on its inputs' memory, safely among signal handlers, finalizers and other threads.
//
// Python may run at many points after an input's address was read. So each address is confirmed just before the kernels
// start, and again after signal handlers. Where other threads run beside the kernels, the allocations are held.
#pragma once

#include "lower/variant.h"

namespace legato::lower {

class Execution {
 public:
  // Throws std::bad_alloc if there is no memory for the arena.
  Execution(const Variant& variant, const Values& values, char** bases);

  // Unless the outcome is kDone no input has changed, and likewise if it throws.
  Variant::Outcome execute(unsigned watched);

  native::Run& run() { return run_; }

 private:
  bool is_in_place(const Variant::Input& input, bool compares_layout) const;
  bool confirm_inputs(bool compares_layouts) const;
  bool prepare_to_release_gil(bool compares_layouts);
  bool execute_without_gil(unsigned watched);
  bool attend_to_signals() noexcept;

  PyObject* tensor_of(const Variant::Input& input) const { return values_[variant_.recipe_.arguments[input.argument]]; }

  const Variant& variant_;
  const Table& table_;
  const Values& values_;
  char** bases_;
  native::Run run_;
  std::vector<Ref> held_;
  std::vector<native::Tripwires> tripwires_;
  int pauses_ = 0;
};

}  // namespace legato::lower

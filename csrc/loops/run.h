// One run of a compiled loop, from its guards to the side exit at which the machine takes over.
#pragma once

#include "interp/machine.h"
#include "loops/compiled.h"
#include "loops/library.h"

namespace legato::loops {

class Run : NonCopyable {
 public:
  // The machine stands at the loop's head.
  Run(const Compiled& loop, interp::Machine& machine);

  // Whether the guards pass. It changes nothing. Under a recorder, references cannot be counted.
  bool enter(const library::ErrorState& errors, bool counts_references);
  // Leaves the machine in the state of the exit's snapshot.
  const SideExit& go();

  uint64_t turns() const { return slots_[codegen::kTurnsSlot]; }

  Ref unexpected;  // after `Why::kOtherItem` and `Why::kOtherResult`

  // After `Why::kAfterCall`.
  struct Outcome {
    Ref value;
    bool is_raised = false;
    bool is_unexpected = false;  // it does not fit the site's pattern
  } outcome;

  // The helpers that the code calls. Each gives zero if it fails, and lists its arguments, then its results.
  //
  // The element's two bytes, the number of buffers in use, those, the rank, the sizes; the buffer, its address.
  static Word allocate(void* run, Word* words) noexcept;
  // An `InnerLoopSite`, its sizes, its strides, two words for each operand.
  static Word call_inner_loop(void* run, Word* words) noexcept;
  // A `CallSite`, the buffers in use, the operands' leaves; the result's leaves.
  static Word call(void* run, Word* words) noexcept;
  static Word call_quietly(void* run, Word* words) noexcept;
  // The rest are the same, with a list or a tuple, and then an index, before the leaves.
  static Word get_item(void* run, Word* words) noexcept;
  // An index of -1 appends, and with no operand the item is removed.
  static Word set_item(void* run, Word* words) noexcept;

 private:
  Boxer boxer_at(const Word*& words) const;
  Ref make_call(const CallSite& site, const Word*& words);
  // Writes the result's leaves at `results`. False if it does not fit the site's pattern.
  bool take_result(const CallSite& site, PyObject* result, Word* words, const Word* results);
  void restore(const Snapshot& snapshot);

  const Compiled& loop_;
  interp::Machine& machine_;
  PyObject* const frame_;
  guard::Loaded loaded_{{&frame_, 1}};
  Buffers buffers_;
  std::vector<Word> slots_;
};

}  // namespace legato::loops

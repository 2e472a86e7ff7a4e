// Whether a program's calls are better left to CPython. One that is put to sleep is looked at again less and less
// often.
#pragma once

#include <cstdint>

#include "base/object.h"

namespace legato::runtime {

// What one call has replayed.
struct Replayed {
  uint64_t segments = 0;
  uint64_t array_ops = 0;  // ops whose result is more than a single number

  uint64_t plain_statements = 0;  // outside native regions
};

class Payoff {
 public:
  // Counts the call, if it does stay so.
  bool stays_asleep(Args args) { return sleep_ != 0 && count_down(args); }
  // Unless `on_tensors`, the first tensor among the arguments wakes it.
  void fall_asleep(bool on_tensors);

  // So many segments, with so little work in them, that CPython is sure to be faster.
  static bool has_cost_more(const Replayed& replayed);

  // Many small NumPy ops that no kernel takes may run either side of CPython's speed. So now and then one compiled
  // call is timed, and the next in CPython.
  enum class Lap : uint8_t { kNone, kCompiled, kCPython };
  Lap lap() const { return lap_; }
  // `seconds` is zero for a call that was not timed, or that has recorded.
  void after_compiled(const Replayed& replayed, double seconds);
  // Gives the seconds to beat.
  double start_cpython() { return lap_ = Lap::kNone, compiled_seconds_; }
  void after_cpython(bool has_won);

 private:
  bool count_down(Args args);

  uint64_t sleep_ = 0;  // calls left
  uint64_t next_pause_ = 64;
  uint64_t calls_to_race_ = 0;
  double compiled_seconds_ = 0;
  Lap lap_ = Lap::kNone;
  bool slept_on_tensors_ = false;
};

}  // namespace legato::runtime

// What `legato.stats` reports.
#pragma once

#include <cstdint>
#include <type_traits>

namespace legato::runtime {

struct Counts {
  uint64_t calls = 0;
  uint64_t replays = 0;
  uint64_t recordings = 0;
  uint64_t boundaries = 0;
  uint64_t catch_ups = 0;
  uint64_t fallbacks = 0;
  uint64_t statements = 0;
  uint64_t native_statements = 0;
  uint64_t compiles = 0;
  uint64_t compile_hits = 0;
  double record_seconds = 0;
  double compile_seconds = 0;
  // Only while the profiler runs.
  uint64_t timed_calls = 0;
  double guard_seconds = 0;
  double kernel_seconds = 0;
  double boundary_seconds = 0;
};

// Calls `visit` with the name of each count and a pointer to its member.
template <class Visit>
void for_each_count(Visit visit) {
  visit("calls", &Counts::calls);
  visit("replays", &Counts::replays);
  visit("recordings", &Counts::recordings);
  visit("boundaries", &Counts::boundaries);
  visit("catch_ups", &Counts::catch_ups);
  visit("fallbacks", &Counts::fallbacks);
  visit("statements", &Counts::statements);
  visit("native_statements", &Counts::native_statements);
  visit("compiles", &Counts::compiles);
  visit("compile_hits", &Counts::compile_hits);
  visit("record_seconds", &Counts::record_seconds);
  visit("compile_seconds", &Counts::compile_seconds);
  visit("timed_calls", &Counts::timed_calls);
  visit("guard_seconds", &Counts::guard_seconds);
  visit("kernel_seconds", &Counts::kernel_seconds);
  visit("boundary_seconds", &Counts::boundary_seconds);
}

// One target's counts, which also add to the process's.
class Tally {
 public:
  template <class Number>
  void add(Number Counts::* field, std::type_identity_t<Number> amount = 1) {
    own.*field += amount;
    process.*field += amount;
  }

  Counts own;
  static inline Counts process;
};

}  // namespace legato::runtime

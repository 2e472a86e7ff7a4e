// What `legato.stats` reports.
#pragma once

#include <cstdint>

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
};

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

// One call of a compiled function: from position to position, replaying what is cached and recording what is not.
#pragma once

#include "runtime/segment_cache.h"

namespace legato::driver {

// What belongs to one compiled function or module, rather than to the program that it may share with others.
struct Target {
  struct Crossing {
    std::shared_ptr<const runtime::Boundary> boundary;
    uint64_t count;
  };

  void note(const std::shared_ptr<const runtime::Boundary>& boundary);
  // Takes on the counts of another target of the same program. The process's counts stay as they are.
  void add(const Target& other);

  runtime::Tally tally;
  std::vector<Crossing> boundaries;
  runtime::Line caller;  // of its first call, in the user's own code
};

// Calls the Python function `function`. Null with no error set means that CPython should make the call.
Ref call_compiled(runtime::SegmentCache& cache, Target& target, PyObject* function, Args args, PyObject* keywords);

}  // namespace legato::driver

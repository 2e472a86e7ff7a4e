// For tests: makes a replay fail at a chosen statement.
#pragma once

#include "base/object.h"

namespace legato::runtime {

struct Fault {
  bool strikes() { return --countdown == 0; }

  // How many statements will be replayed up to the one that fails. Zero when none will.
  uint64_t countdown = 0;
  // What that statement raises in place of running, if it is an op. With null, it runs and then fails its check.
  PyObject* exception = nullptr;
};

inline Fault fault;

}  // namespace legato::runtime

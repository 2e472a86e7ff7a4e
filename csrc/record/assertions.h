// A branch on a tensor's value whose one arm only raises, as an `assert` does, is no boundary. It is recorded as an op
// that fails when the program would take that arm, and so leads to a catch-up.
#pragma once

#include <optional>

#include "record/emulators.h"

namespace legato::record {

// The boundary that it becomes after all, if the program lives with the exception.
inline constexpr const char* kOftenFails = "a check of a tensor's value often fails";
inline constexpr const char* kHintOnFailing = "choose with where() instead of raising and catching";

struct Assertion {
  bool expected;   // the truth with which the program goes on
  PyObject* read;  // a C callable that gives it, from the call's arguments
};

// Empty unless this read of a tensor's value decides such a branch, and nothing else.
std::optional<Assertion> assertion_at(const interp::Machine& machine, const Call& call);

}  // namespace legato::record

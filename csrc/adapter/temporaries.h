// In `a + b + c`, NumPy adds `c` into the large temporary that `a + b` gave, instead of allocating another. It does so
// only when CPython's own loop calls it, so a replay has to do the same for itself.
#pragma once

#include "base/object.h"

namespace legato::adapter {

bool is_worth_reusing(PyObject* temporary);

// If callee(args) can be computed into `args[spare]`, which nothing else holds, does that and returns true.
// `result` is then null if the op raised.
bool compute_into_temporary(PyObject* callee, Args args, size_t spare, Ref& result);

}  // namespace legato::adapter

// In `a + b + c`, NumPy adds `c` into the large temporary that `a + b` gave, instead of allocating another. It does so
// only when CPython's own loop calls it, so a replay has to do the same for itself.
#pragma once

#include "base/object.h"

namespace legato::adapter {

// Which operands of an operator are temporaries: bit 0 for the first, and bit 1 for the second.
inline constexpr int kBothOperands = 3;

// Whether a replay should ask `compute_into_temporary` about this operand, which may be larger on another call.
bool is_worth_reusing(Args args, size_t index);

// If callee(args) can be computed into one of the `temporaries`, which nothing else holds, does that and returns true.
// `result` is then null if the op raised.
bool compute_into_temporary(PyObject* callee, Args args, int temporaries, Ref& result);
// The same result in a new array, for a recording, which tells arrays apart by their addresses.
bool compute_like_temporary(PyObject* callee, Args args, int temporaries, Ref& result);

}  // namespace legato::adapter

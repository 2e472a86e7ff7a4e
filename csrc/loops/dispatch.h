// Finds the code for a call of anything but a Python function.
#pragma once

#include "loops/call.h"
#include "loops/outside.h"

namespace legato::loops {

// The operands stay on the stack meanwhile. What has no code of its own is called through the C API, if it can change
// nothing but the elements of arrays. Anything else throws `Unsupported`.
const Value* dispatch(Emitter& emitter, Outside& outside, const Call& call);

// Of two real numbers, by one of the comparing operators. It throws where that has no code.
Condition compare_numbers(Emitter& emitter, PyObject* comparison, Values operands);

}  // namespace legato::loops

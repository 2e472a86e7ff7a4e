// Ranges, and the iterators whose steps a loop takes itself.
#pragma once

#include "loops/call.h"

namespace legato::loops {

// `range`, `iter`, `reversed`, `enumerate` and `zip`. Null for any other callee, or for arguments that they do not
// take.
const Value* call_iterator_function(Emitter& emitter, const Call& call);

// Takes an exit if the iterator, which comes from outside, counts too far.
void check_iterator(Emitter& emitter, const Value& iterator);

// Holds if it has no item left.
Condition is_exhausted(Emitter& emitter, const Value& iterator);
// Gives its next item, and replaces it with what it is afterwards.
const Value* take_next(Emitter& emitter, const Value*& iterator);

}  // namespace legato::loops

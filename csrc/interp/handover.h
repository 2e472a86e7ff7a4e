// A generator that a compiled call returns becomes one of CPython's own, so that the caller cannot tell, and so that
// it goes on at CPython's speed.
#pragma once

#include "base/object.h"

namespace legato::interp {

// Replaces the generators that only `result` leads to: itself, or those in the tuples, lists and dicts that it owns.
void hand_over_generators(Ref& result);

// Whether it is a generator of CPython's whose function has had one handed over.
bool may_be_handed_over(PyObject* object);

}  // namespace legato::interp
